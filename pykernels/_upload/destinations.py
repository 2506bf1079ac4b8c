"""The dtypes and the buffers of to_device and prefetch."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .. import _native
from .._base.devices import DeviceLike
from .._base.dtypes import (
    Dtype,
    as_dtype,
    is_constant,
    is_floating,
    is_open,
    library_converts,
    parse_dtype,
)
from .._base.stream_handles import StreamLike
from .._copy.single import complete, convertible
from .._errors import InvalidTypeError, InvalidValueError
from .._interop.arrays import End


class Cast(NamedTuple):
    dtype: Dtype
    floats_only: bool
    is_open: bool

    def apply(self, source: End, stream: StreamLike) -> tuple[End, Dtype | None]:
        """Return the source to use, and its buffer's dtype; None if it is not to be cast."""
        if self.is_open:
            return complete(source, self.dtype, stream)
        return source, None if self.floats_only and not is_floating(source.dtype) else self.dtype


def parse_cast(dtype: DTypeLike | None, float_dtype: DTypeLike | None) -> Cast:
    """Takes the arguments of a call that has at least one of them."""
    floats_only = float_dtype is not None
    if floats_only and dtype is not None:
        raise InvalidValueError("`dtype` casts every array, so it cannot go with `float_dtype`.")
    spec: Any = float_dtype if floats_only else dtype
    # Anything else may be unhashable, may change, or may equal a dtype with other metadata.
    is_key = is_constant(spec) or (isinstance(spec, np.dtype) and spec.isbuiltin)
    return (_known_cast if is_key else _cast)(spec, floats_only)


def _cast(spec: DTypeLike, floats_only: bool) -> Cast:
    dtype = parse_dtype(spec)
    if floats_only and not is_floating(dtype):
        raise InvalidTypeError(f"`float_dtype` must be a floating type, not {dtype}.")
    return Cast(dtype, False, True) if is_open(dtype) else Cast(as_dtype(dtype), floats_only, False)


_known_cast = lru_cache(typed=True)(_cast)


def allocate_for(
    sources: list[End],
    cast: Cast | None,
    device: DeviceLike,
    stream: StreamLike,
    pool: _native.Pool | None,
    shareable: bool = False,
) -> Sequence[_native.Buffer]:
    """Return a device buffer for each source, and replace those that the library cannot convert."""
    if cast is None or not sources:
        return _native.empty_like_each(sources, None, device, stream, pool, shareable)
    place = device, stream, pool, shareable
    if not (cast.floats_only or cast.is_open):
        buffers: Sequence[_native.Buffer] = _native.empty_like_each(sources, cast.dtype, *place)
    else:
        groups: dict[Dtype | None, list[int]] = {}
        for i, source in enumerate(sources):
            sources[i], dtype = cast.apply(source, stream)
            groups.setdefault(dtype, []).append(i)
        made: dict[int, _native.Buffer] = {}
        for dtype, group in groups.items():
            alike = _native.empty_like_each([sources[i] for i in group], dtype, *place)
            made.update(zip(group, alike, strict=True))
        buffers = [made[i] for i in range(len(sources))]
    for i in _native.special_pairs(buffers, sources, library_converts):
        sources[i] = convertible(sources[i], buffers[i].dtype, stream)
    return buffers
