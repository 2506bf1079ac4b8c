"""Buffers that a spawned process maps."""

import os
import pickle
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from machines import write_late

import pykernels as pk

VALUES = np.arange(24, dtype="f4").reshape(4, 6)
SPACES = "device", "pinned", "pageable"


@pytest.fixture
def spawn():
    """Start a program that has `send` and `receive`, and return ours, and the process."""
    processes = []

    def start(source):
        prologue = textwrap.dedent("""
            import pickle, sys, numpy as np, pykernels as pk
            def send(item): pickle.dump(item, sys.stdout.buffer); sys.stdout.flush()
            def receive(): return pickle.load(sys.stdin.buffer)
        """)
        command = sys.executable, "-c", prologue + textwrap.dedent(source)
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        processes.append(child)

        def send(item):
            pickle.dump(item, child.stdin)
            child.stdin.flush()

        return send, lambda: pickle.load(child.stdout), child

    yield start
    for child in processes:
        child.kill()
        child.communicate()


def test_each_buffer_shows_its_own_bytes_to_a_process_that_writes_them(spawn):
    send, receive, child = spawn("""
        buffers = [handle.open() for handle in receive()]
        send([buffer.to_numpy() for buffer in buffers])
        for buffer in buffers:
            buffer.fill(7)
        pk.synchronize()
        send([int(buffer.memory_space) for buffer in buffers])
    """)
    random = np.random.default_rng(0)
    arrays = [random.integers(256, size=n, dtype="u1") for n in (64, 16 << 10, 4 << 20)] * 3
    spaces = np.repeat(SPACES, 3).tolist()
    buffers = [
        pk.full(a.shape, a, space=space, shareable=True)
        for a, space in zip(arrays, spaces, strict=True)
    ]
    send([buffer.share() for buffer in buffers])
    assert all(map(np.array_equal, receive(), arrays))
    assert receive() == [buffer.memory_space for buffer in buffers]
    assert child.wait() == 0
    assert all((buffer.to_numpy() == 7).all() for buffer in buffers)


def test_memory_outlives_an_owner_that_is_killed(spawn):
    _, receive, child = spawn(f"""
        buffers = [pk.full(1 << 20, 5, "i4", space=space, shareable=True) for space in {SPACES}]
        send([buffer.share() for buffer in buffers])
        receive()
    """)
    handles = receive()
    buffers = [handle.open() for handle in handles]
    os.kill(child.pid, signal.SIGKILL)
    child.wait()
    for handle, buffer in zip(handles, buffers, strict=True):
        buffer[::2].fill(6)
        assert (buffer.to_numpy().reshape(-1, 2) == (6, 5)).all()
        with pytest.raises(ValueError, match="stale: its owner has exited"):
            handle.open()


@pytest.mark.parametrize("protocol", [0, 5])
@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-1, 1::2], np.s_[2, 3], np.s_[:0]])
def test_a_handle_carries_a_views_layout(space, key, protocol):
    buffer = pk.full(VALUES.shape, VALUES, ">f8", space=space, shareable=True)
    opened = pickle.loads(pickle.dumps(buffer[key].T.share(), protocol)).open()
    assert (opened.dtype, opened.memory_space) == (buffer.dtype, buffer.memory_space)
    assert np.array_equal(opened.to_numpy(), VALUES[key].T)


def test_a_handle_is_stale_once_its_buffer_is_freed_even_if_exported():
    buffer = pk.full(VALUES.shape, VALUES, space="pinned", shareable=True)
    handle, exported = buffer.share(), np.asarray(buffer)
    opened = handle.open()
    buffer.free()
    with pytest.raises(ValueError, match="stale: its owner has freed"):
        handle.open()
    with pytest.raises(ValueError, match="freed"):
        buffer.share()
    assert np.array_equal(opened.share().open().to_numpy(), exported)


def test_a_handle_is_not_stale_while_its_owner_is_out_of_files(spawn):
    send, receive, _ = spawn("""
        import os, resource, time
        buffer = pk.full(8, 7, "u1", space="pageable", shareable=True)
        handle, files = buffer.share(), []
        handle.open()
        time.sleep(0.1)  # until its thread waits for the next call, with a descriptor set aside
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        try:
            while True:
                files.append(os.dup(0))
        except OSError:
            send(handle)
        receive()
        for file in files:
            os.close(file)
        send(None)
        receive()
    """)
    handle = receive()
    with pytest.raises(RuntimeError, match="out of files"):
        handle.open()
    send(None)
    receive()
    assert (handle.open().to_numpy() == 7).all()


@pytest.mark.backend("sim", "cuda")
def test_a_forked_child_cannot_share_device_memory(run_python):
    source = """
        import os, pykernels as pk
        buffer = pk.empty(8, "u1", shareable=True)
        if os.fork() == 0:
            try:
                buffer.share()
            except pk.Error as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "fork" in run_python(source)


def test_sharing_waits_for_a_pending_write(machine):
    stream = pk.Stream()
    buffer = pk.zeros(4096, "u1", stream=stream, shareable=True)
    write_late(machine, buffer.pointer, 9, 4096, stream.handle)
    assert (buffer.share().open().to_numpy() == 9).all()


def test_shareable_buffers_are_in_no_pool_or_workspace_and_leave_nothing():
    before = pk.default_pool().stats().allocations
    with pk.leak_check():
        with pk.Workspace():
            buffers = [pk.to_device(VALUES, shareable=True)]
            buffers += pk.to_device([VALUES, VALUES], shareable=True)
        assert all(np.array_equal(b.share().open().to_numpy(), VALUES) for b in buffers)
        del buffers
    assert pk.default_pool().stats().allocations == before


def test_other_buffers_and_damaged_handles_are_refused():
    for buffer in pk.empty(8, "u1"), pk.as_buffer(VALUES):
        with pytest.raises(ValueError, match="shareable=True"):
            buffer.share()
    with pytest.raises(ValueError, match="no pool"):
        pk.empty(8, "u1", pool=pk.default_pool(), shareable=True)
    buffer = pk.empty(8, "u1", shareable=True)
    damages = {"_offset": 1, "_strides": (-1,), "_shape": (9,), "_block": b"short"}
    for name, value in damages.items():
        handle = buffer.share()
        setattr(handle, name, value)
        with pytest.raises(ValueError, match="damaged"):
            handle.open()
