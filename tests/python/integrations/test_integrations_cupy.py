"""CuPy on our pools. The checks are in checks_cupy.py."""

from pathlib import Path

from fresh import gpu_test

test_in_a_fresh_process = gpu_test(Path(__file__).with_name("checks_cupy.py"), "cupy")
