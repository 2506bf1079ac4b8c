"""The arithmetic of views: NumPy's rules for shapes and byte strides, touching no memory."""

import math
import operator
from collections.abc import Iterable
from itertools import islice
from types import EllipsisType
from typing import SupportsIndex, TypeAlias

from .._errors import InvalidIndexError, InvalidValueError, our_errors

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


def index(shape: Ints, strides: Ints, key: Index | tuple[Index, ...]) -> tuple[int, Ints, Ints]:
    """Return the byte offset, shape and strides that basic indexing selects."""
    offset = 0
    kept: list[tuple[int, int]] = []
    axes = iter(zip(shape, strides, strict=True))
    for item in _expand_ellipsis(key if isinstance(key, tuple) else (key,), len(shape)):
        if item is None:
            kept.append((1, 0))
            continue
        extent, stride = next(axes)
        if isinstance(item, slice):
            with our_errors():
                chosen = range(extent)[item]
            offset += chosen.start * stride if chosen else 0
            kept.append((len(chosen), stride * chosen.step if len(chosen) > 1 else stride))
        else:
            offset += _position(item, extent) * stride
    return offset, tuple(extent for extent, _ in kept), tuple(stride for _, stride in kept)


def _expand_ellipsis(items: tuple[Index, ...], ndim: int) -> tuple[Index, ...]:
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise InvalidIndexError("An index can have only one ellipsis.")
    unnamed = ndim - sum(item is not None and item is not Ellipsis for item in items)
    if unnamed < 0:
        raise InvalidIndexError(f"There are too many indices for {ndim} dimensions.")
    at = ellipses[0] if ellipses else len(items)
    return (*items[:at], *[slice(None)] * unnamed, *items[at + 1 :])


def _position(item: object, extent: int) -> int:
    if isinstance(item, bool) or hasattr(item, "__len__") or not isinstance(item, SupportsIndex):
        raise InvalidIndexError(
            f"Only integers, slices, None and ... give a view; a {type(item).__name__} does not."
        )
    position = operator.index(item)
    if not -extent <= position < extent:
        raise InvalidIndexError(f"The index {position} is outside an axis of {extent} elements.")
    return position % extent


def permutation(axes: Iterable[SupportsIndex], ndim: int) -> list[int]:
    """Return `axes` counted from the start, if they name each axis once."""
    with our_errors():
        given = [operator.index(axis) for axis in islice(axes, ndim + 1)]
    order = [axis + ndim if axis < 0 else axis for axis in given]
    if sorted(order) != list(range(ndim)):
        raise InvalidValueError(f"The axes {given} do not name each of {ndim} once.")
    return order


def complete_shape(wanted: Ints, size: int) -> Ints:
    """Return `wanted` with its -1 worked out, if it has `size` elements."""
    shape = wanted
    known = math.prod(extent for extent in wanted if extent != -1)
    if wanted.count(-1) == 1 and known > 0:
        shape = tuple(size // known if extent == -1 else extent for extent in wanted)
    if min(shape, default=0) < 0 or math.prod(shape) != size:
        raise InvalidValueError(f"A buffer of {size} elements cannot have the shape {wanted}.")
    return shape


def reshaped_strides(shape: Ints, strides: Ints, itemsize: int, wanted: Ints) -> Ints | None:
    """Return the strides that show the same elements in the shape `wanted`; None for C order."""
    if is_c_contiguous(shape, strides, itemsize):
        return None
    # Working outwards, each new axis is cut from a run of evenly spaced elements.
    axes = [(extent, stride) for extent, stride in zip(shape, strides, strict=True) if extent > 1]
    run, step = 1, itemsize
    result = []
    for extent in reversed(wanted):
        while run % extent:
            outer, outer_step = axes.pop()
            if run == 1:
                step = outer_step
            elif outer_step != run * step:
                raise InvalidValueError(
                    f"A view with shape {shape} and strides {strides} cannot take the shape "
                    f"{wanted} without a copy."
                )
            run *= outer
        result.append(step)
        run, step = run // extent, step * extent
    return tuple(reversed(result))


def resize_items(shape: Ints, strides: Ints, old: int, new: int) -> tuple[Ints, Ints]:
    """Return the shape and strides of the same bytes, seen as items of `new` bytes."""
    if old == new:
        return shape, strides
    if not shape or (shape[-1] > 1 and strides[-1] != old and 0 not in shape):
        raise InvalidValueError("A dtype of another size needs a contiguous last axis.")
    extent, spare = divmod(shape[-1] * old, new)
    if spare:
        raise InvalidValueError(
            f"The last axis has {shape[-1] * old} bytes, which is no multiple of {new}."
        )
    return (*shape[:-1], extent), (*strides[:-1], new)
