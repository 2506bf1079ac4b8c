"""Turns any object that has memory into an array that native calls take. find_array is the way in.

A NumPy array or one of our buffers is taken as it is. Anything else is wrapped in a buffer, through
DLPack, the CUDA array interface or the buffer protocol. That buffer's *owner* is an object which
keeps the memory alive.

The library knows nothing of the work that another library has queued on its own array. So the owner
of device memory is a DeviceArray, whose `follow` asks the producer for that work, and every use of
such a buffer must call it first.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.format import descr_to_dtype
from numpy.typing import NDArray

from .. import _native
from .._base import dlpack
from .._base.dlpack import DeviceType
from .._base.dtypes import Dtype, as_dtype
from .._base.stream_handles import LEGACY_STREAM, UNKNOWN_STREAM, StreamLike
from .._cffi import ffi, lib
from .._errors import ExchangeError, InvalidTypeError, our_errors
from .._native import Buffer
from .._runtime import backend, check, current_device, pointer_info
from . import masks, tensors

End: TypeAlias = Buffer | NDArray[Any]
"""One end of a native copy."""

Use: TypeAlias = Literal["read", "write", "share"]
"""What the caller will do with an array. To "share" is to keep a buffer over it, for later use."""

_NO_MEMORY = frozenset({bool, int, float, complex, list, tuple, dict, range})


class DeviceArray:
    """The owner of a buffer over another library's device memory."""

    exported = False
    """Whether the buffer has passed the memory on, to a consumer that its library cannot know."""
    _device: int

    def follow(self, stream: int) -> None:
        """Order `stream` after the work that other libraries have pending on the array."""
        self._follow_producer(stream)
        if self.exported:
            self._wait(stream, UNKNOWN_STREAM)

    def _follow_producer(self, stream: int) -> None:
        raise NotImplementedError

    def _wait(self, stream: int, other: int) -> None:
        handles = ffi.cast("pk_stream", stream), ffi.cast("pk_stream", other)
        check(lib.pk_stream_wait(*handles, self._device))


class _DlpackArray(DeviceArray):
    def __init__(self, array: Any, kept: object, device: int) -> None:
        self._array = array
        self._kept = kept
        self._device = device

    def _follow_producer(self, stream: int) -> None:
        # Asking for a capsule is the protocol's only way to ask for ordering.
        with our_errors():
            _request_ordered(self._array, self._device, stream)


class _PlainTensor(_DlpackArray):
    def _follow_producer(self, stream: int) -> None:
        _native.follow_torch(self._device, stream)


class _InterfaceArray(DeviceArray):
    def __init__(self, array: Any, device: int) -> None:
        self._array = array
        self._device = device

    def _follow_producer(self, stream: int) -> None:
        self.follow_interface(self._array.__cuda_array_interface__, stream)

    def follow_interface(self, interface: dict[str, Any], stream: int) -> None:
        producer = interface.get("stream")
        if producer is not None:
            self._wait(stream, producer)


def find_array(obj: Any, stream: StreamLike, use: Use = "read") -> End | None:
    """Return `obj` as native calls take it, or None if it has no memory of its own.

    `stream` is ordered after the work that another library has pending on it. Only for "read" can
    the result be a copy.
    """
    if type(obj) is np.ndarray:
        return obj
    if isinstance(obj, Buffer):
        if (owner := obj._owner) is not None:
            obj._check()  # files reach the memory by its address
            if isinstance(owner, DeviceArray):
                owner.follow(_native.handle_of(stream))
        return obj
    if isinstance(obj, np.ndarray):
        masks.check(obj)
        return obj
    usual = _native.borrow(obj, stream, use == "read", _PlainTensor, _DlpackArray)
    if usual is not None:
        return usual
    if type(obj) in _NO_MEMORY or isinstance(obj, np.generic):
        return None
    handle = _native.handle_of(stream)
    with our_errors():
        if tensors.is_tensor(obj):
            return _from_tensor(obj, stream, use)
        if hasattr(obj, "__dlpack__"):
            return _from_dlpack_or_interface(obj, handle)
        interface = getattr(obj, "__cuda_array_interface__", None)
        if interface is not None:
            return _from_interface(obj, interface, handle)
        try:
            view = memoryview(obj)
        except TypeError:
            return (
                _native.wrap_numpy(np.asarray(obj)) if hasattr(obj, "__array_interface__") else None
            )
        return _native.wrap_numpy(np.asarray(view))


def as_target(obj: object, stream: StreamLike, use: Use = "write") -> End:
    """Like find_array, for an object that must have memory."""
    if (array := find_array(obj, stream, use)) is None:
        raise InvalidTypeError(
            f"A {type(obj).__name__} has no memory to share: it is no NumPy array, and has neither "
            "DLPack, the CUDA array interface nor the buffer protocol."
        )
    return array


def as_buffer(obj: object) -> Buffer:
    """Like as_target, but a NumPy array becomes a buffer too. This is pykernels.as_buffer."""
    array = obj if isinstance(obj, Buffer) else as_target(obj, LEGACY_STREAM, "share")
    return array if isinstance(array, Buffer) else _native.wrap_numpy(array)


def download(source: End, stream: StreamLike) -> NDArray[Any]:
    """Return a copy on the host. Even for a NumPy array, it follows our pending writes to it."""
    dtype = source.dtype if isinstance(source, Buffer) else as_dtype(source.dtype)
    values = np.empty(source.shape, dtype)
    _native.copy(values, source, stream)
    return values


