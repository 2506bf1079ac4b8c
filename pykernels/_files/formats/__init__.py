"""One module for each file format: its header, read and written. None moves array data."""
