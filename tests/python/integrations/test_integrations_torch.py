"""torch on our pool. The checks are in checks_torch.py."""

from fresh import gpu_test

test_in_a_fresh_process = gpu_test("checks_torch", "torch")