def note_write(buffer: Buffer) -> None:
    """Tell autograd of a write that is about to be made by address, as the native copies do."""
    if (tensor := buffer._tensor) is not None:
        tensors.check_writes([tensor])
        tensors.note_writes([tensor])


def _from_tensor(tensor: Any, stream: StreamLike, use: Use) -> End:
    handle = _native.handle_of(stream)
    tensors.check_memory(tensor)
    if use != "read":
        tensor = tensors.as_written(tensor) if use == "write" else tensor
        tensors.check_in_place(tensor)
        return _from_dlpack(tensor, handle)
    stored = _from_dlpack(tensors.stored(tensor), handle)
    if not tensors.is_lazy(tensor):
        return stored
    # torch would resolve it on its own stream, before the work in `stream` and our pending copies.
    values = download(stored, stream)
    tensors.resolve(tensor, values)
    return values


def _request_capsule(array: Any, stream: int | None) -> object:
    options = {} if stream is None else {"stream": stream}
    try:
        return array.__dlpack__(**options, max_version=dlpack.VERSION, copy=False)
    except TypeError:  # the producer is older than DLPack 1.0
        return array.__dlpack__(**options)


def _request_ordered(array: Any, device: int, stream: int) -> object:
    """Ask for a capsule with `device` current: a producer looks for its streams on that device."""
    scope = tensors.on_device(device) if tensors.is_tensor(array) else _on_device(device)
    with scope:
        return _request_capsule(array, stream or LEGACY_STREAM)


@contextmanager
def _on_device(device: int) -> Iterator[None]:
    previous = current_device()
    if previous == device:
        yield
        return
    check(lib.pk_set_device(device))
    try:
        yield
    finally:
        check(lib.pk_set_device(previous))


def _from_dlpack_or_interface(array: Any, stream: int) -> Buffer:
    try:
        return _from_dlpack(array, stream)
    except (BufferError, TypeError, ValueError, RuntimeError):
        interface = _second_choice(array)
        if interface is None:
            raise
    return _from_interface(array, interface, stream)


def _second_choice(array: Any) -> dict[str, Any] | None:
    """Return the CUDA array interface, if it may stand in for a DLPack that has refused."""
    try:
        interface: dict[str, Any] = array.__cuda_array_interface__
        # Before version 3 it names no stream, so only the dtype is reason enough to use it.
        if interface["version"] >= 3 or not dlpack.has_type_for(_interface_dtype(interface)):
            return interface
    except Exception:  # DLPack's reason is the one to give
        pass
    return None


def _from_dlpack(array: Any, stream: int) -> Buffer:
    device_type, device = array.__dlpack_device__()
    if device_type in (DeviceType.CPU, DeviceType.CUDA_HOST):
        capsule = _request_capsule(array, None)
        device = home = None
    elif device_type in (DeviceType.CUDA, DeviceType.CUDA_MANAGED):
        if backend() == "cpu":
            raise _needs_gpu()
        # DLPack gives managed memory the device 0, wherever its work is.
        home = device if device_type == DeviceType.CUDA else current_device()
        capsule = _request_ordered(array, home, stream)
    else:
        raise ExchangeError(f"DLPack's device type {device_type} is neither the host nor CUDA.")
    pointer, shape, steps, element, readonly = _native.read_dlpack(capsule)
    _check_address(pointer, shape)
    dtype = dlpack.dtype_of(element)
    itemsize = element[1] * element[2] // 8
    strides = None if steps is None else tuple(step * itemsize for step in steps)
    if readonly is None:
        # An old capsule does not say, and JAX exports its immutable arrays in those.
        interface = getattr(array, "__cuda_array_interface__", None)
        readonly = interface is None or bool(interface["data"][1])
    guard = tensors.guard(array) if tensors.is_tensor(array) else None
    kept = array, capsule, guard
    owner = kept if home is None else _DlpackArray(array, kept, home)
    return _native.wrap(owner, pointer, shape, strides, dtype, device, readonly, guard)


def _from_interface(array: Any, interface: dict[str, Any], stream: int) -> Buffer:
    missing = {"data", "shape", "typestr"} - interface.keys()
    if missing:
        raise ExchangeError(f"The CUDA array interface lacks {' and '.join(sorted(missing))}.")
    if interface.get("mask") is not None:
        raise ExchangeError("Masked arrays of the CUDA array interface are not supported.")
    pointer, readonly = interface["data"]
    _check_address(pointer, interface["shape"])
    dtype = _interface_dtype(interface)
    device = _device_of(pointer) if pointer else current_device()
    strides = interface.get("strides")
    strides = None if strides is None else tuple(strides)
    owner = _InterfaceArray(array, device)
    buffer = _native.wrap(owner, pointer or 0, interface["shape"], strides, dtype, device, readonly)
    owner.follow_interface(interface, stream)
    return buffer


def _interface_dtype(interface: dict[str, Any]) -> Dtype:
    dtype: Dtype = np.dtype(interface["typestr"])
    fields = interface.get("descr") or [("", "")]
    if dtype.kind == "V" and any(field[0] for field in fields):
        return descr_to_dtype(fields)
    return dtype


def _check_address(pointer: int | None, shape: tuple[int, ...]) -> None:
    if not pointer and 0 not in shape:
        raise ExchangeError("The array has elements but no memory; pass one that holds its values.")


def _device_of(pointer: int) -> int:
    info = pointer_info(pointer)
    if info.base == ffi.NULL and backend() == "cpu":
        raise _needs_gpu()
    return int(info.device) if info.device >= 0 else current_device()


def _needs_gpu() -> ExchangeError:
    return ExchangeError("The array is in CUDA memory, which the cpu backend cannot reach.")
