"""The C API, the flat ABI and CP2K's adapter, against the driver and libc."""

import contextlib
import mmap
from collections.abc import Iterator, Sequence
from ctypes import c_void_p
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pykernels as pk
from benchmarks.sweep.case import EACH, ENDS, LARGE, LISTS, MIDDLING, ON_DEVICE, ONCE, Case
from benchmarks.sweep.from_c import Cell, word
from pykernels._runtime import new_struct
from pykernels.cli.bench.driver import Driver

# From cuda.h.
EVENT_DISABLE_TIMING = 2
MEMORY_TYPE_UNIFIED = 4


def views(*arrays: Any) -> Any:
    """A C array of pk_view."""
    buffers = [pk.as_buffer(array) for array in arrays]
    extents = [[pk.ffi.new("int64_t[]", v) for v in (b.shape, b.strides)] for b in buffers]
    fields = [
        (pk.ffi.sizeof("pk_view"), pk.ffi.cast("void*", b.pointer), *both, b.ndim, b.math_domain)
        for b, both in zip(buffers, extents, strict=True)
    ]
    return pk.ffi.gc(pk.ffi.new("pk_view[]", fields), lambda _: (buffers, extents))


def ranges(rows: Sequence[Any], size: int = 0) -> Any:
    """The rows, one after another in a file. `size` is that of each there, if not its own."""
    size = size or rows[0].nbytes
    fields = [(pk.ffi.cast("void*", word(row)), i * size, size) for i, row in enumerate(rows)]
    return pk.ffi.new("pk_file_range[]", fields)


def words(values: Sequence[Any]) -> NDArray[np.uint64]:
    return np.array([word(value) for value in values], np.uint64)


def pitched(dst: Any, src: Any) -> NDArray[np.uint64]:
    """A CUDA_MEMCPY2D."""
    ends = [v for a in (src, dst) for v in (0, 0, MEMORY_TYPE_UNIFIED, 0, a, 0, a.strides[0])]
    return words([*ends, dst.shape[1] * dst.itemsize, dst.shape[0]])


@contextlib.contextmanager
def new_event(driver: Driver) -> Iterator[int]:
    event = driver.create("cuEventCreate", EVENT_DISABLE_TIMING)
    try:
        yield event
    finally:
        driver.call("cuEventDestroy_v2", c_void_p(event))


RECIPES = {
    **{f.__name__: f for f in (views, ranges, words, pitched, new_event, new_struct, Cell, mmap)},
    **dict.fromkeys(("out", "out2"), "Cell()"),
    "FLOAT": "pk.lib.PK_FLOAT32",
    "HALF": "pk.lib.PK_FLOAT16",
    "floats": "np.zeros_like(x_np)",
    "DEVICE": "pk.lib.PK_DEVICE",
    "ANY": "-1",
    "s": "stream.handle",
    "s2": "stream2.handle",
    "foreign": "keep(driver.stream())",
    "event": "keep(new_event(driver))",
    "context": "driver.create('cuCtxGetCurrent')",
    "driver_pool": "keep(driver.fresh_pool())",
    "pool_props": "np.array([1, 0, 1, device] + [0] * 18, 'i4')",
    "pool_options": "new_struct('pk_pool_options', space=DEVICE)",
    "arena": "new_struct('pk_workspace_options', device_bytes=nbytes)",
    "ws": "workspace._handle",
    "pinned_pool": "pk.default_pool('pinned')._handle",
    "flat_@": "pk.as_buffer(x_@).struct",
    "yflat_@": "pk.as_buffer(y_@).struct",
    "block": "pk.ffi.new('MemoryBuffer*', (0, DEVICE, FLOAT, m * n))",
    "attributes": "np.array([2, 9, 11, 12], 'i4')",  # the type, the device, the start and the size
    "answers": "np.zeros((4, 8), 'u8')",
    "sizes": "words([4 * n] * m)",
    "in_order": "np.array([1, 0, 0, 0, 0, 0], 'i4')",  # a CUmemcpyAttributes: in stream order
    "at_once": "np.array([2, 0, 0, 0, 0, 0], 'i4')",  # the sources are read during the call
    "picked_@": "[xs_@[row] for row in rows_np]",
    "ypicked_@": "[ys_@[row] for row in rows_np]",
    "bounce": "pk.empty(nbytes, 'u1', space='pinned')",
    **dict.fromkeys(
        ("pages", "pages2"), "np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE), 'u1')"
    ),
}

