"""Workspaces from Python. The C++ tests hold the details of placement and stream order."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from machines import SIM_BLOCKED_THREADS, eventually, returns_only_after_drain, write_late
from places import SUPPORT

import pykernels as pk

VALUES = np.arange(1000, dtype="f4")


def pool_calls():
    return sum(pk.default_pool(space).stats().allocations for space in ("device", "pinned"))


def test_a_steady_loop_neither_spills_nor_calls_a_pool():
    workspace, stream, calls = pk.Workspace(), pk.Stream(), []
    for cycle in range(6):
        with workspace as ws:
            calls.append(pool_calls())
            pinned = ws.empty(VALUES.shape, "f4", space="pinned")
            np.asarray(pinned)[:] = VALUES + cycle
            device = pk.zeros(VALUES.shape, "f8", stream=stream)
            pk.copy_async(device, pinned, stream=stream)
            other = pk.to_device({"a": VALUES})["a"]
            pk.copy_async(other, VALUES * 2).wait()
            assert (device.to_numpy() == VALUES + cycle).all()
            assert (other.to_numpy() == VALUES * 2).all()
        stats = workspace.stats()
        assert (stats.device_spilled > 0, stats.pinned_spilled > 0) == (cycle == 0,) * 2
    assert pool_calls() == calls[1]


@pytest.mark.parametrize("capacity", [0, "1 MiB"])
@pytest.mark.parametrize("shape", [0, 8])
def test_a_buffer_and_its_views_raise_after_their_scope(capacity, shape):
    with pk.Workspace(capacity, capacity):
        buffers = [pk.empty(shape, "f4"), pk.empty(shape, "f4", space="pinned")[::2]]
    for buffer in buffers:
        with pytest.raises(ValueError, match="workspace"):
            buffer.to_numpy()
        buffer.free()


def test_scopes_nest():
    first, second = pk.Workspace("1 MiB"), pk.Workspace("1 MiB")
    with first:
        outer = pk.to_device(VALUES)
        with second:
            assert pk.Workspace.current() is second
            with first:
                inner = pk.full(1000, 7, "f4")
            of_second = pk.empty(1, "f4")
        assert first.stats().device_offset == 4096
        assert (outer.to_numpy() == VALUES).all()
        for buffer in inner, of_second:
            with pytest.raises(ValueError, match="workspace"):
                _ = buffer.pointer
    assert pk.Workspace.current() is None


def test_what_must_outlast_a_scope_comes_from_a_pool():
    source = pk.to_device(VALUES)
    batches = pk.prefetch([VALUES] * 3)
    with pk.Workspace("1 MiB", "1 MiB") as ws:
        kept = [next(batches), pk.to_device(VALUES, pool=pk.default_pool())]
        kept.append(pk.full(1000, VALUES, space="pageable"))
        with pk.Workspace.detached():
            assert pk.Workspace.current() is None
            kept.append(pk.to_device(VALUES))
        with ThreadPoolExecutor(1) as thread:
            kept.append(thread.submit(pk.to_device, VALUES).result())
        array = source.to_numpy(pinned=True)
        pk.copy(source[1:], source[:-1])
        assert (ws.stats().device_offset, ws.stats().pinned_offset) == (0, 0)
    assert all((buffer.to_numpy() == VALUES).all() for buffer in [*kept, *batches])
    assert (array == VALUES).all()


def test_a_workspace_that_c_entered_serves_no_python_buffer():
    handle = pk.ffi.new("pk_workspace**")
    assert pk.lib.pk_workspace_create(pk.ffi.NULL, -1, handle) == 0
    assert pk.lib.pk_workspace_enter(handle[0]) == 0
    buffer = pk.to_device(VALUES)
    assert pk.lib.pk_workspace_leave(handle[0]) == pk.lib.pk_workspace_destroy(handle[0]) == 0
    assert (buffer.to_numpy() == VALUES).all()


def test_another_thread_can_attach_but_not_enter():
    def work():
        with pytest.raises(ValueError, match="Another thread"), ws:
            pass
        with ws.attached():
            return pk.empty(1, "u1"), ws.empty(1, "u1")

    with pk.Workspace("1 MiB") as ws, ThreadPoolExecutor(1) as thread:
        buffers = thread.submit(work).result()
        assert buffers[1].pointer - buffers[0].pointer == 256
    with pytest.raises(ValueError, match="workspace"):
        buffers[0].fill(1)


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
def test_an_export_keeps_its_bytes_through_later_cycles(export):
    workspace = pk.Workspace(pinned_bytes="1 MiB")
    with workspace:
        array = export(pk.full(1000, VALUES, space="pinned"))
    with workspace:
        pk.zeros(1 << 20, "u1", space="pinned")
    workspace.close()
    assert (array == VALUES).all()


def test_the_next_cycle_follows_a_stalled_stream(machine):
    workspace, slow, other = pk.Workspace("1 MiB"), pk.Stream(), pk.Stream()
    result = pk.zeros(VALUES.shape, "f4")
    pk.synchronize()
    with workspace:
        first = pk.to_device(VALUES, stream=slow)
        address = first.pointer
        machine.delay(slow.handle)
        machine.copy(result.pointer, address, VALUES.nbytes, slow.handle)
    with workspace:
        assert pk.zeros(VALUES.shape, "f4", stream=other).pointer == address
    other.synchronize()
    slow.synchronize()
    assert (result.to_numpy() == VALUES).all()


class ForeignStream:
    def __init__(self, machine):
        self.handle = machine.stream()

    def __cuda_stream__(self):
        return 0, self.handle


@pytest.mark.parametrize("space", ["device", "pinned"])
def test_the_next_cycle_follows_the_last_free_on_a_foreign_stream(machine, space):
    workspace, slow, other = pk.Workspace("1 MiB", "1 MiB"), ForeignStream(machine), pk.Stream()
    with workspace:
        pk.empty(256, "u1", space=space, stream=slow).record_stream(pk.Stream())
        written = pk.empty(256, "u1", space=space, stream=slow)
        write_late(machine, written.pointer, 7, 256, slow.handle)
    with workspace:
        later = pk.full(512, 9, "u1", space=space, stream=other)
        other.synchronize()
        machine.drain()
        assert (later.to_numpy() == 9).all()


def test_a_stream_can_be_recorded_on_the_part_that_is_not_lent(machine):
    memory, stream = pk.zeros(8192, "u1"), pk.Stream()
    pk.synchronize()
    rest = memory[4096:]
    with pk.Workspace(device_memory=memory[:4096]) as ws:
        first = ws.empty(64, "u1")
        rest.record_stream(stream)
        assert first.pointer == memory.pointer
    write_late(machine, rest.pointer, 7, rest.nbytes, stream.handle)
    assert (rest.to_numpy() == 7).all()


def test_the_part_that_is_not_lent_can_be_exported_and_locked():
    memory = pk.full(8192, 7, "u1", space="pinned")
    workspace, rest = pk.Workspace(pinned_memory=memory[:4096]), memory[4096:]
    with workspace:
        first = pk.zeros(64, "u1", space="pinned")
        array = np.asarray(rest)
        rest.lock()
        assert first.pointer == memory.pointer
    rest.unlock()
    assert (array == 7).all()


@pytest.mark.backend("sim")
def test_closing_waits_for_work_on_a_block_that_is_still_exported(machine):
    stream = ForeignStream(machine)
    workspace = pk.Workspace(device_memory=pk.empty(4096, "u1"))
    with pytest.raises(ValueError, match="still exported"), workspace:
        buffer = pk.empty(256, "u1", stream=stream)
        pointer, _ = buffer.__cuda_array_interface__["data"]
        machine.stall(stream.handle)
        machine.fill(pointer, 7, 256, stream.handle)
    returns_only_after_drain(machine, workspace.close)


@pytest.mark.backend("sim")
def test_a_fork_does_not_wait_for_a_workspace_that_is_closing(run_python):
    source = f"""
        import os, sys, threading
        sys.path.insert(0, {str(SUPPORT)!r})
        import pykernels as pk
        from machines import SIM_BLOCKED_THREADS, Sim, eventually

        machine, stream = Sim(), pk.Stream()
        with pk.Workspace(device_memory=pk.empty(4096, "u1")) as ws:
            pk.empty(8, "u1", stream=stream)
            machine.stall(stream.handle)
        threading.Thread(target=ws.close).start()
        assert eventually(lambda: machine.count(SIM_BLOCKED_THREADS) == 1)
        if os.fork() == 0:
            os._exit(0)
        machine.drain()
        print(os.wait()[1])
    """
    assert run_python(source) == "0\n"


def test_capacity_comes_back_after_a_shortage(run_python):
    source = """
        import numpy as np, pykernels as pk

        pk.default_pool("pinned").limit = "12 MiB"
        workspace = pk.Workspace(pinned_bytes="8 MiB")
        with workspace:
            array = np.asarray(pk.empty(64, "u1", space="pinned"))
        for _ in range(2):
            with workspace:
                print(workspace.stats().pinned_capacity >> 20)
        del array
        with workspace:
            print(workspace.stats().pinned_capacity >> 20)
    """
    assert run_python(source).split() == ["0", "0", "8"]


@pytest.mark.backend("sim")
def test_a_scope_can_end_under_another_threads_copy(machine):
    workspace, stream, out = pk.Workspace("1 MiB"), pk.Stream(), np.zeros_like(VALUES)
    with workspace:
        buffer = pk.to_device(VALUES, stream=stream)
        machine.stall(stream.handle)
        reader = threading.Thread(target=pk.copy, args=(out, buffer))
        reader.start()
        assert eventually(lambda: machine.count(SIM_BLOCKED_THREADS) == 1)
    with workspace:
        later = pk.zeros(VALUES.shape, "f4", stream=(other := pk.Stream()))
        other.synchronize()
        machine.drain()
        reader.join()
        assert not later.to_numpy().any()
    assert (out == VALUES).all()


def test_a_scope_can_end_while_a_buffer_is_dying():
    workspace = pk.Workspace("1 MiB")
    workspace.__enter__()
    ended = weakref.finalize(pk.empty(8, "u1"), workspace.__exit__, None, None, None)
    assert not ended.alive
    assert (pk.Workspace.current(), workspace.stats().device_offset) == (None, 0)


def test_the_callers_memory_is_used_and_kept_alive():
    memory = pk.empty(4096, "u1")
    address, workspace = memory.pointer, pk.Workspace(device_memory=memory)
    memory.free()
    with workspace:
        buffer = pk.to_device(VALUES)
        assert buffer.pointer == address
        assert (buffer.to_numpy() == VALUES).all()
    with pytest.raises(ValueError, match="cannot grow"):
        workspace.expand("1 MiB")
    assert workspace.clone().stats().device_capacity == 4096
    workspace.close()
    assert address not in [block.pointer for block in pk.default_pool().blocks()]


def test_an_export_of_the_callers_memory_is_an_error():
    workspace = pk.Workspace(pinned_memory=pk.empty(8192, "u1", space="pinned"))
    with pytest.raises(ValueError, match="still exported"), workspace:
        array = np.asarray(pk.full(1000, VALUES, space="pinned"))
    with pytest.raises(ValueError, match="still exported"), workspace:
        pass
    assert (array == VALUES).all()
    del array
    with workspace:
        assert workspace.stats().pinned_offset == 0


@pytest.mark.backend("cpu")
def test_an_export_keeps_foreign_memory_alive():
    memory = np.zeros(8192, "u1")
    alive = weakref.ref(memory)
    with pytest.raises(ValueError, match="still exported"), pk.Workspace(pinned_memory=memory):
        array = np.from_dlpack(pk.full(1000, VALUES, space="pinned"))
    del memory
    gc.collect()
    assert alive() is not None
    del array
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("key", ["decoder", -5, 2**64 - 7])
def test_a_key_carries_the_size_to_the_next_workspace(key):
    assert pk.footprints.get(key) == 0
    with pk.Workspace(key=key) as ws:
        ws.empty(1000, "f4"), ws.empty(1, "u1", space="pinned")
    assert (pk.footprints.get(key), pk.footprints.get(key, "pinned")) == (4096, 64)
    pk.footprints.set_if_greater(key, 1)
    assert pk.Workspace(key=key).stats().device_capacity == 4096
    pk.footprints.set(key, "1 KiB")
    assert pk.Workspace(key=key).stats().device_capacity == 1024


def test_dropping_a_workspace_gives_everything_back():
    with pk.leak_check(), pk.Workspace(1024, 1024):
        pk.empty(1 << 16, "u1"), pk.empty(16, "u1", space="pinned")


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda: pk.Workspace(-1)),
        (TypeError, lambda: pk.Workspace(1.5)),
        (MemoryError, lambda: pk.Workspace(2**60)),
        (TypeError, lambda: pk.Workspace(key=b"x")),
        (ValueError, lambda: pk.footprints.get(2**64)),
        (ValueError, lambda: pk.footprints.get(1, "pageable")),
        (ValueError, lambda: pk.Workspace().empty(1, "u1")),
        (ValueError, lambda: pk.Workspace(device_memory=pk.empty(4096, "u1")[::2])),
        (ValueError, lambda: pk.Workspace(device_memory=pk.empty(4096, "u1", space="pinned"))),
        (ValueError, lambda: pk.Workspace(1, device_memory=pk.empty(4096, "u1"))),
    ],
)
def test_bad_arguments_are_refused(error, call):
    with pytest.raises(error) as raised:
        call()
    assert isinstance(raised.value, pk.Error)


def test_a_workspace_closes_only_outside_its_scopes():
    with pk.Workspace() as ws, pytest.raises(ValueError, match="inside"):
        ws.close()
    ws.close()
    ws.close()
    with pytest.raises(ValueError, match="closed"), ws:
        pass
    assert "closed" in repr(ws)
