"""`pykernels bench`: measures copies and allocation. Not a public interface."""
