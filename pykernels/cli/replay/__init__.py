"""`pykernels replay`: runs a trace of allocations through a pool. Not a public interface."""
