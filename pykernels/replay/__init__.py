"""`pykernels replay`: runs a trace of allocations and frees through a pool. Not a public interface."""
