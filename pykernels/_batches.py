"""Many copies in one call."""

from collections.abc import Iterable, Sequence, Sized
from itertools import islice
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from . import _native
from ._cffi import lib
from ._copy import End, convertible, prepare
from ._dtypes import Dtype, can_cast, library_converts
from ._errors import InvalidTypeError, InvalidValueError
from ._stream_like import StreamLike

if TYPE_CHECKING:
    from ._buffer import MemoryBuffer


def copy_many(dsts: Iterable[object], srcs: Iterable[object], *, stream: StreamLike = None) -> None:
    """Copy each of `srcs` into its own of `dsts` as copy does, in one batch and in no order.

    A destination may share no byte with a source, or with another destination.
    """
    targets, sources = _as_list(dsts, "dsts"), _as_list(srcs, "srcs")
    for i in _native.special_pairs(targets, sources, _needs_no_check):
        targets[i], sources[i] = prepare(targets[i], sources[i], stream, "same_kind")
    _native.copy_many(targets, sources, stream)


def allocate_for(
    sources: list[End],
    dtype: DTypeLike | None,
    device: int | None,
    stream: StreamLike,
    pool: _native.Pool | None,
    shareable: bool = False,
) -> "Sequence[MemoryBuffer]":
    """Return a device buffer for each source, and replace those that the library cannot convert."""
    buffers = _native.empty_like_each(sources, dtype, device, stream, pool, shareable)
    if dtype is not None:
        for i in _native.special_pairs(buffers, sources, library_converts):
            sources[i] = convertible(sources[i], buffers[i].dtype, stream)
    return buffers


def check_length(count: int) -> None:
    if count > lib.PK_MAX_BATCH:
        raise InvalidValueError(f"A batch may have up to {lib.PK_MAX_BATCH} arrays.")


def _as_list(arrays: Iterable[object], name: str) -> list[object]:
    try:
        iter(arrays)
    except TypeError:
        kind = type(arrays).__name__
        raise InvalidTypeError(f"`{name}` must be a sequence of arrays, not a {kind}.") from None
    if isinstance(arrays, Sized):
        check_length(len(arrays))
        return list(arrays)
    listed = list(islice(arrays, lib.PK_MAX_BATCH + 1))
    check_length(len(listed))
    return listed


def _needs_no_check(source: Dtype, target: Dtype) -> bool:
    return library_converts(source, target) and can_cast(source, target, "same_kind")