_ALLOCATE = "cuMemAllocFromPoolAsync(out, nbytes, driver_pool, {0}); cuMemFreeAsync(out[0], {0})"
_TWICE = f"{_ALLOCATE.format(0)}; {_ALLOCATE.format(0)}"
_MALLOC = "cuMemAlloc_v2(out, nbytes); cuMemFree_v2(out[0])"
_HOST_ALLOC = "cuMemHostAlloc(out, nbytes, 1); cuMemFreeHost(out[0])"
# The flat ABI's memory is ready for any stream, and its frees wait for the device.
_FLAT_ALLOCATE = (
    _MALLOC,
    "cuMemAllocFromPoolAsync(out, nbytes, driver_pool, 0); cuStreamSynchronize(0); "
    "cuCtxSynchronize(); cuMemFreeAsync(out[0], 0)",
)
_FOLLOW = "cuEventRecord(event, {}); cuStreamWaitEvent({}, event, 0)"
_AWAIT = "pk_transfer_wait(out[0], ANY); pk_transfer_query(out[0]); pk_transfer_destroy(out[0])"
_DIRECTIONS = {
    "HostToDevice": ("pk", "np"),
    "DeviceToHost": ("np", "pk"),
    "DeviceToDevice": ("pk", "pk"),
    "HostToHost": ("np", "np"),
    "Auto": ("pk", "pin"),
}


def _contiguous() -> Iterator[Case]:
    for name, (dst, src) in _DIRECTIONS.items():
        ends, shapes = f"y_{dst}, x_{src}, nbytes", ON_DEVICE if dst == src == "pk" else EACH
        peers = [f"cuMemcpy({ends})"]
        if dst == src == "np":
            peers.append(f"cuStreamSynchronize(0); libc_memcpy({ends})")
        yield Case(f"_{name}Copy", f"_{name}Copy(yflat_{dst}, flat_{src})", peers, "x_np", shapes)
        raw = f"_{name}CopyRaw(y_{dst}, x_{src}, m * n, 0, FLOAT)"
        yield Case(f"_{name}CopyRaw", raw, peers, "x_np")
        if dst == "pk" and src != "pin":
            peers = [*peers, f"cuMemcpyAsync({ends}, 0)"]  # a new list: the flat calls must wait
        way = name.replace("Auto", "pinned")
        yield Case(f"pk_memcpy, {way}", f"pk_memcpy({ends}, 0)", peers, "x_np", shapes)
        yield Case(
            f"pk_copy, {way}", f"pk_copy(views(y_{dst}), views(x_{src}), 0, 0)", peers, "x_np"
        )


def _pieces(dsts: str, srcs: str, order: str = "in_order", then: str = "") -> list[str]:
    return [
        f"for y, x in zip({dsts}, {srcs}): cuMemcpyAsync(y, x, 4 * n, s)\n{then}",
        f"cuMemcpyBatchAsync_v2(words({dsts}), words({srcs}), sizes, m, {order}, words([0]), 1, s)"
        f"\n{then}",
    ]


_WAIT = "cuStreamSynchronize(s)"

