"""The measurements behind `pykernels bench` and `pykernels check`. Not a public interface."""
