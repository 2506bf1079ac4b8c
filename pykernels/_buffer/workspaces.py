"""Workspaces. The native base class has the scopes, and the buffers in them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, SupportsIndex, cast, final

from numpy.typing import DTypeLike

from .. import _native
from .._base import layout
from .._base.annotations import Shape
from .._base.devices import DeviceLike
from .._base.stream_handles import LEGACY_STREAM, StreamLike
from .._cffi import ffi, lib
from .._errors import InvalidValueError
from .._interop.arrays import as_buffer
from .._memory.sizes import Size, parse_size
from .._memory.streams import synchronize
from .._runtime import check, new_struct
from ..footprints import _key_number
from .memory_buffer import MemoryBuffer


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkspaceStats:
    """A workspace's counters, in bytes, as aligned.

    Attributes:
        device_capacity: The size of the device arena.
        device_offset: How much of it is handed out.
        device_spilled: What did not fit in this cycle, or between cycles in the last one.
        pinned_capacity: The same for the pinned arena.
        pinned_offset: Likewise.
        pinned_spilled: Likewise.
    """

    device_capacity: int
    device_offset: int
    device_spilled: int
    pinned_capacity: int
    pinned_offset: int
    pinned_spilled: int


@final
class Workspace(_native.Workspace):
    """Arenas of device and pinned memory, for buffers that end together. Each `with` is one cycle.

    Inside it, this thread's device and pinned buffers that name no pool come from the workspace,
    and after it they raise on use. What does not fit spills to the default pool, and the next cycle
    has room for it. Capacity shrinks only while memory is short.

    Args:
        device_bytes: The first capacity of the device arena.
        pinned_bytes: That of the pinned one.
        device: The current one by default.
        key: Each cycle starts with at least this key's footprints, and raises them afterwards.
        device_memory: A contiguous array to use as that arena, which then never grows. Leave it
            alone while a scope is open; if it is another library's, synchronize around your own
            work on it. An export that outlives its cycle is then an error, of each `with` until it
            has gone.
        pinned_memory: Likewise.

    Scopes nest, of one workspace or of several. These never come from one: the flat ABI, the
    adapters, the library's temporaries, prefetch, `to_numpy(pinned=True)`, and buffers in a scope
    that C code opened.

    - One thread at a time can be inside a workspace's `with`; give others a clone, or use attached.
      To allocate while that thread enters or leaves is an error. Coroutines share their thread's.
    - The pool that it draws on cannot be suspended during a `with`, and one whose arena is in a
      suspended pool cannot be entered.
    - Leaving does not wait. The memory's next user follows the work queued on it.
    - An arena with a live export, lock, graph or background copy lives on for its holders, and the
      next cycle takes another.
    - A request on a capturing stream spills, and is held while the graph lives. Enter before the
      capture. After a scope with exports, or with a stream given as a bare number, make the first
      request outside any capture too: it takes a device-wide fence.
    - When memory is short, entering or expanding may wait for the device, and a fork on another
      thread waits with it.
    """

    __slots__ = ("__weakref__",)

    def __new__(
        cls,
        device_bytes: Size = 0,
        pinned_bytes: Size = 0,
        *,
        device: DeviceLike = None,
        key: SupportsIndex | str | None = None,
        device_memory: object = None,
        pinned_memory: object = None,
    ) -> Self:
        number = _native.device_number(device)
        options = new_struct(
            "pk_workspace_options",
            device_bytes=parse_size("device_bytes", device_bytes, lib.PK_DEVICE, number),
            pinned_bytes=parse_size("pinned_bytes", pinned_bytes, lib.PK_PINNED),
            key=0 if key is None else _key_number(key),
            keyed=key is not None,
        )
        memories = {"device": device_memory, "pinned": pinned_memory}
        lent = [_lend(options, name, m) for name, m in memories.items() if m is not None]
        out = ffi.new("pk_workspace**")
        check(lib.pk_workspace_create(options, number, out))
        return cls._adopt(out[0], *lent)

    @classmethod
    def _adopt(cls, pointer: Any, *lent: _native.Buffer) -> Self:
        handle = ffi.gc(pointer, lib.pk_workspace_destroy)
        address = int(ffi.cast("uintptr_t", handle))
        return _native.Workspace.__new__(cls, handle, address, _stats(handle).device, *lent)

    def empty(
        self,
        shape: Shape,
        dtype: DTypeLike,
        *,
        space: Literal["device", "pinned"] = "device",
        stream: StreamLike = None,
    ) -> MemoryBuffer:
        """Allocate in the innermost open scope, from any thread; otherwise as pykernels.empty."""
        return _native.empty(shape, dtype, space=space, stream=stream, pool=cast(Any, self))

    def stats(self) -> WorkspaceStats:
        """Return the counters as they are now."""
        stats = _stats(self._handle)
        return WorkspaceStats(**{f.name: getattr(stats, f.name) for f in fields(WorkspaceStats)})

    def expand(self, device_bytes: Size = 0, pinned_bytes: Size = 0) -> None:
        """Raise the capacities to at least these: now, or inside a `with` at the next cycle."""
        device = parse_size("device_bytes", device_bytes, lib.PK_DEVICE, self.device)
        pinned = parse_size("pinned_bytes", pinned_bytes, lib.PK_PINNED)
        check(lib.pk_workspace_expand(self._handle, device, pinned))

    def clone(self) -> Self:
        """Return an empty workspace with the same device, key and capacities."""
        out = ffi.new("pk_workspace**")
        check(lib.pk_workspace_clone(self._handle, out))
        return self._adopt(out[0])

    def close(self) -> None:
        """Give the arenas back to their pools now, as dropping the workspace would."""
        self._close()

    def attached(self) -> AbstractContextManager[None]:
        """Serve this thread too, while the scope that is open now lasts. It begins no cycle."""
        return _attachment(self._handle)

    @staticmethod
    def detached() -> AbstractContextManager[None]:
        """Serve this thread from the pools again, for buffers that must outlive the scope."""
        return _attachment(ffi.NULL)

    @staticmethod
    def current() -> "Workspace | None":
        """Return the workspace that is attached to this thread."""
        return cast("Workspace | None", _native.current_workspace())

    def __repr__(self) -> str:
        if self._closed:
            return f"<pykernels.Workspace on device {self.device}, closed>"
        stats = self.stats()
        return (
            f"<pykernels.Workspace on device {self.device}, "
            f"device={stats.device_offset}/{stats.device_capacity} "
            f"pinned={stats.pinned_offset}/{stats.pinned_capacity}>"
        )


@contextmanager
def _attachment(handle: Any) -> Iterator[None]:
    check(lib.pk_workspace_attach(handle))
    del handle  # or it would put off a close()
    try:
        yield
    finally:
        check(lib.pk_workspace_detach())


def _stats(handle: Any) -> Any:
    stats = new_struct("pk_workspace_stats")
    check(lib.pk_workspace_get_stats(handle, stats))
    return stats


def _lend(options: Any, space: str, memory: object) -> _native.Buffer:
    buffer = as_buffer(memory)
    if getattr(options, f"{space}_bytes"):
        raise InvalidValueError(
            f"`{space}_memory` sets the capacity, so leave out `{space}_bytes`."
        )
    contiguous = layout.is_c_contiguous(buffer.shape, buffer.strides, buffer.dtype.itemsize)
    if buffer._readonly or not contiguous or buffer.size == 0:
        raise InvalidValueError(f"`{space}_memory` must be writable, contiguous and not empty.")
    if buffer._owner is not None and buffer.device is not None:
        # The library knows nothing of a foreign producer's work.
        buffer._follow(LEGACY_STREAM)
        synchronize(buffer.device)
    setattr(options, f"{space}_memory", ffi.cast("void*", buffer.pointer))
    setattr(options, f"{space}_bytes", buffer.nbytes)
    return buffer
