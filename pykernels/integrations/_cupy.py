"""CuPy's device and pinned allocators, over our default pools."""

import gc
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from .._base.stream_handles import LEGACY_STREAM, PER_THREAD_STREAM
from .._buffer.memory_buffer import MemoryBuffer
from .._cffi import lib
from .._errors import DeviceError, OutOfMemoryError
from .._memory.pools import default_pool
from .._native import alloc_block, current_workspace, empty, fence_reuse
from .._runtime import check
from ._per_thread import per_thread

_BYTE = np.dtype(np.uint8)


def prepare() -> Callable[[], None]:
    import cupy

    cuda = cupy.cuda
    current = cuda.get_allocator()
    if isinstance(getattr(current, "__self__", None), _Allocator):
        return lambda: None
    try:
        cuda.set_allocator(current)
    except ValueError as error:
        raise DeviceError("Cannot install into CuPy inside its using_allocator.") from error
    if used := cupy.get_default_memory_pool().used_bytes():
        raise DeviceError(
            f"It is too late to install into CuPy, whose own pool has {used} bytes in use. Call "
            "pykernels.integrations.install before making arrays."
        )

    def change() -> None:
        allocator = _Allocator(cuda)
        cuda.set_allocator(allocator.device)
        cuda.set_pinned_memory_allocator(allocator.pinned)
        for kind in cuda.Stream, cuda.ExternalStream:
            _announce_captures(kind)
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()

    return change


class _PausedFences:
    """While this lives, no allocation takes a device-wide fence, which would spoil a capture."""

    _resume = staticmethod(lib.pk_resume_fences)  # the module's names may be gone at the end
    _paused = False

    def __init__(self) -> None:
        check(lib.pk_pause_fences())
        self._paused = True

    def end(self) -> None:
        if self._paused:
            self._paused = False
            self._resume()

    __del__ = end


_pauses: weakref.WeakValueDictionary[object, _PausedFences] = weakref.WeakValueDictionary()
"""By stream, since another object may end its capture. The one that began it keeps the pause, which
therefore also ends if that object is dropped half-way."""


def _name_of(stream: Any) -> object:
    return (stream.ptr, threading.get_ident()) if stream.ptr == PER_THREAD_STREAM else stream.ptr


def _announce_captures(kind: Any) -> None:
    """CuPy tells an allocator nothing of its captures, so this wraps the methods of its streams."""

    def begin_capture(self: Any, *arguments: Any, **keywords: Any) -> None:
        pause = _PausedFences()
        try:
            super(kind, self).begin_capture(*arguments, **keywords)
        except BaseException:
            pause.end()
            raise
        self._pykernels_pause = _pauses[_name_of(self)] = pause

    def end_capture(self: Any) -> Any:
        try:
            return super(kind, self).end_capture()
        finally:
            if pause := _pauses.pop(_name_of(self), None):
                pause.end()

    kind.begin_capture, kind.end_capture = begin_capture, end_capture


class _Pinned:
    """What a PinnedMemoryPointer needs of its memory."""

    __slots__ = ("_buffer", "ptr", "size")

    def __init__(self, buffer: MemoryBuffer) -> None:
        self._buffer, self.ptr, self.size = buffer, buffer.pointer, buffer.nbytes

    def __int__(self) -> int:
        return self.ptr


class _PerThreadBlock:
    """A block on a per-thread stream, which only its own thread can name."""

    _thread = per_thread  # the module's names may be gone when the last arrays die
    pointer = 0

    def __init__(self, nbytes: int, device: int) -> None:
        self._maker = per_thread.token
        self.pointer = alloc_block(default_pool("device", device), nbytes, PER_THREAD_STREAM)

    def __del__(self) -> None:
        if self.pointer:
            self._thread.free(self.pointer, self._thread.stream, self._maker)


class _Allocator:
    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        # Every array comes through here, so these are looked up once.
        self._current_device, self._current_stream = cuda.runtime.getDevice, cuda.get_current_stream
        self._pointer, self._memory = cuda.MemoryPointer, cuda.UnownedMemory
        self._stream_type = cuda.Stream
        self._devices: set[int] = set()
        self._meeting = threading.RLock()

    def device(self, nbytes: int) -> Any:
        device = self._current_device()
        if device not in self._devices:
            self._meet(device)
        try:
            owner = self._take(nbytes, device)
        except OutOfMemoryError:
            owner = self._take_after_collecting(nbytes, device)
        pointer = owner.pointer
        fence_reuse(pointer)
        return self._pointer(self._memory(pointer, nbytes, owner, device), 0)

    def pinned(self, nbytes: int) -> Any:
        cuda = self._cuda
        stream = self._current_stream()
        stream = stream if stream.ptr > PER_THREAD_STREAM and self._owns_handle(stream) else None
        pool = None if current_workspace() is None else default_pool("pinned")
        try:
            buffer = empty(nbytes, _BYTE, space="pinned", stream=stream, pool=pool)
        except OutOfMemoryError as error:
            # On this error alone, CuPy goes on to copy without pinned memory.
            raise cuda.runtime.CUDARuntimeError(lib.PK_ERROR_OUT_OF_MEMORY) from error
        return cuda.PinnedMemoryPointer(_Pinned(buffer), 0)

    def _owns_handle(self, stream: Any) -> bool:
        """Whether the stream lives as long as this object, which a buffer then keeps."""
        return (
            isinstance(stream, self._stream_type)
            # One from Stream.from_external can be closed by its real owner.
            and getattr(stream, "_foreign_stream_ref", None) is None
        )

    def _take(self, nbytes: int, device: int) -> MemoryBuffer | _PerThreadBlock:
        stream = self._current_stream(device)
        if (handle := stream.ptr) <= LEGACY_STREAM:
            stream = None
        elif handle == PER_THREAD_STREAM:
            return _PerThreadBlock(nbytes, device)
        elif not self._owns_handle(stream):
            stream = handle  # a bare handle is not touched again
        pool = None if current_workspace() is None else default_pool("device", device)
        return empty(nbytes, _BYTE, device=device, stream=stream, pool=pool)

    def _take_after_collecting(self, nbytes: int, device: int) -> MemoryBuffer | _PerThreadBlock:
        """Arrays in reference cycles may be all that is in the way, as CuPy's own pool knows."""
        gc.collect()
        try:
            return self._take(nbytes, device)
        except OutOfMemoryError as error:
            pool = default_pool("device", device)
            theirs = self._cuda.memory.OutOfMemoryError
            raise theirs(nbytes, pool.stats().used, pool.limit or 0) from error

    def _meet(self, device: int) -> None:
        """CuPy's kernels rely on cudaDeviceEnablePeerAccess, which opens no pool."""
        with self._meeting:
            for other in self._devices - {device}:
                for owner, user in (device, other), (other, device):
                    with suppress(DeviceError):  # where the hardware refuses, CuPy knows that too
                        default_pool("device", owner).allow_peer(user)
            self._devices.add(device)
