"""Allocation, in more ways than `pykernels bench` tries."""
