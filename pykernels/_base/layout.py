"""Facts about shapes and byte strides. Views themselves are made in csrc/python/views.cpp."""

from types import EllipsisType
from typing import SupportsIndex, TypeAlias

Ints: TypeAlias = tuple[int, ...]
Index: TypeAlias = SupportsIndex | slice | EllipsisType | None


def is_c_contiguous(shape: Ints, strides: Ints, itemsize: int) -> bool:
    step = itemsize
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent > 1 and stride != step:
            return 0 in shape
        step *= extent
    return True


def byte_span(shape: Ints, strides: Ints, itemsize: int) -> tuple[int, int]:
    """Return the offsets of the lowest byte and of the one past the highest."""
    if 0 in shape:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + itemsize
