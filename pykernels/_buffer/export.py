"""The rarer ways to hand a buffer to another library. csrc/python/exports.h has the usual ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base import dlpack as _dlpack
from .._base import layout
from .._base.enums import MemorySpace
from .._base.stream_handles import StreamLike
from .._copy.single import copy
from .._errors import ExchangeError, InvalidTypeError
from .._memory.pools import default_pool
from .._native import Buffer

_CPU = (_dlpack.DeviceType.CPU.value, 0)
_NO_ORDERING = -1


def numpy_view(buffer: Buffer) -> NDArray[Any]:
    """Return an array over host memory, even of a dtype that the buffer protocol cannot name."""
    if buffer._space == MemorySpace.DEVICE and not buffer._freed:
        raise InvalidTypeError("NumPy cannot read device memory in place; copy it with to_numpy().")
    low, high = layout.byte_span(buffer.shape, buffer.strides, buffer.dtype.itemsize)
    span = np.asarray(memoryview(buffer._view(low, high - low, None, np.uint8)))
    return np.ndarray(buffer.shape, buffer.dtype, span, -low, buffer.strides)


def flat_bytes(buffer: Buffer) -> Buffer | None:
    """Return a view of the bytes as they lie, if they are contiguous in C or Fortran order."""
    shape, strides, itemsize = buffer.shape, buffer.strides, buffer.dtype.itemsize
    for way in 1, -1:
        if layout.is_c_contiguous(shape[::way], strides[::way], itemsize):
            return buffer._view(0, buffer.nbytes, None, np.uint8)
    return None


def dlpack(
    buffer: Buffer,
    stream: StreamLike,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    want_copy: bool | None,
) -> object:
    """Export to the device that the consumer asks for, or as a copy."""
    _dlpack.element_of(buffer.dtype)  # raises before anything is copied
    device = buffer.__dlpack_device__()
    target = device if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    if target not in (device, _CPU):
        raise ExchangeError(f"A buffer on the DLPack device {device} cannot go to {target}.")
    if target != device and want_copy is False:
        raise ExchangeError("Device memory cannot reach the CPU without a copy.")
    copied = bool(want_copy) or target != device
    if copied:
        ordered = not (isinstance(stream, int) and stream == _NO_ORDERING)
        buffer = _duplicate(buffer, target, _native.handle_of(stream) if ordered else 0)
        if not ordered:
            buffer._follow(None)  # the consumer cannot know the stream of this copy
    return buffer._dlpack(stream, max_version, copied)


def _duplicate(buffer: Buffer, target: tuple[int, int], stream: int) -> Buffer:
    if target == _CPU:
        result = _native.empty(buffer.shape, buffer.dtype, space="pageable")
    else:
        pool = default_pool("device", target[1])
        result = _native.empty(buffer.shape, buffer.dtype, stream=stream, pool=pool)
    copy(result, buffer, stream=stream)
    return result
