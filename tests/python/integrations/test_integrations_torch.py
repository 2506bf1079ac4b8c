"""torch on our pool. The checks are in checks_torch.py."""

from pathlib import Path

from fresh import gpu_test

test_in_a_fresh_process = gpu_test(Path(__file__).with_name("checks_torch.py"), "torch")
