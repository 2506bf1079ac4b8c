"""Our reads and writes follow work that we did not queue: a consumer's, or a bare handle's."""

import copy
import ctypes
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from entries import READS, WRITES
from machines import returns_only_after_drain, write_late

import pykernels as pk

COUNT = 4096
MODEL = np.zeros(COUNT, "u1")
on_sim = pytest.mark.backend("sim")


@pytest.fixture(autouse=True)
def kernels_are_loaded():
    """The driver loads them once the device is idle, which would hide a missing wait."""
    pk.warm_up()


def saved(buffer, path):
    pk.save(path / "a.npy", buffer)
    return np.load(path / "a.npy")


def through_a_second_export(buffer, _):
    stream, landing = pk.Stream(), np.asarray(pk.zeros(COUNT, "u1", space="pinned"))
    buffer.__dlpack__(stream=stream)
    ends = (pk.ffi.cast("void*", at) for at in (landing.ctypes.data, buffer.pointer))
    assert pk.lib.pk_memcpy(*ends, COUNT, pk.ffi.cast("pk_stream", stream.handle)) == 0
    return landing


OUR_READS = {name: lambda buffer, _, read=read: read(buffer, MODEL) for name, read in READS.items()}
for name in ("fill", "in a list", "full"):  # these take values on the host
    del OUR_READS[name]
OUR_READS |= {
    "to_numpy": lambda buffer, _: buffer.to_numpy(),
    "a view": lambda buffer, _: buffer[::-3].to_numpy(stream=pk.Stream()),
    "item": lambda buffer, _: buffer[5].item(),
    "int": lambda buffer, _: int(buffer[5]),
    "str": lambda buffer, _: int(str(buffer)[1]),
    "astype": lambda buffer, _: buffer.astype("f4").to_numpy(),
    "deepcopy": lambda buffer, _: copy.deepcopy(buffer).to_numpy(),
    "pickle": lambda buffer, _: pickle.loads(pickle.dumps(buffer)).to_numpy(),
    "save": saved,
    "a second export": through_a_second_export,
}

# Each gives what keeps the export alive.
EXPORTS = {
    "a named stream": lambda buffer, stream: buffer.__dlpack__(stream=stream),
    "the default stream": lambda buffer, _: buffer.__dlpack__(),
    "no ordering": lambda buffer, _: buffer.__dlpack__(stream=-1),
    "a view": lambda buffer, stream: buffer[1:].__dlpack__(stream=stream),
    "the interface": lambda buffer, _: (view := buffer[:], view.__cuda_array_interface__),
}


def settled_zeros(**options):
    buffer = pk.zeros(COUNT, "u1", **options)
    pk.synchronize()
    return buffer


@pytest.mark.parametrize("read", OUR_READS)
def test_every_read_follows_a_consumer(read, machine, tmp_path):
    buffer, stream = settled_zeros(), machine.stream()
    _export = buffer.__dlpack__(stream=stream)
    write_late(machine, buffer.pointer, 7, COUNT, stream)
    assert np.all(OUR_READS[read](buffer, tmp_path) == 7)


@pytest.mark.parametrize("write", [*WRITES, "load"])
def test_every_write_follows_a_consumer(write, machine, tmp_path):
    buffer, stream = settled_zeros(), machine.stream()
    np.save(tmp_path / "a.npy", MODEL + 9)
    _export = buffer.__dlpack__(stream=stream)
    write_late(machine, buffer.pointer, 7, COUNT, stream)
    if write == "load":
        pk.load(tmp_path / "a.npy", out=buffer)
    else:
        WRITES[write](buffer, MODEL + 9)
    machine.drain()
    assert (buffer.to_numpy() == 9).all()


