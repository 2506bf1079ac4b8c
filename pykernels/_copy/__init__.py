"""Copies between any two arrays: one at a time, in batches, or by rows."""
