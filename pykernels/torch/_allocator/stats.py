"""torch's memory statistics, which raise under a plug-in, answered from our pools."""

import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ..._memory.pools import Pool, default_pool

# What torch counts that a pool has no such thing as.
_NO_SUCH_COUNTS = "segment", "inactive_split", "inactive_split_bytes"
_NO_SUCH_EVENTS = (
    *("num_alloc_retries", "num_ooms", "num_sync_all_streams", "num_device_free"),
    "num_oom_rejections",
)

_other_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_at_reset: weakref.WeakKeyDictionary[Pool, Counter[str]] = weakref.WeakKeyDictionary()


def count_too(pool: Pool) -> None:
    _other_pools.add(pool)


def bindings(torch: Any) -> dict[str, Callable[..., object]]:
    """By their names in torch._C, under which torch's Python code looks them up at each call."""
    return {
        "_cuda_memoryStats": statistics,
        "_cuda_resetPeakMemoryStats": _reset_peaks,
        "_cuda_resetAccumulatedMemoryStats": _reset_totals,
        "_accelerator_isAllocatorInitialized": lambda: torch.cuda.is_initialized(),
        "_accelerator_getDeviceStats": statistics,
        "_accelerator_resetPeakStats": _reset_peaks,
        "_accelerator_resetAccumulatedStats": _reset_totals,
        "_accelerator_emptyCache": lambda: torch.cuda.empty_cache(),
    }


def replace_bindings(torch: Any) -> None:
    for name, function in bindings(torch).items():
        setattr(torch._C, name, function)


def _pools(device: int) -> set[Pool]:
    others = (pool for pool in _other_pools.copy() if not pool._closed and pool.device == device)
    return {default_pool("device", device), *others}


def _totals(pool: Pool) -> Counter[str]:
    """The pool's counters, and beside each total what has been taken off it again."""
    stats = Counter(asdict(pool.stats()))
    stats["freed_used"] = stats["total_used"] - stats["used"]
    stats["freed_reserved"] = stats["total_reserved"] - stats["reserved"]
    stats["frees"] = stats["allocations"] - stats["live_blocks"]
    return stats


def _reset_peaks(device: int) -> None:
    for pool in _pools(device):
        pool.reset_peaks()


def _reset_totals(device: int) -> None:
    for pool in _pools(device):
        _at_reset[pool] = _totals(pool)


def statistics(device: int) -> dict[str, Any]:
    now: Counter[str] = Counter()
    earlier: Counter[str] = Counter()
    for pool in _pools(device):
        now.update(_totals(pool))
        earlier.update(_at_reset.get(pool, {}))

    def four(current: str = "", peak: str = "", added: str = "", freed: str = "") -> dict[str, int]:
        totals = {"allocated": now[added] - earlier[added], "freed": now[freed] - earlier[freed]}
        return {"current": now[current], "peak": now[peak], **totals}

    def by_size(*names: str) -> dict[str, dict[str, int]]:
        return {"all": four(*names), "large_pool": four(*names), "small_pool": four()}

    used = "peak_used", "total_used", "freed_used"
    blocks = "live_blocks", "live_blocks", "allocations", "frees"
    return {
        "allocated_bytes": by_size("used", *used),
        "active_bytes": by_size("used", *used),
        "requested_bytes": by_size("requested", *used),
        "reserved_bytes": by_size("reserved", "peak_reserved", "total_reserved", "freed_reserved"),
        "allocation": by_size(*blocks),
        "active": by_size(*blocks),
        **{name: by_size() for name in _NO_SUCH_COUNTS},
        "oversize_allocations": four(),
        "oversize_segments": four(),
        **dict.fromkeys(_NO_SUCH_EVENTS, 0),
        "num_device_alloc": now["driver_allocations"] - earlier["driver_allocations"],
        "max_split_size": -1,
    }
