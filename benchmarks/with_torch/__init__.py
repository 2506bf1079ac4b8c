"""pykernels.torch, and torch on our pools, against torch alone."""
