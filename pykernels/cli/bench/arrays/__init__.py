"""Strided, converting and batched copies from Python. docs/benchmark-arrays.md has the method."""
