"""`pykernels check`: a verdict on each GPU, from a few of the benchmark's measurements."""
