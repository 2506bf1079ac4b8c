"""What produces the manual's figures. Run `python -m benchmarks --help` in the checkout."""
