"""Streams, pools and their blocks."""
