"""`pykernels bench`, and the runner that it shares with benchmarks/. Not a public interface."""
