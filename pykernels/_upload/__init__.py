"""to_device and prefetch, which take whole batches to new device buffers."""