@pytest.mark.parametrize("dropped", [False, True])
@pytest.mark.parametrize("export", EXPORTS)
def test_a_consumer_is_followed_however_it_got_the_memory(export, dropped, machine):
    buffer, stream = settled_zeros(), machine.stream()
    held = [EXPORTS[export](buffer, stream)]
    for value in (6, 7):
        write_late(machine, buffer.pointer, value, COUNT, stream)
        if dropped and value == 7:
            held.clear()
        assert (buffer.to_numpy() == value).all()


def test_a_dropped_consumers_work_is_followed_on_each_later_stream(machine):
    buffer, other, stream = settled_zeros(), settled_zeros(), machine.stream()
    export = buffer.__dlpack__(stream=stream)
    write_late(machine, buffer.pointer, 7, COUNT, stream)
    del export
    buffer.__dlpack__(stream=pk.Stream())  # takes the fence, and leaves no work of its own
    pk.copy(other, buffer, stream=pk.Stream())
    assert (other.to_numpy() == 7).all()


def test_foreign_memory_that_we_pass_on_follows_its_consumer(machine):
    pointer, stream = machine.allocate(COUNT), machine.stream()
    interface = {"version": 3, "data": (pointer, False), "shape": (COUNT,), "typestr": "|u1"}
    buffer = pk.as_buffer(SimpleNamespace(__cuda_array_interface__=interface))
    _export = buffer.__dlpack__(stream=stream)
    write_late(machine, pointer, 7, COUNT, stream)
    assert (buffer.to_numpy() == 7).all()


@pytest.mark.parametrize("space", ["device", "pinned"])
@pytest.mark.parametrize("per_thread", [False, True])
def test_a_buffer_follows_the_bare_handle_that_it_was_made_on(space, per_thread, machine):
    stream = 2 if per_thread else machine.stream()
    buffer = settled_zeros(space=space, stream=stream)
    for value in (6, 7):
        machine.delay(stream)
        machine.kernel_fill(buffer.pointer, value, COUNT, stream)
        seen = np.array(buffer) if space == "pinned" else buffer.to_numpy(stream=pk.Stream())
        assert (seen == value).all()


@on_sim
@pytest.mark.parametrize("exported", [False, True])
def test_a_destroyed_stream_is_followed_without_being_touched(exported, machine):
    reader, stream = pk.Stream(), machine.controls.pk_sim_stream_create(0, False)
    buffer = settled_zeros(stream=None if exported else stream)
    _export = exported and buffer.__dlpack__(stream=stream)
    write_late(machine, buffer.pointer, 7, COUNT, stream)
    assert machine.controls.pk_sim_stream_destroy(stream) == 0
    assert (buffer.to_numpy(stream=reader) == 7).all()


@pytest.mark.parametrize("case", ["never exported", "ours", "dropped", "own handle", "host"])
def test_an_unrelated_stream_is_not_waited_for_without_cause(case, machine):
    unrelated, ours = pk.Stream(), pk.Stream()
    stream = machine.stream() if case == "own handle" else ours
    buffer = settled_zeros(space="pinned" if case == "host" else "device", stream=stream)
    ends = [settled_zeros(stream=unrelated) for _ in range(2)]
    if case in ("ours", "host"):
        _export = buffer.__dlpack__(stream=ours)
    elif case == "dropped":
        buffer.__dlpack__()
    buffer.to_numpy(stream=stream)
    machine.stall(unrelated.handle)
    stalled = pk.copy_async(*ends, stream=unrelated)
    buffer.to_numpy(stream=stream)
    assert not stalled.done()


def test_a_consumer_on_a_stream_of_ours_is_followed_there(machine):
    buffer, stream = settled_zeros(), pk.Stream()
    _export = buffer.__dlpack__(stream=stream.handle)
    write_late(machine, buffer.pointer, 7, COUNT, stream.handle)
    stream.close()
    assert (buffer.to_numpy() == 7).all()