# fmt: off
_CASES = [
    *_contiguous(),
    Case("pk_memcpy, foreign memory", "pk_memcpy(y_torch, x_torch, nbytes, foreign)",
         ["cuMemcpyAsync(y_torch, x_torch, nbytes, foreign)"], "x_np"),
    Case("pk_memcpy, on our stream", "pk_memcpy(y_pk, x_pk, nbytes, s)",
         ["cuMemcpyAsync(y_pk, x_pk, nbytes, s)"], "x_np"),
    Case("pk_memcpy_async, pinned", "pk_memcpy_async(y_pk, x_pin, nbytes, 0)",
         ["cuMemcpyAsync(y_pk, x_pin, nbytes, 0)"], "x_np", EACH),
    Case("pk_memcpy_with, complete", "pk_memcpy_with(y_pk, x_np, nbytes, 0, 1)",
         ["cuMemcpyAsync(y_pk, x_np, nbytes, 0); cuStreamSynchronize(0)"], "x_np", EACH),
    *(Case(f"pk_copy, 2-D, {way}", f"pk_copy(views(y_{dst}[:, 1:]), views(x_{src}[:, :-1]), 0, 0)",
           [f"cuMemcpy2DAsync_v2(pitched(y_{dst}[:, 1:], x_{src}[:, :-1]), 0)"],
           "np.pad(x_np[:, :-1], ((0, 0), (1, 0)))", EACH)
      for way, (dst, src) in list(_DIRECTIONS.items())[:3]),
    Case("pk_copy, a fill", "pk_copy(views(y_pk), views(np.array(2, 'f4')), 0, 0)",
         ["cuMemsetD32Async(y_pk, 0x40000000, m * n, 0)"], "np.full((m, n), 2, 'f4')", ON_DEVICE),
    Case("pk_copy_async, pinned, wait",
         f"pk_copy_async(views(y_pk), views(x_pin), 0, out); {_AWAIT}",
         ["cuMemcpyAsync(y_pk, x_pin, nbytes, 0); cuStreamSynchronize(0)"], "x_np"),
    Case("pk_copy_async, pageable, wait",
         f"pk_copy_async(views(y_pk), views(x_np), 0, out); {_AWAIT}",
         ["cuMemcpyAsync(y_pk, x_np, nbytes, 0); cuStreamSynchronize(0)"], "x_np", EACH),
    Case("pk_copy_many, up", "pk_copy_many(views(*ys_pk), views(*xs_np), m, 0, 0)",
         _pieces("ys_pk", "xs_np", "at_once"), "x_np", LISTS),
    Case("pk_copy_many_async, device", "pk_copy_many_async(views(*ys_pk), views(*xs_pk), m, 0, 0)",
         _pieces("ys_pk", "xs_pk"), "x_np", LISTS),
    Case("pk_gather, up", "pk_gather(views(y_pk), views(x_np), views(rows_np), 0, 0)",
         _pieces("ys_pk", "picked_np", "at_once"), "x_np[rows_np]", LISTS),
    Case("pk_gather_async, device",
         "pk_gather_async(views(y_pk), views(x_pk), views(rows_np), 0, 0)",
         _pieces("ys_pk", "picked_pk"), "x_np[rows_np]", LISTS),
    Case("pk_scatter, to pinned", "pk_scatter(views(y_pin), views(x_pk), views(rows_np), 0, 0, 0)",
         _pieces("ypicked_pin", "xs_pk", then=_WAIT), "x_np[np.argsort(rows_np)]", LISTS),
    Case("pk_scatter_async, device",
         "pk_scatter_async(views(y_pk), views(x_pk), views(rows_np), 0, 0, 0)",
         _pieces("ypicked_pk", "xs_pk"), "x_np[np.argsort(rows_np)]", LISTS),
    *(Case(label, ours, [f"libc_pread(x_file.fd, {via}, nbytes, 0); cuMemcpy(y_pk, {via}, nbytes)"
                         for via in ("bounce", "lent_np")], "x_np", shapes)
      for label, ours, shapes in (
          ("pk_read", "pk_read(y_pk, x_file.fd, 0, nbytes, 0)", EACH),
          ("pk_read_many", "pk_read_many(x_file.fd, ranges(ys_pk), m, 0)", LISTS))),
    Case("pk_read_cast",
         "pk_read_cast(x_file.fd, ranges([yhalf_pk], nbytes), 1, HALF, FLOAT, 0, 0)",
         ["libc_pread(x_file.fd, floats, nbytes, 0); "
          "pk_copy(views(yhalf_pk), views(floats), 0, 0)"],
         "x_np.astype('f2')", EACH),
    *(Case(label, ours,
           ["cuMemcpy(bounce, x_pk, nbytes); libc_pwrite(y_file.fd, bounce, nbytes, 0)"],
           "x_np", shapes)
      for label, ours, shapes in (
          ("pk_write", "pk_write(y_file.fd, 0, x_pk, nbytes, 0)", EACH),
          ("pk_write_many", "pk_write_many(y_file.fd, ranges(xs_pk), m, 0)", LISTS))),

    *(Case(f"pk_alloc, free, {name}",
           f"pk_alloc(0, nbytes, {stream}, out); pk_free(out[0], {stream})",
           [_ALLOCATE.format(stream)], None, ENDS)
      for name, stream in (("legacy", "0"), ("our stream", "s"), ("foreign", "foreign"))),
    Case("pk_alloc, free, pinned", "pk_alloc(pinned_pool, nbytes, 0, out); pk_free(out[0], 0)",
         [_HOST_ALLOC]),
    Case("pk_try_alloc, after pk_alloc",
         "for call in pk_alloc, pk_try_alloc: "
         "call(pool._handle, nbytes, 0, out); pk_free(out[0], 0)", [_TWICE]),
    Case("pk_record_stream", "pk_alloc(0, nbytes, s, out); pk_record_stream(out[0], s2); "
         "pk_free(out[0], s)",
         [f"cuMemAllocFromPoolAsync(out, nbytes, driver_pool, s); {_FOLLOW.format('s2', 's')}; "
          "cuMemFreeAsync(out[0], s)"]),
    Case("pk_follow", "pk_follow(x_pk, nbytes, s)", [_FOLLOW.format(0, "s")]),
    Case("_Alloc, _Free", "_Alloc(block); _Free(block)", _FLAT_ALLOCATE, None, ENDS),
    Case("_AllocHost, _FreeHost", "_AllocHost(block); _FreeHost(block)", [_HOST_ALLOC]),
    Case("_AllocRaw, _FreeRaw",
         "_AllocRaw(out, m * n, 0, FLOAT); _FreeRaw(out[0], m * n, 0, FLOAT)",
         _FLAT_ALLOCATE),
    Case("_AllocHostRaw, _FreeHostRaw",
         "_AllocHostRaw(out, m * n, 0, FLOAT); _FreeHostRaw(out[0], m * n, 0, FLOAT)",
         [_HOST_ALLOC]),
    *(Case(f"CP2K's {kind}_malloc, free",
           f"out[0] = offload_mempool_{kind}_malloc(nbytes); offload_mempool_{kind}_free(out[0])",
           peers)
      for kind, peers in (("device", _FLAT_ALLOCATE), ("host", [_HOST_ALLOC]))),
    Case("pk_alloc_shareable, free", "pk_alloc_shareable(DEVICE, -1, nbytes, 0, out); "
         "pk_free(out[0], 0)", [_MALLOC], None, ENDS),
    Case("pk_share", "pk_share(shared_pk, out)",
         ["cuStreamSynchronize(0); cuIpcGetMemHandle(out, x_torch)"]),
    *(Case(f"pk_get_pointer_info, {name}",
           f"pk_get_pointer_info({x}, new_struct('pk_pointer_info'))",
           [f"cuPointerGetAttributes(4, attributes, words(answers), {x})"])
      for name, x in (("ours", "x_pk"), ("foreign", "x_np"))),
    Case("pk_pin, unpin", "pk_pin(lent_np, nbytes); pk_unpin(lent_np)",
         ["cuMemHostRegister_v2(lent_np, nbytes, 1); cuMemHostUnregister(lent_np)"], None, ENDS),
    # The advice is DONTNEED (4), HUGEPAGE (14) and POPULATE_WRITE (23).
    Case("pk_populate", "libc_madvise(pages, nbytes, 4); pk_populate(pages, nbytes, 0, 0)",
         ["for advice in 4, 14, 23: libc_madvise(pages2, nbytes, advice)"], None, (LARGE,)),

    Case("pk_pool_create, alloc, destroy", "pk_pool_create(pool_options, out2); "
         "pk_alloc(out2[0], nbytes, 0, out); pk_free(out[0], 0); pk_pool_destroy(out2[0])",
         ["cuMemPoolCreate(out2, pool_props); cuMemAllocFromPoolAsync(out, nbytes, out2[0], 0); "
          "cuMemFreeAsync(out[0], 0); cuStreamSynchronize(0); cuMemPoolDestroy(out2[0])"]),
    Case("pk_alloc, free, pool_trim", "pk_alloc(pool._handle, nbytes, 0, out); pk_free(out[0], 0); "
         "pk_pool_trim(pool._handle)",
         [f"{_ALLOCATE.format(0)}; cuStreamSynchronize(0); cuMemPoolTrimTo(driver_pool, 0)"],
         None, ENDS),
    Case("pk_pool_suspend, resume", "pk_pool_suspend(sleeper._handle, 1, 0); "
         "pk_pool_resume(sleeper._handle); sleeping_pk",
         ["cuMemAlloc_v2(out, nbytes); cuMemcpy(out[0], lent_np, nbytes); "
          "cuMemcpy(lent_np, out[0], nbytes); cuMemFree_v2(out[0])"], None, (MIDDLING, LARGE)),
    # Attributes 5 to 8 are the reserved and the used bytes, and the peak of each.
    Case("pk_pool_get_stats", "pk_pool_get_stats(pool._handle, new_struct('pk_pool_stats'))",
         ["for a in 5, 6, 7, 8: cuMemPoolGetAttribute(driver_pool, a, out)"]),
    Case("pk_pool_reset_peaks", "pk_pool_reset_peaks(pool._handle)",
         ["for a in 6, 8: cuMemPoolSetAttribute(driver_pool, a, Cell())"]),
    Case("pk_default_pool", "pk_default_pool(DEVICE, device, out)",
         ["cuDeviceGetMemPool(out, device)"]),
    Case("pk_workspace_alloc, a cycle of two", "pk_workspace_enter(ws); "
         "pk_workspace_alloc(ws, DEVICE, nbytes, 0, out); "
         "pk_workspace_try_alloc(ws, DEVICE, nbytes, 0, out); pk_workspace_leave(ws)", [_TWICE]),
    Case("pk_workspace_create, destroy",
         "pk_workspace_create(arena, -1, out); pk_workspace_destroy(out[0])",
         [_ALLOCATE.format(0)]),
    Case("pk_workspace_clone, expand", "pk_workspace_clone(ws, out); "
         "pk_workspace_expand(out[0], 16 * nbytes, 0); pk_workspace_destroy(out[0])", [_TWICE]),

    Case("pk_stream_create, destroy", "pk_stream_create(-1, out); pk_stream_destroy(out[0])",
         ["cuStreamCreate(out, 1); cuStreamDestroy_v2(out[0])"]),
    Case("pk_stream_synchronize", "pk_stream_synchronize(s)", [_WAIT]),
    Case("pk_stream_wait", "pk_stream_wait(s, s2, -1)", [_FOLLOW.format("s2", "s")]),
    Case("pk_stream_device", "pk_stream_device(s, out)", ["cuStreamGetDevice(s, out)"]),
    Case("pk_get_device_info", "pk_get_device_info(-1, new_struct('pk_device_info'))",
         ["cuDeviceGetName(out, 64, device); cuDeviceGetPCIBusId(out, 32, device); "
          "cuMemGetInfo_v2(out, out2)"]),
    *(Case(ours.partition("(")[0], ours, [peer], None, ONCE) for *both, peer in (
          ("pk_synchronize(-1)", "_ThreadSynchronize()", "cuCtxSynchronize()"),
          ("pk_get_device(out)", "_GetDevice(out)", "cuCtxGetDevice(out)"),
          ("pk_set_device(device)", "_SetDevice(device)", "cuCtxSetCurrent(context)"),
          ("pk_device_count(out)", "_GetDeviceCount(out)", "cuDeviceGetCount(out)"),
      ) for ours in both),
]
# fmt: on
CASES = [replace(case, route="c") for case in _CASES]
