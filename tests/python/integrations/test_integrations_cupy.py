"""CuPy on our pools. The checks are in checks_cupy.py."""

from fresh import gpu_test

test_in_a_fresh_process = gpu_test("checks_cupy", "cupy")
