"""Our pools as memory resources of cuda.core, and our buffers as its buffers."""

from typing import SupportsIndex, SupportsInt

from cuda.core import Buffer, MemoryResource, Stream
from cuda.core.graph import GraphBuilder

from .. import _native
from .._base.arguments import parse_count
from .._base.enums import MemorySpace
from .._base.stream_handles import StreamLike
from .._buffer import export
from .._buffer.memory_buffer import MemoryBuffer
from .._errors import DeviceError, ExchangeError, InvalidTypeError, InvalidValueError
from .._memory.pools import Pool, default_pool
from .._runtime import backend, check
from ._per_thread import per_thread

__all__ = ["PoolMemoryResource", "as_core_buffer"]

_NO_DEVICE = -1


class PoolMemoryResource(MemoryResource):  # type: ignore[misc]
    """A cuda.core.MemoryResource over a pinned pool, or a pool on one device.

    By default that is the default pool of the current device. Closing or dropping a buffer does not
    wait: its block is reused after the work in its deallocation stream. One that was allocated in a
    capture is held while the graph lives.
    """

    def __init__(self, pool: Pool | None = None) -> None:
        if pool is not None and not isinstance(pool, Pool):
            raise InvalidTypeError(f"A memory resource needs a pykernels.Pool, not {pool!r}.")
        _require_gpu()
        self._pool = default_pool() if pool is None else pool
        device = self._pool.device
        if self._pool.space == "pageable" or isinstance(device, tuple):
            raise InvalidValueError(
                f"A memory resource needs a pinned pool or a pool on one device, not {pool!r}."
            )
        self._device = _NO_DEVICE if device is None else device

    def allocate(self, size: SupportsIndex, *, stream: Stream | GraphBuilder) -> Buffer:
        """Return `size` bytes for use on `stream`, which by default also orders their free."""
        nbytes, handle = parse_count("size", size), _handle_of(stream)
        block = _native.alloc_block(self._pool, nbytes, handle)
        # With the stream checked, cuda.core calls deallocate even if this fails.
        return Buffer.from_handle(block, nbytes, self, stream=stream)

    def deallocate(self, ptr: SupportsInt, size: int, *, stream: Stream | GraphBuilder) -> None:
        """Free a block after the work now in `stream`, without waiting. Buffers call this."""
        if status := per_thread.free(int(ptr), _handle_of(stream)):
            check(status)

    @property
    def pool(self) -> Pool:
        """The pool, for its limit and statistics."""
        return self._pool

    @property
    def device_id(self) -> int:
        """The pool's device, or -1 for pinned memory."""
        return self._device

    @property
    def is_device_accessible(self) -> bool:
        """Always true."""
        return True

    @property
    def is_host_accessible(self) -> bool:
        """True for pinned memory."""
        return self._device == _NO_DEVICE


def as_core_buffer(buffer: MemoryBuffer, *, stream: StreamLike = None) -> Buffer:
    """Return a cuda.core.Buffer over a contiguous buffer's bytes, for launches and its copies.

    Later work in `stream` follows the buffer's pending work. The memory outlives `free()` until the
    result is closed or dropped.
    """
    if not isinstance(buffer, MemoryBuffer):
        raise InvalidTypeError(f"A MemoryBuffer is needed, not a {type(buffer).__name__}.")
    handle = _native.handle_of(stream)
    _require_gpu()
    flat = export.flat_bytes(buffer)
    if flat is None:
        raise ExchangeError("A cuda.core.Buffer has no strides; use StridedMemoryView for a view.")
    if flat._readonly:
        raise ExchangeError("A cuda.core.Buffer cannot be read-only; use StridedMemoryView.")
    if buffer._space == MemorySpace.PAGEABLE:
        raise ExchangeError("Kernels cannot reach pageable memory; use device or pinned memory.")
    flat._follow(handle)
    return Buffer.from_handle(flat.pointer, flat.nbytes, owner=flat._claim())


def _require_gpu() -> None:
    if backend() == "cpu":
        raise DeviceError("cuda.core needs a GPU's memory, which the cpu backend does not have.")


def _handle_of(stream: object) -> int:
    if isinstance(stream, Stream):
        handle: int = stream.__cuda_stream__()[1]
        return handle
    if isinstance(stream, GraphBuilder):
        return _handle_of(stream.stream)
    raise InvalidTypeError(
        f"A memory resource takes a cuda.core Stream or GraphBuilder, not {stream!r}. "
        "Device.create_stream wraps other libraries' streams."
    )
