"""Other libraries' arrays and caches. Nothing here imports those libraries."""
