"""The CUDA driver, called directly, so that nothing of the library's is in the baseline."""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_ubyte, c_uint64, c_void_p

from pykernels.cli.common.errors import CommandError

LIBRARY = "libcuda.so.1"

# From cuda.h. Both pool attributes are 64 bits wide.
_STREAM_NON_BLOCKING = 1
_ALLOCATION_TYPE_PINNED = 1
_LOCATION_TYPE_DEVICE = 1
_RELEASE_THRESHOLD = 4
_RESERVED_MEM_HIGH = 6
_KEEP_EVERYTHING = 2**64 - 1


class _PoolProps(ctypes.Structure):
    _fields_ = (
        ("allocation_type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("device", c_int),
        ("defaults", c_ubyte * 72),
    )


class Driver:
    """One device's primary context, which it makes current. Handles are addresses."""

    def __init__(self, device: int) -> None:
        self._cuda = ctypes.CDLL(LIBRARY)
        self._index = device
        self._device = c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(self._device), device)
        self._context = self.create("cuDevicePrimaryCtxRetain", self._device)
        self.make_current()

    def function(self, name: str) -> int:
        """The address of an entry point. Give the name with its version, as the library has it."""
        return ctypes.cast(getattr(self._cuda, name), c_void_p).value or 0

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._cuda, name)(*arguments):
            raise CommandError(f"The driver's {name} gave error {status} for device {self._index}.")

    def create(self, name: str, *arguments: object) -> int:
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle.value or 0

    def make_current(self) -> None:
        """Every thread needs this before its first call."""
        self.call("cuCtxSetCurrent", c_void_p(self._context))

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    @contextlib.contextmanager
    def stream(self) -> Iterator[int]:
        stream = self.create("cuStreamCreate", _STREAM_NON_BLOCKING)
        try:
            yield stream
        finally:
            self.call("cuStreamDestroy_v2", c_void_p(stream))

    def wait(self, stream: int) -> None:
        self.call("cuStreamSynchronize", c_void_p(stream))

    @contextlib.contextmanager
    def pinned(self, nbytes: int) -> Iterator[int]:
        address = self.create("cuMemHostAlloc", c_size_t(nbytes), 0)
        try:
            yield address
        finally:
            self.call("cuMemFreeHost", c_void_p(address))

    def upload_async(self, dst: int, src: int, nbytes: int, stream: int) -> None:
        arguments = c_uint64(dst), c_void_p(src), c_size_t(nbytes), c_void_p(stream)
        self.call("cuMemcpyHtoDAsync_v2", *arguments)

    def _get(self, pool: int, attribute: int) -> int:
        value = c_uint64()
        self.call("cuMemPoolGetAttribute", c_void_p(pool), attribute, byref(value))
        return value.value

    @contextlib.contextmanager
    def _keeping_memory(self, pool: int) -> Iterator[int]:
        """Left alone, a pool gives its memory back at every synchronization, and is far slower."""

        def set_threshold(nbytes: int) -> None:
            value = byref(c_uint64(nbytes))
            self.call("cuMemPoolSetAttribute", c_void_p(pool), _RELEASE_THRESHOLD, value)

        before = self._get(pool, _RELEASE_THRESHOLD)
        set_threshold(_KEEP_EVERYTHING)
        try:
            yield pool
        finally:
            set_threshold(before)
            self.call("cuMemPoolTrimTo", c_void_p(pool), c_size_t(0))

    def default_pool(self) -> contextlib.AbstractContextManager[int]:
        """The one behind cuMemAllocAsync, with its release threshold raised meanwhile."""
        return self._keeping_memory(self.create("cuDeviceGetMemPool", self._device))

    @contextlib.contextmanager
    def fresh_pool(self) -> Iterator[int]:
        props = _PoolProps(_ALLOCATION_TYPE_PINNED, 0, _LOCATION_TYPE_DEVICE, self._index)
        pool = self.create("cuMemPoolCreate", byref(props))
        try:
            with self._keeping_memory(pool):
                yield pool
        finally:
            self.call("cuMemPoolDestroy", c_void_p(pool))

    def peak_reserved(self, pool: int) -> int:
        return self._get(pool, _RESERVED_MEM_HIGH)
