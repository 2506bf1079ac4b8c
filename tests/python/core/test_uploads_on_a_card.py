"""What only a real driver shows of uploads that return early, and of how the host waits."""

import ctypes
import sys

import numpy as np
import pytest
from adapters import run

import pykernels as pk

pytestmark = pytest.mark.gpu

MIB = 1 << 20


@pytest.mark.parametrize("mib", [2, 5, 40])
def test_an_upload_behind_a_tail_sees_what_a_host_function_wrote(mib):
    cuda = ctypes.CDLL("libcuda.so.1")
    stream = pk.Stream()
    first, second = (pk.empty(mib * MIB, "u1") for _ in range(2))
    other, source = np.zeros(mib * MIB, "u1"), np.empty(mib * MIB, "u1")
    # This takes one pointer and writes there, as a host function does, and needs no GIL.
    write = ctypes.CDLL(None).time
    for _ in range(30):
        source[:8] = 0
        pk.copy(first, other, stream=stream)
        handle, place = ctypes.c_void_p(stream.handle), ctypes.c_void_p(source.ctypes.data)
        assert cuda.cuLaunchHostFunc(handle, write, place) == 0
        pk.copy(second, source, stream=stream)
        assert second[:8].to_numpy().tolist() == source[:8].tolist() != [0] * 8


@pytest.mark.parametrize("size", [8, 8192, 70_000, 3 * MIB // 2])
@pytest.mark.parametrize("kind", ["legacy", "ours", "behind legacy"])
def test_a_small_upload_sees_what_a_slow_host_function_wrote(size, kind):
    cuda, libc = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
    own, per_thread = pk.Stream(), 2
    writers, stream = {
        "legacy": (None, None),
        "ours": (own.handle, own),
        "behind legacy": (None, per_thread),
    }[kind]
    buffer, source = pk.empty(size, "u1"), np.zeros(size, "u1")
    uploads = [
        lambda: pk.copy(buffer, source, stream=stream),
        lambda: pk.copy(buffer[::-1], source[::-1], stream=stream),
        lambda: pk.copy_many([buffer[:4], buffer[4:]], [source[:4], source[4:]], stream=stream),
        lambda: pk.copy_async(buffer, source, stream=stream).wait(),
    ]
    for upload in uploads * 2:
        source[:8] = 0
        for function, argument in (libc.usleep, 3000), (libc.time, source.ctypes.data):
            queued = ctypes.c_void_p(writers), function, ctypes.c_void_p(argument)
            assert cuda.cuLaunchHostFunc(*queued) == 0
        upload()
        assert buffer[:8].to_numpy().tolist() == source[:8].tolist() != [0] * 8


def test_a_run_of_uploads_from_one_reused_array_arrives_whole():
    source = np.empty(3 * MIB + 5, "u1")
    data = np.random.default_rng(0).integers(0, 256, source.size + 200, "u1")
    buffers = []
    for start in range(200):
        source[:] = data[start : start + source.size]
        buffers += [pk.to_device(source), pk.to_device(source)]
    other = pk.Stream()
    for i, buffer in reversed(list(enumerate(buffers))):
        assert np.array_equal(buffer.to_numpy(stream=other), data[i // 2 :][: source.size])


BLOCKING = """
import ctypes, time
cuda = ctypes.CDLL("libcuda.so.1")
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxSetFlags_v2(0, 4) == 0
import torch, pykernels as pk
tensor, host = torch.ones(4 << 20, device="cuda"), torch.zeros(4 << 20)
buffer, stream = pk.zeros(4 << 20, "f4"), pk.Stream()
for wait in lambda: host.copy_(tensor), lambda: buffer.to_numpy(stream=stream):
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        wait()
        torch.cuda._sleep(1_000_000_000)
        start = time.thread_time(), time.perf_counter()
        wait()
        print((time.thread_time() - start[0]) / (time.perf_counter() - start[1]))
"""


def test_we_sleep_where_the_program_chose_blocking_waits():
    pytest.importorskip("torch")
    under_us = sys.executable, "-P", "-m", "pykernels", "run", "--"
    busy_shares = run(*under_us, sys.executable, "-P", "-c", BLOCKING).split()
    assert [float(share) < 0.5 for share in busy_shares] == [True, True]
