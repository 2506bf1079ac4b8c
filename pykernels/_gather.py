"""Copies of chosen rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._copy import check_cast, convertible, scratch, write
from ._dtypes import library_converts
from ._ends import End, as_source, as_target, find_source, host_values
from ._errors import InvalidTypeError, InvalidValueError, OutOfBoundsError
from ._records import has_holes
from ._stream_like import StreamLike


def gather(dst: object, src: object, rows: object, *, stream: StreamLike = None) -> None:
    """Copy `src[rows]` into `dst` as copy does, without making `src[rows]`.

    `rows` is a list of integers or a 1-D integer array in any memory. A negative index counts from
    the end. One that is out of bounds raises IndexError, and nothing is written.
    """
    target, source = as_target(dst, stream), as_source(src, stream)
    indices = _as_rows(rows, stream)
    check_cast(source.dtype, target.dtype, "same_kind")
    if not library_converts(source.dtype, target.dtype):
        chosen: End = np.empty(target.shape, source.dtype)
    elif has_holes(target.dtype):
        chosen = scratch(target, stream)
    else:
        _native.gather(target, source, indices, stream)
        return
    _native.gather(chosen, source, indices, stream)
    write(target, convertible(chosen, target.dtype, stream), stream)


def _as_rows(rows: object, stream: StreamLike) -> End:
    indices = find_source(rows, stream)
    if indices is None:
        indices = _from_values(rows, stream)
    if indices.dtype.kind not in "iu":
        raise InvalidTypeError(f"`rows` must hold integers, not {indices.dtype}.")
    if indices.ndim != 1:
        raise InvalidValueError(f"`rows` must have one dimension, not the shape {indices.shape}.")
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