@on_sim
def test_a_batch_takes_one_fence_for_all_its_exported_ends(machine):
    def calls(exported):
        rows = [pk.zeros(8, "u1") for _ in range(50)]
        _exports = [row.__dlpack__() for row in rows[:exported]]
        before = machine.count(0)
        pk.copy_many(rows, [np.ones(8, "u1")] * 50)
        return machine.count(0) - before

    calls(0)
    assert calls(0) < calls(50) < calls(1) + 10


def test_an_exported_buffer_is_captured_like_any_other(machine):
    stream, consumer = pk.Stream(), machine.stream()
    source, result = settled_zeros(stream=consumer), settled_zeros()
    _exports = source.__dlpack__(stream=consumer), result.__dlpack__()
    pk.synchronize()
    with machine.capture(stream.handle):
        result.__dlpack__(stream=stream)
        pk.copy(result, source, stream=stream)
    source.fill(7)
    machine.drain()
    machine.replay(stream.handle)
    assert (result.to_numpy() == 7).all()
    machine.destroy_graph(stream.handle)


def test_a_fence_that_would_spoil_the_capture_of_a_buffers_stream_is_refused(machine):
    stream = pk.Stream()
    buffer = settled_zeros(stream=stream)
    _export = buffer.__dlpack__(stream=-1)
    with machine.capture(stream.handle):
        buffer.fill(7, stream=stream)
        with pytest.raises(RuntimeError, match="captures a graph"):
            buffer.to_numpy()
    machine.destroy_graph(stream.handle)


@pytest.mark.parametrize("address", ["pointer", "struct"])
def test_a_host_address_is_given_only_after_an_asynchronous_copy(address, machine):
    source, stream = pk.full(COUNT, 7, "u1"), pk.Stream()
    pinned = settled_zeros(space="pinned")
    machine.delay(stream.handle)
    pk.copy_async(pinned, source, stream=stream)
    pointer = pinned.pointer if address == "pointer" else pinned.struct.pointer
    assert ctypes.string_at(pointer, COUNT) == b"\7" * COUNT


def test_a_device_address_is_given_only_after_a_background_copy(machine):
    buffer, result, stream = settled_zeros(), settled_zeros(), pk.Stream()
    machine.stall(stream.handle)
    pk.copy_async(buffer, MODEL + 7, stream=stream)
    assert "shape" in repr(buffer)  # which never waits
    pointer = returns_only_after_drain(machine, lambda: buffer.pointer)
    machine.copy(result.pointer, pointer, COUNT, 0)
    assert (result.to_numpy() == 7).all()


def test_a_device_address_does_not_wait_for_a_copy_that_is_in_a_stream(machine):
    buffer, pinned, stream = settled_zeros(), settled_zeros(space="pinned"), pk.Stream()
    machine.stall(stream.handle)
    transfer = pk.copy_async(buffer, pinned, stream=stream)
    assert buffer.pointer
    assert not transfer.done()


@on_sim
@pytest.mark.parametrize("nth", [1, 2, 3, 4])
@pytest.mark.parametrize("for_good", [False, True])
@pytest.mark.parametrize("ours", [False, True])
def test_a_block_returns_though_the_driver_fails_as_it_is_dropped(nth, for_good, ours, machine):
    pool, handle = pk.Pool(), machine.stream()
    stream = pk.Stream() if ours else SimpleNamespace(cuda_stream=handle)
    buffer = pk.empty(COUNT, "u1", pool=pool, stream=stream)
    buffer.record_stream(handle)
    write_late(machine, buffer.pointer, 7, COUNT, handle)
    machine.controls.pk_sim_fail_call(nth, pk.lib.PK_ERROR_UNKNOWN, for_good)
    del buffer
    machine.controls.pk_sim_fail_call(0, 0, False)
    assert pool.blocks() == []
    with pk.zeros(COUNT, "u1", pool=pool) as new:
        machine.drain()
        assert not new.to_numpy().any()
    pool.trim()
    assert pool.memory_info() == (0, 0)
