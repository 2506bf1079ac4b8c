"""Pools: their options, counters, suspension and end.

The native base class holds the library's handle, so allocation never comes through this file. The
library's pool is destroyed when the last reference to that cffi handle goes. A call that is under
way holds one, so `close` on another thread is safe. A default pool is never destroyed, and has one
Pool object for the life of the process.

Another allocator, in practice torch's, may have drawn memory from a pool. It is asked to return
what is idle before each trim, suspension and close; see _base/other_allocator.py.
"""

import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, Self, TypeAlias, final

from .. import _native
from .._base import other_allocator
from .._base.annotations import Space
from .._base.arguments import parse_count
from .._base.devices import DeviceLike
from .._base.enums import SPACE_NAMES
from .._cffi import ffi, lib
from .._errors import DeviceError, Error, InvalidTypeError, InvalidValueError, OutOfMemoryError
from .._runtime import check, new_struct
from .blocks import BlockInfo, live_blocks
from .sizes import Size, parse_size

Kind: TypeAlias = Literal["caching", "direct"]

_KIND_NAMES: dict[int, Kind] = {lib.PK_POOL_CACHING: "caching", lib.PK_POOL_DIRECT: "direct"}
_COUNTERS = [name for name, _ in ffi.typeof("pk_pool_stats").fields[1:]]  # after struct_size
# How many of a list of devices are read, so that an endless iterable ends. The library's own limit
# is far lower, and it reports the error.
_MOST_READ = 4096


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolStats:
    """A pool's counters, summed over its devices. Sizes are in bytes.

    Attributes:
        used: Live blocks, as rounded. One is live until it is freed, and no export, lock or graph
            holds it.
        requested: Live blocks, as asked for.
        reserved: Taken from the driver or the system.
        peak_used: The most since Pool.reset_peaks.
        peak_reserved: Likewise.
        live_blocks: Their number.
        idle_blocks: Pieces of idle memory. Neighbours that were freed on one stream merge.
        allocations: Requests so far.
        driver_allocations: Pages and registrations taken so far.
        pages_moved: Idle pages mapped at a new address so far.
        address_space: Addresses set aside.
        page_bytes: The size of the pages under blocks of 1 MiB and more.
        total_used: All that has ever been added to `used`.
        total_reserved: And to `reserved`.
    """

    used: int
    requested: int
    reserved: int
    peak_used: int
    peak_reserved: int
    live_blocks: int
    idle_blocks: int
    allocations: int
    driver_allocations: int
    pages_moved: int
    address_space: int
    page_bytes: int
    total_used: int = 0
    total_reserved: int = 0


