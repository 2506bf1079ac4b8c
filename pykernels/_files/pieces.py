"""Which runs of a file's bytes a part of a stored array needs. Pure."""

import math
from collections.abc import Hashable, Iterator
from functools import lru_cache
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base import layout
from .stored import Element, Ints, Stored, c_strides

Key: TypeAlias = tuple[slice, ...]

# Reading across a smaller gap is cheaper than another system call.
_SMALL_GAP = 1024
# Listing a run takes as long as reading some hundreds of bytes. Many short ones are quicker to read
# with their gaps, and to pick out by a strided copy.
_LONG_RUN, _FEW_RUNS = 1024, 512
_PLAIN_BOUNDS = frozenset({int, NoneType})


def strides_of(stored: Stored) -> Ints:
    return stored.strides or c_strides(stored.shape, stored.element.itemsize)


def select(form: Stored, index: Any, start: int) -> Stored:
    """Return what an index selects, or all for None, of an array of this form at `start`."""
    element, shape, _, nbytes, strides = form
    if index is None:
        return Stored(element, shape, start, nbytes, strides)
    offset, shape, strides = _native.select(shape, strides_of(form), index)
    nbytes = math.prod(shape) * element.itemsize
    in_order = layout.is_c_contiguous(shape, strides, element.itemsize)
    return Stored(element, shape, start + offset, nbytes, None if in_order else strides)


def key_of(index: Any) -> Hashable:
    """Return something that is equal only for two indices which select the same."""
    if type(index) is tuple:
        return tuple(map(key_of, index))
    if type(index) is slice:
        bounds = index.start, index.stop, index.step
        return (slice, *bounds) if _PLAIN_BOUNDS.issuperset(map(type, bounds)) else object()
    return index if index is None or index is ... or type(index) is int else object()


class Runs(NamedTuple):
    """Runs of one length that cover an array, and how it lies in them once put together."""

    first: int
    length: int
    outer: list[tuple[int, int]]  # extents and steps, outermost first
    packed: Stored

    @property
    def nbytes(self) -> int:
        return self.length * math.prod(extent for extent, _ in self.outer)

    def offsets(self, most: int) -> Iterator[NDArray[np.int64]]:
        """Yield where two or more runs begin, `most` at a time, as a column can have billions."""
        count = self.nbytes // self.length
        for start in range(0, count, most):
            numbers, offsets = np.arange(start, min(start + most, count)), 0
            for extent, step in reversed(self.outer[1:]):
                numbers, along = np.divmod(numbers, extent)
                offsets = offsets + along * step
            yield numbers * self.outer[0][1] + (offsets + self.first)

    def is_the_array(self) -> bool:
        """Say whether, put together, they are just its elements in C order."""
        packed = self.packed
        return layout.is_c_contiguous(packed.shape, strides_of(packed), packed.element.itemsize)


def runs_of(stored: Stored, gap: int = _SMALL_GAP) -> Runs:
    """For an array that is not empty. A run reaches across gaps of fewer bytes than `gap`."""
    shape, strides = stored.shape, strides_of(stored)
    if stored.strides is None:
        return Runs(
            stored.offset,
            stored.nbytes,
            [],
            Stored(stored.element, shape, 0, stored.nbytes, strides),
        )
    length = together = stored.element.itemsize
    outer: list[tuple[int, int]] = []
    packed = list(strides)
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        extent, step = shape[axis], abs(strides[axis])
        if extent == 1:
            continue
        if not outer and step - length < gap:
            length = together = length + (extent - 1) * step
        else:
            outer.insert(0, (extent, step))
            packed[axis] = together if strides[axis] > 0 else -together
            together *= extent
    low = packed_low = 0
    if min(strides, default=0) < 0:
        low, packed_low = (layout.byte_span(shape, way, 1)[0] for way in (strides, tuple(packed)))
    in_runs = Stored(stored.element, shape, -packed_low, together, tuple(packed))
    return Runs(stored.offset + low, length, outer, in_runs)


@lru_cache(1024)  # the shards of a model have the same few
def runs_in_order(itemsize: int, shape: Ints, strides: Ints) -> Runs | None:
    """Return runs that are just an array's elements in C order, unless they cost too much."""
    stored = Stored(Element("", itemsize), shape, 0, math.prod(shape) * itemsize, strides)
    runs = runs_of(stored, 1)
    is_quick = runs.length >= _LONG_RUN or runs.nbytes <= _FEW_RUNS * runs.length
    if not is_quick:
        runs = runs_of(stored)
    return runs if runs.is_the_array() else None


def split(stored: Stored, most: int, key: Key | None = None) -> Iterator[tuple[Key, Runs]]:
    """Yield the slices and runs of parts that need at most that many bytes, or one element."""
    runs = runs_of(stored if key is None else select(stored, key, stored.offset))
    key = tuple(slice(0, extent) for extent in stored.shape) if key is None else key
    long_axes = [axis for axis, part in enumerate(key) if part.stop - part.start > 1]
    if runs.nbytes <= most or not long_axes:
        yield key, runs
        return
    axis = max(long_axes, key=lambda axis: abs(strides_of(stored)[axis]))
    start, stop = key[axis].start, key[axis].stop
    step = max(1, min((stop - start) * most // runs.nbytes, stop - start - 1))
    for begin in range(start, stop, step):
        part = slice(begin, min(begin + step, stop))
        yield from split(stored, most, (*key[:axis], part, *key[axis + 1 :]))
