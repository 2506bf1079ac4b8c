"""copy_async: its order, what it keeps alive, and where its errors go."""

import ctypes
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from machines import copy_behind_a_stall, eventually, returns_only_after_drain, write_late
from places import SUPPORT

import pykernels as pk

COUNT = 4096
on_sim = pytest.mark.backend("sim")


def sevens():
    return np.full(COUNT, 7, "u1")


def stalled_stream(machine):
    stream = pk.Stream()
    machine.stall(stream.handle)
    return stream


def test_a_transfer_can_be_waited_for_again_and_again(space):
    buffer = pk.zeros(COUNT, "f4", space=space)
    transfer = pk.copy_async(buffer, sevens())
    assert isinstance(transfer, pk.Transfer)
    for stream in (None, pk.Stream(), 0, None):
        transfer.wait(stream)
        assert transfer.done()
    assert repr(transfer) == "<pykernels.Transfer, done>"
    assert (buffer.to_numpy() == 7).all()


@pytest.mark.parametrize(
    ("builtin", "source"), [(ValueError, np.ones(3)), (TypeError, 1j), (TypeError, None)]
)
def test_bad_arguments_raise_at_the_call(builtin, source):
    with pytest.raises(builtin) as caught:
        pk.copy_async(pk.empty(4, "f8"), source)
    assert isinstance(caught.value, pk.Error)


@pytest.mark.parametrize("host_space", ["pinned", "pageable"])
@pytest.mark.parametrize("upload", [True, False])
def test_it_returns_while_the_stream_is_busy(upload, host_space, machine):
    stream = pk.Stream()
    ends = [pk.full(COUNT, 7, "u1", space=space) for space in ("device", host_space)]
    dst, src = ends if upload else ends[::-1]
    copy_behind_a_stall(machine, dst, src, stream)
    assert (dst.to_numpy() == 7).all()


@pytest.mark.parametrize("dtypes", [("u8", "u8"), ("u8", "f8"), ("m8[s]", ">m8[s]")], ids=str)
@pytest.mark.parametrize("space", ["device", "pinned"])
def test_the_source_is_read_after_the_streams_earlier_work(space, dtypes, machine):
    stream, buffer = pk.Stream(), pk.zeros(COUNT, "u1", space=space)
    source = (np.asarray(buffer) if space == "pinned" else buffer).view(dtypes[0])
    result = np.zeros(source.shape, dtypes[1])
    pk.synchronize()
    write_late(machine, buffer.pointer, 7, COUNT, stream.handle)
    pk.copy_async(result, source, stream=stream).wait()
    assert (result == sevens().view(dtypes[0]).astype(dtypes[1])).all()


@on_sim
def test_a_stream_waits_for_a_pinned_copy_and_the_host_does_not(machine):
    source = pk.full(COUNT, 7, "u1", space="pinned")
    middle, result, consumer = pk.zeros(COUNT, "u1"), pk.zeros(COUNT, "u1"), pk.Stream()
    pk.synchronize()
    transfer = pk.copy_async(middle, source, stream=stalled_stream(machine))
    transfer.wait(consumer)
    machine.copy(result.pointer, middle.pointer, COUNT, consumer.handle)
    returns_only_after_drain(machine, consumer.synchronize)
    assert (result.to_numpy() == 7).all()


READS = {
    "to_numpy": lambda buffer: buffer.to_numpy(),
    "a comparison": lambda buffer: 7 in buffer,
    "a view's copy": lambda buffer: pk.to_device(buffer[::2]),
    "dlpack": lambda buffer: buffer.__dlpack__(),
    "dlpack without ordering": lambda buffer: buffer.__dlpack__(stream=-1),
    "dlpack's copy": lambda buffer: buffer.__dlpack__(copy=True),
    "struct": lambda buffer: buffer.struct,
    "the space's own": lambda buffer: (
        np.asarray(buffer) if buffer.device is None else buffer.__cuda_array_interface__
    ),
}


@on_sim
@pytest.mark.parametrize("read", READS)
def test_reading_a_buffer_waits_for_its_background_copy(read, space, machine):
    buffer = pk.zeros(COUNT, "u1", space=space)
    transfer = pk.copy_async(buffer, sevens(), stream=stalled_stream(machine))
    assert returns_only_after_drain(machine, lambda: (READS[read](buffer), transfer.done())[1])


