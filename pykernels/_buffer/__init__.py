"""MemoryBuffer: making, exporting and printing it, and workspaces of buffers."""
