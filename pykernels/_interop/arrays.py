"""Other libraries' arrays, seen as buffers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.format import descr_to_dtype
from numpy.typing import NDArray

from .. import _native
from .._base import dlpack
from .._base.dlpack import DeviceType
from .._base.dtypes import Dtype
from .._base.stream_handles import LEGACY_STREAM, UNKNOWN_STREAM
from .._cffi import ffi, lib
from .._errors import ExchangeError, InvalidTypeError, our_errors
from .._runtime import backend, check, current_device, pointer_info
from . import masks, tensors

if TYPE_CHECKING:
    from .._buffer.memory_buffer import MemoryBuffer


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


class _DlpackArray:
    def __init__(self, array: Any, capsule: object) -> None:
        self.array = array
        self.capsule = capsule
        self.storage = tensors.Storage(array) if tensors.is_tensor(array) else None

    def check(self) -> None:
        """Raise if the memory has moved. Native code calls this before each use."""
        if self.storage is not None:
            self.storage.check()


class _DlpackDeviceArray(_DlpackArray, DeviceArray):
    def __init__(self, array: Any, device: int, stream: int) -> None:
        super().__init__(array, _request_ordered(array, device, stream))
        self._device = device

    def _follow_producer(self, stream: int) -> None:
        self.check()
        # Asking for a capsule is the protocol's only way to ask for ordering.
        with our_errors():
            _request_ordered(self.array, self._device, stream)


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


def as_buffer(obj: object) -> "MemoryBuffer":
    """Return a buffer over the memory of `obj`, without a copy. It keeps `obj` alive.

    `obj` is a NumPy array, or has DLPack, the CUDA array interface or the buffer protocol. DLPack
    is tried first; records and dates need one of the others. An array whose bytes are not its
    values is refused, as it is as the destination of copy.

    - A device array is asked for its pending work at each copy: for torch and CuPy, the work in
      their current stream. This call orders the legacy stream after that, so make it before a graph
      capture.
    - If a tensor's storage is resized or moved later, copies and exports of the buffer raise
      BufferError. Its `pointer`, earlier exports and pending copies are not protected.
    - Our writes to the buffer raise a tensor's version, as `copy_` does, so autograd notices them.
    - JAX arrays are read-only, as is anything that offers only DLPack before 1.0.
    - complex32 and packed float4 arrive as plain bytes, in a record with one field of that name.
      They are never cast, and leave by DLPack as what they were.
    """
    buffer = wrap(obj, LEGACY_STREAM)
    if buffer is None:
        raise not_an_array(obj)
    return buffer


def not_an_array(obj: object) -> InvalidTypeError:
    return InvalidTypeError(
        f"A {type(obj).__name__} has no memory to share: it is no NumPy array, and has neither "
        "DLPack, the CUDA array interface nor the buffer protocol."
    )


def wrap(obj: Any, stream: int) -> "MemoryBuffer | None":
    """Return a buffer over `obj`, if it has memory. A device array is followed on `stream`."""
    if isinstance(obj, _native.Buffer):
        return obj  # type: ignore[return-value]  # it has no other subclass
    if isinstance(obj, np.ndarray):
        masks.check(obj)
        return _from_numpy(obj)
    if isinstance(obj, np.generic):
        return None
    with our_errors():
        if tensors.is_tensor(obj):
            tensors.check_memory(obj)
            tensors.check_in_place(obj)
            return _from_dlpack(obj, stream)
        if hasattr(obj, "__dlpack__"):
            return _from_dlpack_or_interface(obj, stream)
        interface = getattr(obj, "__cuda_array_interface__", None)
        if interface is not None:
            return _from_interface(obj, interface, stream)
        try:
            view = memoryview(obj)
        except TypeError:
            return _from_numpy(np.asarray(obj)) if hasattr(obj, "__array_interface__") else None
        return _from_numpy(np.asarray(view))


def note_write(buffer: _native.Buffer) -> None:
    """Go before a write by address. The native copies do the same for their destinations."""
    owner = buffer._owner
    if isinstance(owner, _DlpackArray) and owner.storage is not None:
        tensors.check_writes([owner.array])
        tensors.note_writes([owner.array])


def wrap_stored(tensor: Any, stream: int) -> "MemoryBuffer":
    """Return a buffer over what a tensor stores, which its lazy bits have yet to be applied to."""
    with our_errors():
        tensors.check_memory(tensor)
        return _from_dlpack(tensors.stored(tensor), stream)


def _from_numpy(array: NDArray[Any]) -> "MemoryBuffer":
    pointer, readonly = array.__array_interface__["data"]
    return _native.wrap(array, pointer, array.shape, array.strides, array.dtype, None, readonly)


def _request_capsule(array: Any, stream: int | None) -> object:
    options = {} if stream is None else {"stream": stream}
    try:
        return array.__dlpack__(**options, max_version=dlpack.VERSION, copy=False)
    except TypeError:  # the producer is older than DLPack 1.0
        return array.__dlpack__(**options)


def _request_ordered(array: Any, device: int, stream: int) -> object:
    """A producer takes both its own stream and the legacy one to be the current device's."""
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


def _from_dlpack_or_interface(array: Any, stream: int) -> "MemoryBuffer":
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


def _from_dlpack(array: Any, stream: int) -> "MemoryBuffer":
    device_type, device = array.__dlpack_device__()
    if device_type in (DeviceType.CPU, DeviceType.CUDA_HOST):
        owner = _DlpackArray(array, _request_capsule(array, None))
        device = None
    elif device_type in (DeviceType.CUDA, DeviceType.CUDA_MANAGED):
        if backend() == "cpu":
            raise _needs_gpu()
        # DLPack gives managed memory the device 0, wherever its work is.
        home = device if device_type == DeviceType.CUDA else current_device()
        owner = _DlpackDeviceArray(array, home, stream)
    else:
        raise ExchangeError(f"DLPack's device type {device_type} is neither the host nor CUDA.")
    pointer, shape, steps, element, readonly = _native.read_dlpack(owner.capsule)
    _check_address(pointer, shape)
    dtype = dlpack.dtype_of(element)
    itemsize = element[1] * element[2] // 8
    strides = None if steps is None else tuple(step * itemsize for step in steps)
    if readonly is None:
        # An old capsule does not say, and JAX exports its immutable arrays in those.
        interface = getattr(array, "__cuda_array_interface__", None)
        readonly = interface is None or bool(interface["data"][1])
    of_tensor = owner.storage is not None
    return _native.wrap(owner, pointer, shape, strides, dtype, device, readonly, of_tensor)


def _from_interface(array: Any, interface: dict[str, Any], stream: int) -> "MemoryBuffer":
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