@on_sim
@pytest.mark.parametrize("wrapped", [False, True])
def test_both_ends_live_until_the_copy_has_ended(wrapped, machine):
    result, stream = np.zeros(COUNT, "u1"), stalled_stream(machine)
    ends = [result[:], sevens()]
    alive = [weakref.ref(end) for end in ends]
    if wrapped:
        with pk.as_buffer(ends[0]) as dst, pk.as_buffer(ends[1]) as src:
            pk.copy_async(dst, src, stream=stream)
    else:
        pk.copy_async(*ends, stream=stream)
    del ends
    pk.Stream().synchronize()
    assert all(end() is not None for end in alive)
    machine.drain()
    stream.synchronize()
    assert all(end() is None for end in alive)
    assert (result == 7).all()


@on_sim
def test_our_own_source_may_be_freed_at_once(space, machine):
    pool, result = pk.Pool(space), np.zeros(COUNT, "u1")
    with pk.full(COUNT, 7, "u1", pool=pool) as source:
        transfer = pk.copy_async(result, source, stream=stalled_stream(machine))
    others = [pk.full(COUNT, 9, "u1", pool=pool) for _ in range(3)]
    machine.drain()
    transfer.wait()
    assert (result == 7).all()
    assert len(pool.blocks()) == len(others)


def test_a_finished_transfer_that_is_kept_keeps_no_array():
    source = sevens()
    alive, transfer = weakref.ref(source), pk.copy_async(pk.empty(COUNT, "u1"), source)
    del source
    assert eventually(transfer.done)
    assert alive() is None


@on_sim
def test_later_copies_let_go_of_an_ended_one_behind_many_that_run(machine):
    pinned, stream = np.asarray(pk.zeros(COUNT, "u1", space="pinned")), stalled_stream(machine)
    for _ in range(20):
        pk.copy_async(pk.empty(COUNT, "u1"), pinned, stream=stream)
    source = sevens()
    alive = weakref.ref(source)
    pk.copy_async(pk.empty(COUNT, "u1"), source, stream=pk.Stream())
    del source
    assert eventually(lambda: pk.copy(np.empty(1), 0) or alive() is None)


def test_a_dropped_transfer_is_no_leak():
    with pk.leak_check():
        pinned = np.asarray(pk.zeros(COUNT, "u1", space="pinned"))
        pk.copy_async(pinned, sevens(), stream=pk.Stream())
        pk.copy_async(pk.empty(COUNT, "u1"), pinned)
        del pinned


def test_many_threads_start_drop_and_share_transfers():
    def round_trips(value):
        stream, result = pk.Stream(), np.zeros(COUNT, "u1")
        for _ in range(20):
            buffer = pk.empty(COUNT, "u1", stream=stream)
            pk.copy_async(buffer, np.full(COUNT, value, "u1"), stream=stream)
            transfer = pk.copy_async(result, buffer, stream=stream)
        return transfer, result

    with ThreadPoolExecutor(4) as threads:
        for value, (transfer, result) in enumerate(threads.map(round_trips, range(4))):
            list(threads.map(pk.Transfer.wait, [transfer] * 4))
            assert (result == value).all()


def failed_upload(machine):
    transfer = pk.copy_async(pk.empty(COUNT, "u1"), sevens(), stream=stalled_stream(machine))
    with machine.failing():
        machine.drain()
        assert eventually(transfer.done)
    return transfer


@on_sim
def test_every_wait_raises_the_error_and_then_nothing_warns(machine):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        transfer = failed_upload(machine)
        pk.synchronize()
        for stream in (None, pk.Stream(), None):
            with pytest.raises(RuntimeError) as caught:
                transfer.wait(stream)
            assert caught.value.status == pk.lib.PK_ERROR_UNKNOWN
        del transfer, caught
        pk.synchronize()
    assert warned == []


@on_sim
def test_a_dropped_transfer_warns_of_its_error_once(machine):
    failed_upload(machine)
    with pytest.warns(RuntimeWarning, match="never waited for") as warned:
        pk.synchronize()
        pk.synchronize()
    assert len(warned) == 1


