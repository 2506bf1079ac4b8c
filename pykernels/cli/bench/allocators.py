"""The allocators that are timed from C, and the streams and pools that they work on."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import pykernels as pk
from pykernels._runtime import check, new_struct
from pykernels.cli.bench.driver import Driver
from pykernels.cli.bench.heap import Allocator, Api
from pykernels.cli.bench.report import OURS
from pykernels.cli.bench.session import Session

LEGACY_STREAM = 0
FLAT = Allocator(OURS, Api.FLAT)
MALLOC = Allocator("malloc", Api.MALLOC)

# What cudaMalloc, cudaMallocHost, cudaMallocAsync and cudaMallocFromPoolAsync call, and the frees.
_ENTRY_POINTS = {
    Api.DRIVER: ("cuMemAlloc_v2", "cuMemFree_v2"),
    Api.DRIVER_HOST: ("cuMemHostAlloc", "cuMemFreeHost"),
    Api.DRIVER_ASYNC: ("cuMemAllocAsync", "cuMemFreeAsync"),
    Api.DRIVER_POOL: ("cuMemAllocFromPoolAsync", "cuMemFreeAsync"),
}


def ours(pool: int = 0) -> Allocator:
    """pk_alloc and pk_free; on the default device pool unless one is given."""
    return Allocator(OURS, Api.NATIVE, pool)


def of_driver(driver: Driver, api: Api, pool: int = 0) -> Allocator:
    allocate, release = map(driver.function, _ENTRY_POINTS[api])
    return Allocator("driver", api, pool, allocate=allocate, release=release)


def baseline(session: Session, api: Api) -> Allocator:
    return of_driver(session.driver, api) if session.driver else MALLOC


def on_stream(session: Session, allocator: Allocator, stream: int) -> Allocator:
    """Every contender's stream is awaited in the same way."""
    finish = session.driver.function("cuStreamSynchronize") if session.driver else 0
    return replace(allocator, stream=stream, finish=finish)


@contextlib.contextmanager
def our_stream() -> Iterator[int]:
    stream = pk.ffi.new("pk_stream*")
    check(pk.lib.pk_stream_create(-1, stream))
    try:
        yield int(pk.ffi.cast("uintptr_t", stream[0]))
    finally:
        check(pk.lib.pk_stream_destroy(stream[0]))


@contextlib.contextmanager
def fresh_pool(space: int, *, kind: int = 0, limit: int = 0) -> Iterator[int]:
    """A pool of ours, whose memory is back with the system when the `with` ends."""
    options = new_struct("pk_pool_options", space=space, kind=kind, limit=limit)
    pool = pk.ffi.new("pk_pool**")
    check(pk.lib.pk_pool_create(options, pool))
    try:
        yield int(pk.ffi.cast("uintptr_t", pool[0]))
    finally:
        check(pk.lib.pk_pool_trim(pool[0]))
        check(pk.lib.pk_pool_destroy(pool[0]))


def peak_reserved(pool: int) -> int:
    stats = new_struct("pk_pool_stats")
    check(pk.lib.pk_pool_get_stats(pk.ffi.cast("pk_pool*", pool), stats))
    return int(stats.peak_reserved)
