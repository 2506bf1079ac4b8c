"""Memory that is dropped, reused or read while work on it is still queued."""

import copy
import ctypes
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from machines import copy_behind_a_stall, is_live, ok

import pykernels as pk
from pykernels import ffi, lib

SIZES = [4096, 3 * 2**20]


def things_to_drop():
    """A list that has the only references to one of everything, and the blocks that go with it."""
    stream, pool = pk.Stream(), pk.Pool()
    buffers = [pk.zeros(8, "u1", space=space, stream=stream) for space in ("device", "pinned")]
    buffers += [pk.zeros(8, "u1"), pk.zeros(8, "u1", pool=pool), pk.zeros(8, "u1", shareable=True)]
    things = [stream, pool, *buffers, buffers[2].__dlpack__(), pk.Workspace(4096, 4096)]
    things.append(pk.copy_async(*buffers[:2], stream=stream))
    return things, [buffer.pointer for buffer in buffers]


def on_a_new_thread(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@pytest.mark.backend("sim")
def test_a_thread_on_another_device_can_drop_anything_and_stays_there():
    things, pointers = things_to_drop()

    def drop():
        device = ffi.new("int*")
        assert lib.pk_set_device(1) == 0
        things.clear()
        assert lib.pk_get_device(device) == 0
        return device[0]

    assert on_a_new_thread(drop) == 1
    assert not any(map(is_live, pointers))


@pytest.mark.gpu
@pytest.mark.parametrize("own_context", [False, True])
def test_a_thread_with_no_context_or_its_own_can_drop_anything_and_stays_so(own_context, machine):
    things, pointers = things_to_drop()

    def drop():
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert not own_context or driver.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
        things.clear()
        current = int(ok(machine.cuda.cuCtxGetCurrent()))
        assert not own_context or driver.cuCtxDestroy_v2(context) == 0
        return current == (context.value or 0)

    assert on_a_new_thread(drop)
    assert not any(map(is_live, pointers))


@pytest.mark.parametrize("nbytes", SIZES)
@pytest.mark.parametrize("host_space", ["pinned", "pageable"])
def test_a_slow_download_on_another_stream_has_the_first_contents(host_space, nbytes, machine):
    pool, home, other = pk.Pool(), pk.Stream(), pk.Stream()
    host = pk.zeros(nbytes, "u1", space=host_space)
    with pk.full(nbytes, 7, "u1", pool=pool, stream=home) as first:
        machine.delay(other.handle)
        transfer = pk.copy_async(host, first, stream=other)
    pk.full(nbytes, 9, "u1", pool=pool, stream=home)
    home.synchronize()
    transfer.wait()
    assert (host.to_numpy() == 7).all()


def test_a_block_freed_on_one_threads_default_stream_does_not_go_to_anothers(machine):
    pool, per_thread = pk.Pool(), ffi.cast("pk_stream", 2)

    def allocate():
        block = ffi.new("void**")
        assert lib.pk_set_device(0) == lib.pk_alloc(pool._handle, 4096, per_thread, block) == 0
        return block[0]

    def free_with_work_pending():
        block = allocate()
        machine.stall(2)
        assert lib.pk_free(block, per_thread) == 0
        return block

    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        earlier = second.submit(allocate).result()  # the driver makes its stream now
        pending = first.submit(free_with_work_pending).result()
        blocks = [thread.submit(allocate).result() for thread in (second, first)]
        machine.drain()
    assert blocks[0] != pending == blocks[1]
    assert not any(lib.pk_free(block, ffi.NULL) for block in (earlier, *blocks))


@pytest.mark.parametrize("view", [lambda buffer: buffer, np.asarray], ids=["buffer", "numpy"])
@pytest.mark.parametrize("part", [np.s_[1000:2000], np.s_[1000:3000:2]], ids=["dense", "strided"])
def test_a_slice_of_a_dropped_pinned_buffer_uploads_its_original_bytes(part, view, machine):
    pool, stream, result = pk.Pool("pinned"), pk.Stream(), pk.zeros(1000, "u1")
    source = view(pk.full(4096, 7, "u1", pool=pool))[part]
    machine.delay(stream.handle)
    pk.copy_async(result, source, stream=stream)
    del source
    for buffer in [pk.empty(4096, "u1", pool=pool) for _ in range(3)]:
        ctypes.memset(buffer.pointer, 9, buffer.nbytes)
    assert (result.to_numpy() == 7).all()


READS = {
    "to_numpy": pk.MemoryBuffer.to_numpy,
    "asarray": np.asarray,
    "a view": lambda buffer: np.asarray(buffer[-1:]),
    "bytes": lambda buffer: np.frombuffer(bytes(buffer), "u1"),
    "dlpack": np.from_dlpack,
    "pickle": lambda buffer: np.asarray(pickle.loads(pickle.dumps(buffer, protocol=5))),
    "copy": lambda buffer: np.asarray(copy.copy(buffer)),
    "upload": lambda buffer: pk.to_device(buffer).to_numpy(),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("host_space", ["pinned", "pageable"])
def test_a_read_right_after_an_asynchronous_download_waits_for_it(host_space, read, machine):
    source, stream = pk.full(4096, 7, "u1"), pk.Stream()
    host = pk.zeros(4096, "u1", space=host_space)
    machine.delay(stream.handle)
    pk.copy_async(host, source, stream=stream)
    assert (READS[read](host) == 7).all()


@pytest.mark.parametrize("count", [1000, 100_000])
@pytest.mark.parametrize("host_space", ["pinned", "pageable"])
def test_a_narrowing_download_is_asynchronous_too(host_space, count, machine):
    values = np.linspace(-1000, 1000, count, dtype="f4")
    source, stream = pk.to_device(values), pk.Stream()
    host = pk.empty(count, "f2", space=host_space)
    copy_behind_a_stall(machine, host, source, stream)
    assert np.array_equal(host, values.astype("f2"))