class _Setting:
    """A field of pk_pool_options that can be changed. None stands for its default, 0."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, pool: "Pool", owner: type | None = None) -> int | None:
        if pool is None:  # asked of the class, as help() does
            return self
        return getattr(_options(pool._handle), self._name) or None

    def __set__(self, pool: "Pool", value: Size) -> None:
        number = _parse_setting(self._name, value, pool._space, pool._devices)
        handle = pool._handle
        with pool._setting:  # the library sets all the fields at once
            options = _options(handle)
            setattr(options, self._name, number)
            check(_native.interruptibly(lib.pk_pool_set_options, handle, options))


@final
class Pool(_native.Pool):
    """A source of memory in one space, for the `pool` argument of empty, zeros, full and to_device.

    >>> with pk.Pool(limit="8 GiB") as pool:
    ...     buf = pk.empty((1024, 1024), "f4", pool=pool)
    ...     pool.stats().used
    4194304

    Any thread may use it. Sizes hold for each of its devices, and None or 0 turns an option off.

    Args:
        space: "device", "pinned" or "pageable".
        device: One or several; the current one by default. With several, a block comes from its
            stream's device; for a default stream, from the `device` named, else the current one if
            it is listed, else the first. Those that can reach each other may use each other's
            blocks.
        limit: The most that the pool may reserve. Under 2 MiB nothing fits.
        initial: What it takes at once. A direct pool takes nothing.
        kind: "caching" keeps freed memory for reuse. "direct" makes one driver allocation a
            request.
        grow: If false, `initial`, rounded up to whole pages, is the limit.
        step: Requests are rounded up to a multiple of this, and then to the alignment: 256 bytes on
            a device, 64 on the host.
        collect_bytes: An allocation that finds this many bytes live first gives idle memory back.
            It refuses nothing, and fires again at twice that, or after use has fallen below half.
        collect_blocks: The same for a number of live blocks.
    """

    __slots__ = (
        "__weakref__",
        "_devices",
        "_kind",
        "_owns_handle",
        "_scopes",
        "_setting",
        "_space",
    )
    _devices: tuple[int, ...]
    _kind: int
    _owns_handle: bool
    _scopes: list[None]  # an item for each that is open
    _setting: threading.Lock
    _space: int

    limit = _Setting("The limit, or None. Setting it below what is reserved trims the pool.")
    step = _Setting("As the argument, or None. It can be set.")
    collect_bytes = _Setting("As the argument, or None. It can be set.")
    collect_blocks = _Setting("As the argument, or None. It can be set.")

    def __new__(
        cls,
        space: Space = "device",
        *,
        device: DeviceLike | Iterable[DeviceLike] = None,
        limit: Size = None,
        initial: Size = 0,
        kind: Kind = "caching",
        grow: bool = True,
        step: Size = None,
        collect_bytes: Size = None,
        collect_blocks: int | None = None,
    ) -> Self:
        space_code = _code(SPACE_NAMES, space, "space")
        devices = _parse_devices(device) if space_code == lib.PK_DEVICE else ()
        device_array = ffi.new("int32_t[]", devices) if devices else ffi.NULL
        settings = {
            "limit": limit,
            "initial": initial,
            "step": step,
            "collect_bytes": collect_bytes,
            "collect_blocks": collect_blocks,
        }
        options = new_struct(
            "pk_pool_options",
            space=space_code,
            kind=_code(_KIND_NAMES, kind, "kind"),
            devices=device_array,
            device_count=len(devices),
            no_growth=not grow,
            **{
                name: _parse_setting(name, settings[name], space_code, devices) for name in settings
            },
        )
        out = ffi.new("pk_pool**")
        check(lib.pk_pool_create(options, out))
        return cls._adopt(ffi.gc(out[0], lib.pk_pool_destroy), owned=True)

    @classmethod
    def _adopt(cls, handle: Any, owned: bool = False) -> Self:
        pool = _native.Pool.__new__(cls, handle, _address(handle))
        pool._owns_handle = owned
        options = _options(handle)
        pool._space, pool._kind = options.space, options.kind
        count = options.device_count if options.space == lib.PK_DEVICE else 0
        pool._devices = tuple(options.devices[i] for i in range(count))
        pool._setting, pool._scopes = threading.Lock(), []
        _all.add(pool)
        return pool

    @property
    def space(self) -> Space:
        """Where its memory is: "device", "pinned" or "pageable"."""
        return SPACE_NAMES[self._space]

    @property
    def kind(self) -> Kind:
        """Either "caching" or "direct"."""
        return _KIND_NAMES[self._kind]

    @property
    def device(self) -> int | tuple[int, ...] | None:
        """The device's number, a tuple if there are several, or None for host memory."""
        return self._devices[0] if len(self._devices) == 1 else self._devices or None

    def stats(self) -> PoolStats:
        """Return the counters as they are now."""
        return PoolStats(**self._named_counters())

    def _named_counters(self) -> dict[str, int]:
        return dict(zip(_COUNTERS, self._counters(), strict=True))

    def reset_peaks(self) -> None:
        """Lower `peak_used` and `peak_reserved` to what is used and reserved now."""
        check(lib.pk_pool_reset_peaks(self._handle))

    def blocks(self) -> list[BlockInfo]:
        """Return the live blocks, by address."""
        return live_blocks(self)

    def trim(self) -> None:
        """Give idle memory back, after the work that uses it. Not for use in a graph capture."""
        other_allocator.current.take_back(self)
        check(_native.interruptibly(lib.pk_pool_trim, self._handle))
        _close_orphans()

    @property
    def suspended(self) -> bool:
        """Whether it is between `suspend` and `resume`."""
        out = ffi.new("int*")
        check(lib.pk_pool_is_suspended(self._handle, out))
        return bool(out[0])

    def suspend(self, keep: bool = True) -> int:
        """Give all the pool's device memory back, keep its addresses, and return how many bytes.

        With `keep`, the live blocks' contents go to host memory; without, they resume as zeros. It
        waits for the whole device. If it fails, nothing has changed. Until `resume`, our own calls
        on the pool's memory raise, and other libraries' fault.

        Raises:
            RuntimeError: While any thread is in a `use_pool` scope of the pool, or in a Workspace
                that draws on it.
        """
        _require_no_capture()
        other_allocator.current.take_back(self)
        released = ffi.new("uint64_t*")
        if not self._scopes:  # else it is about to be refused
            other_allocator.current.set_parked(self, True)
        try:
            check(_native.interruptibly(lib.pk_pool_suspend, self._handle, bool(keep), released))
        finally:
            self._park_unless_serving()
        return int(released[0])

    def resume(self) -> None:
        """Put memory back at the same addresses. If that fails, the pool stays suspended."""
        if not self.suspended:
            return
        _require_no_capture()
        other_allocator.current.take_back(self)
        try:
            check(_native.interruptibly(lib.pk_pool_resume, self._handle))
        except OutOfMemoryError:
            if not other_allocator.current.make_room(0):
                raise
            check(_native.interruptibly(lib.pk_pool_resume, self._handle))
        self._park_unless_serving()

    @contextmanager
    def _serving_other_allocator(self) -> Iterator[None]:
        """Bar suspension meanwhile: torch hands out parts of its segments without asking us."""
        handle = self._handle  # keeps it open
        check(lib.pk_pool_begin_use(handle))
        self._scopes.append(None)
        try:
            other_allocator.current.set_parked(self, False)
            yield
        finally:
            self._scopes.pop()
            check(lib.pk_pool_end_use(handle))
            self._park_unless_serving()

    def _park_unless_serving(self) -> None:
        """Let torch use its cuBLAS workspaces in this pool only while the pool serves it.

        Otherwise another model's matmuls would use them, and fail while this pool is suspended.
        """
        if not self._closed:
            serves = self._scopes or self._is_default()
            other_allocator.current.set_parked(self, not serves or self.suspended)

    def _is_default(self) -> bool:
        return self in _defaults.copy().values()

    def allow_peer(self, device: DeviceLike) -> None:
        """Let kernels on `device` use the pool's present and future blocks."""
        check(lib.pk_pool_allow_peer(self._handle, _native.device_number(device)))

    def close(self) -> None:
        """End the pool, without waiting. Its buffers stay valid, and it goes with the last one.

        A pool that is or was a default one stays open, and only gives back its idle memory. Any
        other that is suspended and still has live blocks is first resumed, as it is when dropped.
        If that fails, this raises, and the pool stays open.
        """
        self._end()
        _close_orphans()

    def _end(self) -> None:
        other_allocator.current.take_back(self)
        if self._is_default():
            check(lib.pk_pool_destroy(self._handle))
            return
        if not self._closed and self.suspended and self.stats().live_blocks:
            try:
                self.resume()
            except DeviceError as error:
                if error.status not in (lib.PK_ERROR_FORKED, lib.PK_ERROR_CONTEXT_LOST):
                    raise  # after those two, there are no contents left to keep
        self._close()

    # The module's names may be gone when the last pools die.
    def __del__(
        self, exiting: Callable[[], bool] = sys.is_finalizing, ffi: Any = ffi, lib: Any = lib
    ) -> None:
        if self._closed or not self._owns_handle:
            return
        suspended = ffi.new("int*")
        lib.pk_pool_is_suspended(self._handle, suspended)
        if suspended[0] and exiting():
            ffi.gc(self._handle, None)  # destroying it would upload its contents for nothing
        elif suspended[0]:
            try:
                self._end()
            except Error as error:
                _orphans.append(self)
                warnings.warn(
                    "A suspended pool was dropped before its blocks, and cannot be resumed now. "
                    f"Each trim or close of a pool will try again. {error}",
                    RuntimeWarning,
                    stacklevel=2,
                )

    def __enter__(self) -> Self:
        _ = self._handle  # raises if closed
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        facts = [self.space if self.device is None else f"device {self.device}"]
        if self.kind != "caching":
            facts.append(self.kind)
        if self._closed:
            facts.append("closed")
        else:
            stats = self.stats()
            facts += ["suspended"] * self.suspended
            facts.append(f"used={stats.used} reserved={stats.reserved} limit={self.limit}")
        return f"<pykernels.Pool {', '.join(facts)}>"


