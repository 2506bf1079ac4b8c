"""load and save, for any library's arrays."""
