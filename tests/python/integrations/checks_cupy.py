"""What test_integrations_cupy.py runs on a GPU."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cupy
import cupyx
import numpy as np
import pytest
from machines import Gpu, is_live

import pykernels as pk

MIB = 1 << 20
refusals = []


def start():
    def try_to_install():
        try:
            pk.integrations.install("cupy")
        except pk.Error as error:
            refusals.append(str(error))

    early = cupy.empty(1)
    try_to_install()
    del early
    with cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc):
        try_to_install()
    pk.integrations.install("cupy")
    pk.integrations.install("cupy")


@contextmanager
def stalled(stream):
    machine = Gpu()
    pk.default_pool().trim()
    # Growth may wait for the device, so there is room for the check beforehand.
    cupy.empty(64 * MIB, "u1")
    pk.synchronize()
    machine.stall(stream.ptr)
    try:
        yield
    finally:
        machine.close()


def address_of_a_new_array():
    return cupy.empty(2 * MIB, "u1").data.ptr


def check_installing_too_late_or_in_a_scope_is_refused():
    late, scoped = refusals
    assert "too late" in late
    assert "using_allocator" in scoped


def check_arrays_come_from_the_default_pool_and_no_workspace():
    with pk.Workspace(device_bytes=MIB):
        array = cupy.asarray(np.arange(1000))
    assert array.data.ptr in [block.pointer for block in pk.default_pool().blocks()]
    assert (array + array).get().tolist() == list(range(0, 2000, 2))
    assert cupy.get_default_memory_pool().total_bytes() == 0
    pointer = array.data.ptr
    del array
    assert not is_live(pointer)


def check_pinned_memory_is_ours():
    host = cupyx.empty_pinned(1000, "u1")
    assert host.ctypes.data in [block.pointer for block in pk.default_pool("pinned").blocks()]
    host[:] = 5
    assert (cupy.asarray(host).get() == 5).all()


def check_zero_bytes_work():
    assert cupy.empty((0, 3)).get().shape == (0, 3)
    assert cupy.cuda.alloc(0).ptr == cupy.cuda.alloc_pinned_memory(0).ptr == 0


def check_out_of_memory_is_cupys_own_error():
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(1 << 40, "u1")
    assert address_of_a_new_array()


def check_an_upload_goes_on_without_pinned_memory():
    pool = pk.default_pool("pinned")
    pool.limit = 2 * MIB
    try:
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="MemoryAllocation"):
            cupy.cuda.alloc_pinned_memory(8 * MIB)
        array = cupy.asarray(np.full(8 * MIB, 3, "u1"))
    finally:
        pool.limit = None
    assert (array.get() == 3).all()


def check_a_block_is_reused_only_on_its_own_stream():
    other = cupy.cuda.Stream(non_blocking=True)
    for stream in cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.ptds:
        with stalled(stream):
            with stream:
                first = address_of_a_new_array()
                assert address_of_a_new_array() == first, stream
            with other:
                assert address_of_a_new_array() != first, stream


def check_a_block_serves_another_stream_only_after_its_undeclared_readers():
    home, reader, third = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))
    with stalled(reader):
        with home:
            first = address_of_a_new_array()
        home.synchronize()
        with third:
            assert first not in [address_of_a_new_array() for _ in range(3)]


def check_allocations_on_other_streams_leave_a_capture_intact():
    capturing, other = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    source, dropped = cupy.asarray(np.arange(1000)), cupy.empty(128 * MIB, "u1")
    source + source  # compiles the kernel
    cupy.cuda.Device().synchronize()
    with capturing:
        capturing.begin_capture()
        del dropped  # only a fence over the whole context gives this one to another stream
        with other:
            cupy.empty(512 * MIB, "u1")
        result = source + source
        capturing.end_capture().launch()
        assert result.get().tolist() == list(range(0, 2000, 2))


def check_an_array_outlives_its_stream_and_dies_on_another_thread():
    ours = pk.Stream()
    streams = [cupy.cuda.Stream(), cupy.cuda.Stream.ptds, cupy.cuda.Stream.from_external(ours)]
    arrays = []
    while streams:
        with streams.pop():
            arrays.append(cupy.asarray(np.ones(1000)))
    ours.close()
    pointers = [array.data.ptr for array in arrays]
    with ThreadPoolExecutor(1) as thread:
        thread.submit(arrays.clear).result()
    assert not any(map(is_live, pointers))
    pk.default_pool().trim()


def check_a_graph_keeps_its_temporaries():
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        source = cupy.asarray(np.arange(1000))
        source + source  # compiles the kernel
        stream.begin_capture()
        result = (source + source) + source
        graph = stream.end_capture()
        bystander = cupy.asarray(np.full(1000, 7))
        graph.launch()
        assert result.get().tolist() == list(range(0, 3000, 3))
        assert (bystander.get() == 7).all()


def check_arrays_may_live_until_exit():
    with cupy.cuda.Stream():
        sys.kept = [cupy.empty(5), cupyx.empty_pinned(5)]
    with cupy.cuda.Stream.ptds:
        sys.kept.append(cupy.empty(5))
    assert is_live(sys.kept[0].data.ptr)
