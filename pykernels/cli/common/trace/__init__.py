"""Traces of allocations, which `bench` times and `replay` plays."""
