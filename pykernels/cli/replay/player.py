"""Runs a trace through one of the library's pools."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pykernels import ffi, lib
from pykernels._runtime import check
from pykernels.cli.common import system
from pykernels.cli.common.errors import CommandError
from pykernels.cli.common.trace.reader import Trace
from pykernels.cli.replay.result import Failure, Result
from pykernels.cli.replay.series import Series

_BEYOND_ANY_GPU = 1 << 45


def play(trace: Trace, *, gpu: system.Device | None, limit: int | None, passes: int) -> Result:
    """With no `gpu` the pool is a dry one; else that device must be the current one."""
    sizes = trace.nbytes.astype(np.int64)
    live = np.cumsum(np.where(trace.is_alloc, sizes, -sizes))
    series = Series()
    stats = ffi.new("pk_pool_stats*", {"struct_size": ffi.sizeof("pk_pool_stats")})
    failure = None
    with _new_pool(dry=gpu is None, limit=limit) as pool:
        for number in range(1, passes + 1):
            reserved, refusal = _play_once(trace, pool, stats)
            done = len(reserved)
            series.extend(live[:done], np.array(reserved, np.int64))
            if refusal is not None:
                if gpu is None and _has_room(stats, int(sizes[done]), limit):
                    raise CommandError(f"This process has too little memory to replay: {refusal}")
                failure = Failure(int(trace.line[done]), number, int(sizes[done]), refusal)
                break
    return Result(
        trace=trace,
        gpu=gpu.name if gpu else None,
        limit=limit,
        passes=passes,
        series=series,
        peak_reserved=stats.peak_reserved,
        page_bytes=stats.page_bytes,
        pages_moved=stats.pages_moved,
        driver_allocations=stats.driver_allocations,
        failure=failure,
    )


def _has_room(stats: Any, size: int, limit: int | None) -> bool:
    """If a dry pool refuses a block that it has room for, it lacked memory for its own records."""
    most = min(limit or _BEYOND_ANY_GPU, _BEYOND_ANY_GPU)
    return bool(stats.reserved + size + 2 * stats.page_bytes <= most)


@contextmanager
def _new_pool(*, dry: bool, limit: int | None) -> Iterator[Any]:
    options = ffi.new("pk_pool_options*", {"struct_size": ffi.sizeof("pk_pool_options")})
    options.space = lib.PK_PAGEABLE if dry else lib.PK_DEVICE
    options.kind = lib.PK_POOL_DRY if dry else lib.PK_POOL_CACHING
    options.limit = limit or 0
    out = ffi.new("pk_pool**")
    check(lib.pk_pool_create(options, out))
    try:
        yield out[0]
    finally:
        lib.pk_pool_destroy(out[0])


def _play_once(trace: Trace, pool: Any, stats: Any) -> tuple["array[int]", str | None]:
    """The reserved bytes after each event that ran, and the pool's message if it refused one."""
    reserved = array("q")
    blocks: dict[int, Any] = {}
    out, stream = ffi.new("void**"), ffi.NULL
    try:
        for is_alloc, slot, size in zip(
            trace.is_alloc.data, trace.slot.data, trace.nbytes.data, strict=True
        ):
            if is_alloc:
                status = lib.pk_alloc(pool, size, stream, out)
                # Only an allocation changes what a caching pool holds, but a failed one may.
                check(lib.pk_pool_get_stats(pool, stats))
                if status == lib.PK_ERROR_OUT_OF_MEMORY:
                    return reserved, system.last_error()
                check(status)
                blocks[slot] = out[0]
            else:
                check(lib.pk_free(blocks.pop(slot), stream))
            reserved.append(stats.reserved)
    finally:
        for block in blocks.values():
            lib.pk_free(block, stream)
    return reserved, None
