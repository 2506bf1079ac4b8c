"""The checks in checks_sharing.py. They take most of the card, so run this file alone."""

from pathlib import Path

from fresh import gpu_test

import pykernels as pk

test_in_a_fresh_process = gpu_test(
    Path(__file__).with_name("checks_sharing.py"),
    "torch",
    "cupy",
    before=lambda: pk.default_pool().trim(),
)