_defaults: dict[int, Pool] = {}
"""By handle, the pools that are or were default ones. The library keeps those for ever."""

_all: weakref.WeakSet[Pool] = weakref.WeakSet()

_orphans: list[Pool] = []
"""The pools that were dropped while suspended, and whose resume failed."""


def _close_orphans() -> None:
    for orphan in _orphans.copy():
        with suppress(Error, ValueError):  # it still does not fit, or another thread was quicker
            orphan._end()
            _orphans.remove(orphan)


def trim_all(device: int) -> None:
    """Trim the pools on a device, but for those that were given an initial size to keep."""
    for pool in {default_pool("device", device), *_all.copy()}:
        if not pool._closed and device in pool._devices and not _options(pool._handle).initial:
            pool.trim()


def default_pool(space: Space = "device", device: DeviceLike = None) -> Pool:
    """Return the pool that serves `space`, on `device` or the current one, when none is named."""
    address = _native.default_pool_address(space, device)
    return _defaults.get(address) or _defaults.setdefault(
        address, Pool._adopt(ffi.cast("pk_pool*", address))
    )


def set_default_pool(pool: Pool) -> None:
    """Make `pool` the default one of its space on each of its devices, for C callers too."""
    if not isinstance(pool, Pool):
        raise InvalidTypeError(f"A default pool is a pykernels.Pool, not {pool!r}.")
    handle = pool._handle
    check(lib.pk_set_default_pool(handle))
    _defaults[_address(handle)] = pool


