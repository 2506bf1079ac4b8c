"""Pinning by programs that are not changed, and in place."""
