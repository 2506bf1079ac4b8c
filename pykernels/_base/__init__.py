"""Dtypes, layouts, arguments and containers: what needs no memory and no device."""
