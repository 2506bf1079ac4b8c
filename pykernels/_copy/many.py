"""Many copies in one call."""

from collections.abc import Iterable, Mapping, Sized
from itertools import islice

from .. import _native
from .._base.arguments import check_length
from .._base.dtypes import Dtype, can_cast, library_converts
from .._base.records import has_holes
from .._base.stream_handles import StreamLike
from .._cffi import lib
from .._errors import InvalidTypeError
from .single import field_pairs, prepare
from .transfers import Transfer


def copy_many(dsts: Iterable[object], srcs: Iterable[object], *, stream: StreamLike = None) -> None:
    """Copy each of `srcs` into its own of `dsts` as copy does, in one batch and in no order.

    Small pieces cross the link packed together. A destination may share no byte with a source, or
    with another destination. NumPy's and CuPy's arrays, our buffers and plain tensors cost no
    Python call each; any other array costs those of its export.
    """
    targets, sources = _as_list(dsts, "dsts"), _as_list(srcs, "srcs")
    if _native.copy_tensors(targets, sources, stream, False) is NotImplemented:
        _prepare_each(targets, sources, stream)
        _native.copy_many(targets, sources, stream)


def copy_many_async(
    dsts: Iterable[object], srcs: Iterable[object], *, stream: StreamLike = None
) -> Transfer:
    """Start a copy_many as copy_async starts a copy. One transfer stands for the whole batch."""
    targets, sources = _as_list(dsts, "dsts"), _as_list(srcs, "srcs")
    state = _native.copy_tensors_async(targets, sources, stream, False)
    if state is NotImplemented:
        _prepare_each(targets, sources, stream)
        state = _native.copy_many_async(targets, sources, stream)
    return Transfer(state)


def _prepare_each(targets: list[object], sources: list[object], stream: StreamLike) -> None:
    for i in _native.special_pairs(targets, sources, _needs_no_check):
        target, source = prepare(targets[i], sources[i], stream, "same_kind")
        if has_holes(target.dtype):
            (target, *more_targets), (source, *more_sources) = field_pairs(target, source)
            targets += more_targets
            sources += more_sources
        targets[i], sources[i] = target, source


def _as_list(arrays: Iterable[object], name: str) -> list[object]:
    if type(arrays) is list or type(arrays) is tuple:
        check_length(len(arrays))
        return list(arrays)
    if isinstance(arrays, Mapping):
        raise InvalidTypeError(f"`{name}` is a mapping, which gives its keys; pass its values().")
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
    castable = library_converts(source, target) and can_cast(source, target, "same_kind")
    return castable and not has_holes(target)