def _require_no_capture() -> None:
    if other_allocator.current.is_capturing():
        raise DeviceError("A pool cannot be suspended or resumed while torch captures a graph.")


def _address(handle: Any) -> int:
    return int(ffi.cast("uintptr_t", handle))


def _options(handle: Any) -> Any:
    options = new_struct("pk_pool_options")
    check(lib.pk_pool_get_options(handle, options))
    return options


def _code(names: Mapping[int, str], name: str, what: str) -> int:
    for code, known in names.items():
        if known == name:
            return code
    raise InvalidValueError(f"A {what} is one of {tuple(names.values())}, not {name!r}.")


def _parse_devices(device: DeviceLike | Iterable[DeviceLike]) -> tuple[int, ...]:
    several = isinstance(device, Iterable) and not isinstance(device, str)
    if not several and _native.device_number(device) < 0:  # type: ignore[arg-type]
        return ()
    listed: Any = device if several else [device]
    devices = tuple(map(_native.device_number, islice(listed, _MOST_READ)))
    if not devices or min(devices) < 0:
        raise InvalidValueError(f"A list of devices has one number or more, unlike {device!r}.")
    return devices


def _parse_setting(name: str, value: Size, space: int, devices: tuple[int, ...]) -> int:
    if name == "collect_blocks":
        return parse_count(name, value)
    # One number serves every device, so a percentage is of the smallest.
    return min(parse_size(name, value, space, device) for device in devices or [-1])
