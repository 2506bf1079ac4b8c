"""Strided, converting and batched copies from Python. See docs/dev/benchmark-arrays.md."""
