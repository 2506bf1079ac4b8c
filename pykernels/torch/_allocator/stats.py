"""torch's memory statistics, which raise under a plug-in, answered from our pools."""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..._memory.pools import Pool, default_pool

# What torch counts that a pool has no such thing as.
_NO_SUCH_COUNTS = "segment", "inactive_split", "inactive_split_bytes"
_NO_SUCH_EVENTS = (
    *("num_alloc_retries", "num_ooms", "num_sync_all_streams", "num_device_free"),
    "num_oom_rejections",
)
_SIZES = "all", "large_pool", "small_pool"
_ZEROS = dict.fromkeys(("current", "peak", "allocated", "freed"), 0)

_other_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_at_reset: weakref.WeakKeyDictionary[Pool, dict[str, int]] = weakref.WeakKeyDictionary()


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
    listed = _other_pools.copy() if _other_pools else ()
    others = (pool for pool in listed if not pool._closed and pool.device == device)
    return {default_pool("device", device), *others}


def _totals(pool: Pool) -> dict[str, int]:
    """The pool's counters, and beside each total what has been taken off it again."""
    stats = pool._named_counters()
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
    # The totals count from the latest reset.
    now, since_reset = Counter[str](), Counter[str]()
    for pool in _pools(device):
        now.update(totals := _totals(pool))
        since_reset.update(totals)
        if earlier := _at_reset.get(pool):
            since_reset.subtract(earlier)

    def by_size(current: str, peak: str, added: str, freed: str) -> dict[str, dict[str, int]]:
        counts = {
            "current": now[current],
            "peak": now[peak],
            "allocated": since_reset[added],
            "freed": since_reset[freed],
        }
        return {"all": counts, "large_pool": counts.copy(), "small_pool": _ZEROS.copy()}

    used = "peak_used", "total_used", "freed_used"
    blocks = "live_blocks", "live_blocks", "allocations", "frees"
    return {
        "allocated_bytes": by_size("used", *used),
        "active_bytes": by_size("used", *used),
        "requested_bytes": by_size("requested", *used),
        "reserved_bytes": by_size("reserved", "peak_reserved", "total_reserved", "freed_reserved"),
        "allocation": by_size(*blocks),
        "active": by_size(*blocks),
        **{name: {size: _ZEROS.copy() for size in _SIZES} for name in _NO_SUCH_COUNTS},
        "oversize_allocations": _ZEROS.copy(),
        "oversize_segments": _ZEROS.copy(),
        **dict.fromkeys(_NO_SUCH_EVENTS, 0),
        "num_device_alloc": since_reset["driver_allocations"],
        "max_split_size": -1,
    }
