"""torch's tensors in our pools: for the whole process, or within a scope."""
