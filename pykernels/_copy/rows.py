"""Copies of rows that are chosen by index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base.dtypes import library_converts
from .._base.records import has_holes
from .._base.stream_handles import StreamLike
from .._errors import InvalidTypeError, InvalidValueError, OutOfBoundsError
from .._interop.arrays import End, as_target, download, find_array
from .operands import as_source, host_values
from .single import (
    apart_from,
    check_broadcast,
    check_cast,
    convertible,
    field_views,
    prepare,
    scratch,
    write,
)
from .transfers import Transfer, copy_async


def gather(dst: object, src: object, rows: object, *, stream: StreamLike = None) -> None:
    """Copy `src[rows]` into `dst` as copy does, without making `src[rows]`.

    >>> picked = pk.empty(2, "i8")
    >>> pk.gather(picked, np.arange(10, 20), [3, -1])
    >>> print(picked)
    [13 19]

    `rows` is a list of integers or a 1-D integer array in any memory. A negative index counts from
    the end. One that is out of bounds raises IndexError, and nothing is written.

    Within one device it can be captured, if `rows` is a list or pageable. A replay uses the indices
    of that moment.
    """
    if _native.try_copy_rows(dst, None, src, rows, stream) is not NotImplemented:
        return
    target, source, indices = _prepare_gather(dst, src, rows, stream)
    if indices is None:
        write(target, source, stream)
    else:
        _native.copy_rows(target, None, source, indices, stream)


def gather_async(dst: object, src: object, rows: object, *, stream: StreamLike = None) -> Transfer:
    """Start a gather as copy_async starts a copy.

    `rows` is read and checked before this returns. Unless it is in pageable memory, that means a
    wait for `stream`.
    """
    if (state := _native.try_copy_rows_async(dst, None, src, rows, stream)) is not NotImplemented:
        return Transfer(state)
    target, source, indices = _prepare_gather(dst, src, rows, stream)
    if indices is None:
        return copy_async(target, source, stream=stream)
    return Transfer(_native.copy_rows_async(target, None, source, indices, stream))


def scatter(
    dst: object, src: object, rows: object, *, source_rows: object = None, stream: StreamLike = None
) -> None:
    """Do `dst[rows] = src`, or `dst[rows] = src[source_rows]`, in one pass and as copy does.

    >>> cache = np.zeros(4, "i8")
    >>> pk.scatter(cache, pk.to_device([10, 11, 12]), [3, 0], source_rows=[1, 2])
    >>> cache
    array([12,  0,  0, 11])

    Indices are as in gather, and all are checked before anything is written. Of a row that `rows`
    names twice, the last wins.
    """
    if rows is not None and _native.try_copy_rows(dst, rows, src, source_rows, stream) is None:
        return
    for part in _prepare_scatter(dst, src, rows, source_rows, stream):
        _native.copy_rows(*part, stream)


def scatter_async(
    dst: object, src: object, rows: object, *, source_rows: object = None, stream: StreamLike = None
) -> Transfer:
    """Start a scatter as copy_async starts a copy. Indices are read as in gather_async."""
    if rows is not None:
        state = _native.try_copy_rows_async(dst, rows, src, source_rows, stream)
        if state is not NotImplemented:
            return Transfer(state)
    *others, last = _prepare_scatter(dst, src, rows, source_rows, stream)
    for part in others:
        Transfer(_native.copy_rows_async(*part, stream)).wait()
    return Transfer(_native.copy_rows_async(*last, stream))


def _prepare_gather(
    dst: object, src: object, rows: object, stream: StreamLike
) -> tuple[End, End, End | None]:
    """Return both ends and the indices, or None for those if the source is gathered already."""
    target, source = as_target(dst, stream), as_source(src, stream)
    indices = _as_rows(rows, "rows", stream)
    check_cast(source.dtype, target.dtype, "same_kind")
    if not library_converts(source.dtype, target.dtype):
        chosen: End = np.empty(target.shape, source.dtype)
    elif has_holes(target.dtype):
        chosen = scratch(target, stream)
    else:
        return target, source, indices
    _native.copy_rows(chosen, None, source, indices, stream)
    return target, convertible(chosen, target.dtype, stream), None


class _Scatter(NamedTuple):
    target: End
    rows: End
    source: End
    source_rows: End | None


def _prepare_scatter(
    dst: object, src: object, rows: object, source_rows: object, stream: StreamLike
) -> list[_Scatter]:
    """Return the native calls to make: one, unless records have holes to leave alone."""
    indices = _as_rows(rows, "rows", stream)
    picks = None if source_rows is None else _as_rows(source_rows, "source_rows", stream)
    if picks is not None:
        dst, src = target, source = as_target(dst, stream), as_source(src, stream)
        if source.ndim and not library_converts(source.dtype, target.dtype):
            # NumPy is to convert these rows only: another may hold what it cannot.
            src = np.empty(picks.shape + source.shape[1:], source.dtype)
            _native.copy_rows(src, None, source, picks, stream)
            picks = np.arange(picks.shape[0])
    target, source = prepare(dst, src, stream, "same_kind")
    if not has_holes(target.dtype) or not target.ndim:
        return [_Scatter(target, indices, source, picks)]
    # The first field's copy could overwrite the indices.
    indices, picks = download(indices, stream), None if picks is None else download(picks, stream)
    shape = source.shape if picks is None else picks.shape + source.shape[1:]
    check_broadcast(shape, indices.shape + target.shape[1:])
    fields = zip(field_views(target), field_views(apart_from(target, source, stream)), strict=True)
    return [_Scatter(to, indices, of, picks) for to, of in fields]


def _as_rows(rows: object, name: str, stream: StreamLike) -> End:
    indices = find_array(rows, stream)
    if indices is None:
        indices = _from_values(rows, stream)
    if indices.dtype.kind not in "iu":
        raise InvalidTypeError(f"`{name}` must hold integers, not {indices.dtype}.")
    if indices.ndim != 1:
        raise InvalidValueError(f"`{name}` must have one dimension, not the shape {indices.shape}.")
    return indices


def _from_values(rows: object, stream: StreamLike) -> NDArray[Any]:
    indices = host_values(rows, None, stream)
    if not isinstance(rows, Sequence):
        return indices
    # NumPy makes floats or objects of an empty list, and of integers that share none of its types.
    if indices.dtype.kind in "fO" and all(isinstance(row, int | np.integer) for row in rows):
        try:
            return np.array([int(row) for row in rows], np.int64)
        except OverflowError:
            raise OutOfBoundsError("An index is out of bounds for any array.") from None
    return indices
