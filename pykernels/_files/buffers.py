"""Our own buffers, and whatever as_buffer takes, for loading and saving."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from .. import _native
from .._base import layout
from .._base.annotations import Space
from .._base.devices import DeviceLike
from .._base.dtypes import ONLY_BYTES, Dtype, parse_dtype
from .._base.records import has_holes
from .._base.stream_handles import StreamLike
from .._copy import single
from .._copy.operands import as_source
from .._errors import InvalidValueError
from .._interop.arrays import as_buffer, as_target, note_write
from .._memory.pools import Pool, default_pool
from .library import Place
from .stored import Element, Ints, Stored, name_of

_NAMES = {dtype: name for name, dtype in ONLY_BYTES.items()}


def _in_file(element: Element) -> Dtype:
    name = element.dtype
    return _named(name) if isinstance(name, str) else name


@cache
def _named(name: str) -> Dtype:
    return ONLY_BYTES.get(name) or parse_dtype(name)


class Buffers:
    def __init__(
        self,
        stream: StreamLike,
        space: Space | None = None,
        device: DeviceLike = None,
        pool: Pool | None = None,
        *,
        by_name: bool = False,
    ) -> None:
        """With `by_name`, arrays are described as safetensors has them: in the machine's order."""
        self._stream, self._handle, self._by_name = stream, _native.handle_of(stream), by_name
        self._empty = partial(_native.empty, space=space, device=device, stream=stream, pool=pool)

    def stream(self) -> int:
        return self._handle

    def dtype_for(self, element: Element) -> Dtype:
        dtype = _in_file(element)
        return dtype if dtype.isnative or dtype.names else dtype.newbyteorder("=")

    def is_stored_as(self, element: Element, dtype: Any) -> bool:
        return bool(_in_file(element) == dtype)

    def allocate(
        self, shapes: Sequence[Ints], dtypes: Sequence[Any]
    ) -> tuple[list[Any], list[int], int | None]:
        buffers = list(map(self._empty, shapes, dtypes))
        return (
            buffers,
            [buffer.pointer for buffer in buffers],
            buffers[0].device if buffers else None,
        )

    def describe(self, array: Any, *, written: bool) -> Place:
        buffer = as_buffer((as_target if written else as_source)(array, self._stream))
        if written and buffer._readonly:
            raise InvalidValueError("An array in `out` is read-only.")
        if written:
            note_write(buffer)
        dtype = buffer.dtype
        plain = layout.is_c_contiguous(buffer.shape, buffer.strides, dtype.itemsize)
        element = Element(
            _NAMES.get(dtype) or name_of(dtype) if self._by_name else dtype, dtype.itemsize
        )
        plain = plain and (dtype.isnative or not self._by_name)
        pointer = buffer.pointer if plain and not (written and has_holes(dtype)) else None
        identity = buffer.pointer, buffer.shape, buffer.strides, dtype
        return Place(buffer, buffer.shape, element, buffer.device, pointer, identity)

    def check_cast(self, element: Element, array: Any) -> None:
        source, target = _in_file(element), array.dtype
        if not (element.is_floating and Element(target, 0).is_floating):
            # The loader checks the range of numbers. Text, dates and records could be cut short.
            numbers = target.kind in "biufc" or target.isbuiltin == 2
            single.check_cast(source, target, "same_kind" if numbers else "safe")

    def scratch(self, nbytes: int, device: int | None) -> tuple[Any, int]:
        if device is None:
            buffer = as_buffer(np.zeros(nbytes, np.uint8))
        else:
            pool = default_pool("device", device)
            buffer = _native.empty(nbytes, np.uint8, stream=self._stream, pool=pool)
        return buffer, buffer.pointer

    def unpack(self, target: Any, scratch: Any, stored: Stored) -> None:
        single.copy(target, view_of(scratch, stored), stream=self._stream, casting="unsafe")

    def unpack_many(self, scratch: Any, targets: Sequence[Any], stored: Sequence[Stored]) -> None:
        _native.copy_many(targets, [view_of(scratch, one) for one in stored], self._stream)

    def pack(self, scratch: Any, stored: Stored, source: Any) -> None:
        single.initialize(view_of(scratch, stored), as_source(source, self._stream), self._stream)


def view_of(scratch: Any, stored: Stored) -> Any:
    return scratch._view(stored.offset, stored.shape, stored.strides, _in_file(stored.element))
