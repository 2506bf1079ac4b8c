"""torch on our pools, by both routes. Each file of checks has a process of its own."""

from pathlib import Path

from fresh import gpu_test

HERE = Path(__file__).parent
LIBRARIES = "torch", "transformers", "accelerate", "lightning"

test_use_pool = gpu_test(HERE / "checks_use_pool.py", "torch")
test_reduce_overhead = gpu_test(HERE / "checks_reduce_overhead.py", "torch", "triton")
test_libraries_in_a_scope = gpu_test(HERE / "checks_libraries_in_a_scope.py", *LIBRARIES)
test_libraries_installed = gpu_test(HERE / "checks_libraries_installed.py", *LIBRARIES)
