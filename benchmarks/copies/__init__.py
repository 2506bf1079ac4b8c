"""Contiguous copies, under more conditions than `pykernels bench` tries."""
