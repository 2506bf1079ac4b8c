"""Hands our buffers to other libraries: by NumPy, DLPack or the CUDA array interface.

Every export does three things. It refuses a layout that would crash the consumer. It orders the
consumer's stream, or the host, after the buffer's pending work. And it takes a claim on the memory
(see csrc/python/buffer.h), which keeps it valid past free() and makes our own later copies follow
the consumer's work.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base import dlpack as _dlpack
from .._base import layout
from .._base.dlpack import DeviceType
from .._base.enums import MemorySpace
from .._base.stream_handles import ANY_STREAM, LEGACY_STREAM, UNKNOWN_STREAM, StreamLike
from .._copy.single import copy
from .._errors import ExchangeError, InvalidTypeError
from .._interop.arrays import DeviceArray
from .._memory.pools import default_pool
from .._native import Buffer
from .._runtime import backend

_CPU = (DeviceType.CPU.value, 0)
_NO_ORDERING = -1


def follow(buffer: Buffer, stream: int) -> None:
    """Order `stream` after the buffer's pending work, ours or a foreign producer's."""
    owner = buffer._owner
    if isinstance(owner, DeviceArray):
        owner.follow(stream)
    buffer._follow(stream)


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
    if any(layout.is_c_contiguous(shape[::way], strides[::way], itemsize) for way in (1, -1)):
        return buffer._view(0, buffer.nbytes, None, np.uint8)
    return None


def claim(flat: Buffer) -> object:
    """Return an object that keeps these bytes valid past free() and the end of a workspace.

    While it lives, they count as exported to a consumer that may work in any stream.
    """
    element = _dlpack.element_of(flat.dtype)
    _note_export(flat)
    return _native.to_dlpack(flat, dlpack_device(flat), element, True, False, UNKNOWN_STREAM)


def _note_export(buffer: Buffer) -> None:
    """The library counts exports in the block. Foreign memory has none, so its owner is told."""
    if isinstance(owner := buffer._owner, DeviceArray):
        owner.exported = True


def _hazard(buffer: Buffer) -> str | None:
    """Say what in the layout would end a consumer's process or its CUDA context, if anything."""
    if buffer.size == 0:
        return None
    steps = [step for step, extent in zip(buffer.strides, buffer.shape, strict=True) if extent > 1]
    if steps and min(steps) < 0:
        return "has a negative stride, on which torch aborts the process"
    dtype = buffer.dtype
    # CUDA aligns a complex number to its whole size, and NumPy only to that of a part.
    alignment = dtype.itemsize if dtype.kind == "c" else dtype.alignment
    if math.gcd(buffer._address, *steps) % alignment and _is_on_gpu(buffer):
        return f"is not aligned to {alignment} bytes, so a kernel would fault on it"
    return None


def _is_on_gpu(buffer: Buffer) -> bool:
    return buffer._space == MemorySpace.DEVICE and backend() != "cpu"


def dlpack_device(buffer: Buffer) -> tuple[int, int]:
    # Pinned memory has a type of its own, but torch and JAX take it only as the CPU's.
    return (DeviceType.CUDA.value, buffer.device or 0) if _is_on_gpu(buffer) else _CPU


def dlpack(
    buffer: Buffer,
    stream: StreamLike,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    want_copy: bool | None,
) -> object:
    element = _dlpack.element_of(buffer.dtype)
    ordered = not (isinstance(stream, int) and stream == _NO_ORDERING)
    handle = _native.handle_of(stream) if ordered else 0
    device = dlpack_device(buffer)
    target = device if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    if target not in (device, _CPU):
        raise ExchangeError(f"A buffer on the DLPack device {device} cannot go to {target}.")
    if target != device and want_copy is False:
        raise ExchangeError("Device memory cannot reach the CPU without a copy.")
    copied = bool(want_copy) or target != device
    if copied:
        buffer = _duplicate(buffer, target, handle)
        if not ordered:
            buffer._follow(None)  # the consumer cannot know the stream of this copy
    elif hazard := _hazard(buffer):
        raise ExchangeError(f"The buffer {hazard}. Export its copy(), or ask for `copy=True`.")
    elif not ordered:
        # No stream shows a background copy, so no synchronization of the consumer's can find it.
        buffer._follow(UNKNOWN_STREAM)
    elif device == _CPU:
        buffer._follow(None)
    else:
        follow(buffer, handle)
    versioned = max_version is not None and max_version[0] >= 1
    consumer = ANY_STREAM if target == _CPU else handle if ordered else UNKNOWN_STREAM
    capsule = _native.to_dlpack(buffer, target, element, versioned, copied, consumer)
    _note_export(buffer)
    return capsule


def _duplicate(buffer: Buffer, target: tuple[int, int], stream: int) -> Buffer:
    if target == _CPU:
        result = _native.empty(buffer.shape, buffer.dtype, space="pageable")
    else:
        pool = default_pool("device", target[1])
        result = _native.empty(buffer.shape, buffer.dtype, stream=stream, pool=pool)
    copy(result, buffer, stream=stream)
    return result


def cuda_array_interface(buffer: Buffer) -> dict[str, Any]:
    # Consumers test for the attribute, and try their other protocols if it is missing.
    if not _is_on_gpu(buffer):
        raise AttributeError("Only buffers in a GPU's memory have __cuda_array_interface__.")
    dtype = buffer.dtype
    if dtype.isbuiltin == 2:  # a dtype from outside NumPy, such as bfloat16
        raise AttributeError(f"__cuda_array_interface__ cannot name {dtype}; use DLPack.")
    if hazard := _hazard(buffer):
        raise AttributeError(f"The buffer {hazard}. Its copy() has __cuda_array_interface__.")
    # The legacy stream outlives any buffer, and is the one that careless consumers use anyway.
    follow(buffer, LEGACY_STREAM)
    buffer._claim_for_life()
    _note_export(buffer)
    contiguous = layout.is_c_contiguous(buffer.shape, buffer.strides, dtype.itemsize)
    return {
        "version": 3,
        "shape": buffer.shape,
        # Only a stride that reaches no element can still be negative.
        "strides": None if contiguous else tuple(map(abs, buffer.strides)),
        "typestr": dtype.str,
        "descr": dtype.descr,
        "data": (buffer._address if buffer.size else 0, buffer._readonly),
        "stream": LEGACY_STREAM,
    }
