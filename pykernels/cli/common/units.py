"""Numbers as people read them."""

import math


def number(value: float) -> str:
    """Three significant digits or more, and never an exponent."""
    rounded = float(f"{value:.3g}")
    decimals = 2 - math.floor(math.log10(abs(rounded))) if rounded else 0
    return f"{value:.{min(max(decimals, 0), 3)}f}"


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit that suits a time, and its length in seconds."""
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= scale:
            return unit, scale
    return "ns", 1e-9


def duration(seconds: float) -> str:
    unit, scale = time_unit(seconds)
    return f"{number(seconds / scale)} {unit}"


def size(nbytes: float) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if (count := nbytes / (1 << shift)) >= 1:
            return f"{int(count) if count.is_integer() else number(count)} {unit}"
    return f"{nbytes:.0f} B"
