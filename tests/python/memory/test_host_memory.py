"""How much host memory pinning and copying take. On a GPU the sizes are those of real jobs."""

import gc
import os

import numpy as np
import pytest
from machines import SIM_COPIES, SIM_KERNELS

import pykernels as pk
from benchmarks.copies.host_memory import peak_resident_bytes

MIB, GIB = 2**20, 2**30
STAGING = 48 * MIB


def scaled(on_gpu, elsewhere):
    return on_gpu if pk.backend() == "cuda" else elsewhere


# What the interpreter, the driver and new threads may take meanwhile.
NOISE = scaled(96 * MIB, 32 * MIB)


def resident_bytes():
    return peak_resident_bytes(lambda: None)


@pytest.fixture
def pinned_pool():
    gc.collect()
    pk.synchronize()  # so that the memory of earlier tests does not go meanwhile
    with pk.Pool("pinned") as pool:
        pk.zeros(32 * MIB, "u1", pool=pool).free()  # starts the workers
        pool.trim()
        yield pool
        pool.trim()


def test_pinning_takes_what_was_asked_for_and_no_power_of_two(pinned_pool):
    start, buffers = resident_bytes(), []
    for nbytes in (129 * MIB + MIB // 2, scaled(10 * GIB, 640 * MIB)):
        buffers.append(pk.empty(nbytes, "u1", pool=pinned_pool))
        asked = sum(buffer.nbytes for buffer in buffers)
        assert asked <= pinned_pool.stats().reserved <= 1.02 * asked
        assert resident_bytes() - start <= 1.02 * asked + NOISE


@pytest.mark.parametrize("nbytes", [700_000, MIB + 4096, 2 * MIB + 4096])
def test_many_pinned_blocks_of_an_awkward_size_share_registrations(nbytes, pinned_pool):
    buffers = [pk.empty(nbytes, "u1", pool=pinned_pool) for _ in range(512 * MIB // nbytes)]
    assert pinned_pool.stats().reserved <= 1.25 * len(buffers) * nbytes


def test_a_trim_returns_pinned_pieces_to_the_system(pinned_pool):
    start, piece = resident_bytes(), scaled(4 * GIB, 128 * MIB) // 64
    buffers = [pk.zeros(piece, "u1", pool=pinned_pool) for _ in range(64)]
    assert resident_bytes() - start >= 64 * piece - NOISE
    buffers.clear()
    pinned_pool.trim()
    assert pinned_pool.stats().reserved == 0
    assert resident_bytes() - start <= NOISE


def test_copying_a_large_array_makes_no_second_one():
    array = np.full((scaled(1000, 40), 10**6), 1.5, "f4")
    pool = pk.Pool()
    with pk.full(array.shape, 0, "f4", pool=pool) as buffer:  # without a GPU it is host memory too
        pk.synchronize()
        ways = {
            "dense": lambda: pk.copy(buffer, array),
            "strided": lambda: pk.copy(buffer, array[::-1]),
            "other byte order": lambda: pk.copy(buffer, array.view(">f4")),
            "batch": lambda: pk.copy_many(list(buffer), list(array)),
            "gather": lambda: pk.gather(buffer, array, range(len(array))),
            "download": lambda: buffer.to_numpy(out=array),
            "background": lambda: pk.copy_async(buffer, array).wait(),
        }
        for name, way in ways.items():
            start = resident_bytes()
            assert peak_resident_bytes(way) - start <= STAGING + NOISE, name
    pk.synchronize()
    start = resident_bytes()
    assert peak_resident_bytes(lambda: pk.to_device(array, pool=pool)) - start <= NOISE
    assert array[0, 0] == array[-1, -1] == 1.5


UPLOADS = {
    "to_device": pk.to_device,
    "copy_async": lambda array: pk.copy_async(pk.empty(array.shape, "u1"), array).wait(),
    "batch": lambda array: pk.to_device([array], stream=pk.Stream()),
    "prefetch": lambda array: list(pk.prefetch([array])),
}


@pytest.mark.backend("sim")
@pytest.mark.parametrize("upload", UPLOADS)
def test_memory_that_is_already_pinned_goes_up_in_one_transfer(upload, machine):
    """Staging would cut it into chunks."""
    nbytes = 9 * MIB
    ours = pk.empty(nbytes, "u1", space="pinned")
    foreign = pk.ffi.buffer(pk.ffi.cast("void*", machine.allocate_pinned(nbytes)), nbytes)
    for array in (ours, np.asarray(ours)[1:], np.frombuffer(foreign, "u1")[:-1]):
        copies, kernels = machine.count(SIM_COPIES), machine.count(SIM_KERNELS)
        UPLOADS[upload](array)
        assert (machine.count(SIM_COPIES), machine.count(SIM_KERNELS)) == (copies + 1, kernels)


def test_pinned_blocks_recycle_past_one_that_a_stalled_stream_holds(machine):
    nbytes, stalled, busy = 4096, pk.Stream(), pk.Stream()
    pool, witness = pk.Pool("pinned"), pk.zeros(nbytes, "u1")
    # Pinning may wait for the device, so there is room beforehand.
    [pk.empty(MIB // 2, "u1", pool=pool) for _ in range(16)].clear()
    with pk.full(nbytes, 7, "u1", pool=pool, stream=stalled) as pending:
        pointer, reserved = pending.pointer, pool.stats().reserved
        pk.synchronize()
        machine.stall(stalled.handle)
        machine.kernel_copy(witness.pointer, pointer, nbytes, stalled.handle)
    for cycle in range(10_000):
        with pk.empty(nbytes, "u1", pool=pool, stream=busy) as block:
            assert block.pointer != pointer
            machine.kernel_fill(block.pointer, 9, nbytes, busy.handle)
        if cycle % 250 == 0:  # or the host might run further ahead than the pool has blocks
            busy.synchronize()
    assert pool.stats().peak_reserved == reserved
    machine.drain()
    assert (witness.to_numpy() == 7).all()


def test_a_read_only_memory_map_uploads_cold_and_warm(tmp_path):
    data = np.arange(scaled(256 * MIB, 8 * MIB) // 4, dtype="u4")
    with open(tmp_path / "data", "w+b") as file:
        file.write(b"header..." + data.tobytes())
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        cold, cached = (np.memmap(file, "u4", "r", offset=9) for _ in range(2))
        for mapped in (cold, cold, cached):
            assert np.array_equal(pk.to_device(mapped).to_numpy(), data)
        assert np.array_equal(pk.to_device(cached[::-3]).to_numpy(), data[::-3])
