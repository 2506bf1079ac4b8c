"""Whole jobs as users write them, run plain and under `pykernels run`."""