@on_sim
def test_a_kept_transfer_warns_of_its_error_at_exit(run_python):
    source = f"""
        import sys, warnings
        sys.path[:0] = {str(Path(__file__).parent)!r}, {str(SUPPORT)!r}
        from test_transfers import failed_upload
        from machines import Sim
        warnings.showwarning = lambda message, category, *_: print(category.__name__)
        transfer = failed_upload(Sim())
        print("end")
    """
    assert run_python(source).split() == ["end", "RuntimeWarning"]


def test_an_unwaited_transfer_finishes_at_exit_and_a_child_leaves_it_alone(run_python, tmp_path):
    source = f"""
        import os, sys, numpy as np, pykernels as pk
        result = np.memmap({str(tmp_path / "result")!r}, mode="w+", shape=2**23)
        pk.copy_async(result, pk.full(2**23, 7, "u1"))
        if os.fork() == 0:
            local = np.zeros(4)
            pk.copy_async(local, 1).wait()
            sys.exit(0 if local.all() else 1)
        pk.copy_async(result[::2], np.uint8(8))
        print(os.wait()[1])
        pk.copy_async(result[1::2], np.uint8(8))
    """
    assert run_python(source) == "0\n"
    assert (np.fromfile(tmp_path / "result", "u1") == 8).all()


def foreign_zeros(machine, space):
    if space == "pinned":
        array = (ctypes.c_uint8 * COUNT).from_address(machine.allocate_pinned(COUNT))
    else:
        data = machine.allocate(COUNT), False
        interface = {"version": 3, "shape": (COUNT,), "typestr": "|u1", "data": data}
        array = SimpleNamespace(__cuda_array_interface__=interface)
    pk.copy(array, np.zeros(COUNT, "u1"))
    return array


@pytest.mark.parametrize("copy", [pk.copy, pk.copy_async])
@pytest.mark.parametrize("space", ["device", "pinned"])
def test_reading_foreign_memory_follows_our_queued_copy(space, copy, machine):
    array, source, stream = foreign_zeros(machine, space), pk.to_device(sevens()), pk.Stream()
    machine.delay(stream.handle)
    copy(array, source, stream=stream)
    assert (pk.as_buffer(array).to_numpy() == 7).all()


def test_exporting_foreign_memory_follows_our_queued_copy(machine):
    buffer = pk.as_buffer(foreign_zeros(machine, "pinned"))
    source, stream = pk.to_device(sevens()), pk.Stream()
    machine.delay(stream.handle)
    pk.copy_async(buffer, source, stream=stream)
    assert (np.asarray(buffer) == 7).all()


@pytest.mark.parametrize("space", ["device", "pinned"])
def test_writing_foreign_memory_follows_our_queued_read(space, machine):
    array, result, stream = foreign_zeros(machine, space), pk.to_device(sevens()), pk.Stream()
    machine.delay(stream.handle)
    transfer = pk.copy_async(result, array, stream=stream)
    pk.copy(array, sevens())
    transfer.wait()
    assert not result.to_numpy().any()


@on_sim
def test_a_queued_copy_holds_up_no_other_part_of_foreign_memory(machine):
    buffer = pk.as_buffer(foreign_zeros(machine, "pinned"))
    source = pk.full(16, 7, "u1")
    transfer = pk.copy_async(buffer[:16], source, stream=stalled_stream(machine))
    assert not buffer[16:].to_numpy().any()
    assert not transfer.done()


def test_memory_that_a_copy_has_just_let_go_is_not_lacking():
    pool, source = pk.Pool(limit="8 MiB"), np.ones(2**18, "u1")
    for count in np.random.default_rng(1).integers(1, source.size, 1000):
        with pk.empty(6 << 20, "u1", pool=pool) as buffer:
            pk.copy_async(buffer[:count], source[:count])
    pk.synchronize()
    assert (pool.stats().allocations, pool.stats().used) == (1000, 0)


@pytest.mark.parametrize("attempt", range(4))
def test_exit_is_clean_while_daemon_threads_copy(attempt, run_python):
    source = """
        import threading, time, numpy as np, pykernels as pk
        arrays = [np.ones(2**16, "u1") for _ in range(50)]
        pk.to_device(arrays)

        def work():
            while True:
                pk.to_device(arrays)

        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
        print("end")
    """
    assert run_python(source) == "end\n"
