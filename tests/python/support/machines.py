"""Another CUDA user in the process: the same few actions on the sim backend and on a real GPU.

Streams and pointers are plain integers. After `delay(stream)`, the stream's later work is still
pending for long enough that whoever fails to wait for it sees stale data. After `stall(stream)` it
is pending until `drain`.
"""

import ctypes
import functools
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import pytest
from gpu_kernels import loaded_kernels

import pykernels as pk

POINTER, SIZE, INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
SIM_SIGNATURES = {
    "stream_create": (POINTER, INT, INT),
    "stream_destroy": (INT, POINTER),
    "alloc_device": (POINTER, INT, SIZE),
    "alloc_pinned": (POINTER, SIZE),
    "free": (INT, POINTER),
    "fill": (INT, POINTER, INT, SIZE, POINTER),
    "copy": (INT, POINTER, POINTER, SIZE, POINTER),
    "stall": (ctypes.c_uint64, POINTER),
    "release": (None, ctypes.c_uint64),
    "drain": (None,),
    "begin_capture": (INT, POINTER),
    "end_capture": (INT, POINTER),
    "replay": (INT, POINTER),
    "destroy_graph": (INT, POINTER),
    "reset": (INT, INT),
    "fail_call": (None, ctypes.c_uint64, INT, INT),
    "count": (ctypes.c_uint64, INT),
    "take_violation": (ctypes.c_char_p,),
}
SIM_COPIES = 2
SIM_STREAMS = 4
SIM_DEVICE_BYTES = 6
SIM_PINNED_BYTES = 7
SIM_QUEUED = 9
SIM_BLOCKED_THREADS = 10
SIM_KERNELS = 14

# Far longer than the few calls between a delay and the check that it is there for.
DELAY_MICROSECONDS = 30_000

# Only a test that fails waits this long.
PATIENCE_SECONDS = 5


@functools.cache
def sim_controls():
    library = ctypes.CDLL(pk.library_path())
    for name, (result, *arguments) in SIM_SIGNATURES.items():
        function = getattr(library, f"pk_sim_{name}")
        function.restype, function.argtypes = result, arguments
    return library


class Machine:
    def __init__(self):
        self.cleanups = []

    def close(self):
        self.drain()
        for cleanup, handle in reversed(self.cleanups):
            cleanup(handle)


class Sim(Machine):
    def __init__(self):
        super().__init__()
        self.controls = sim_controls()

    def stream(self, blocking=False):
        handle = self.controls.pk_sim_stream_create(0, blocking)
        self.cleanups.append((self.controls.pk_sim_stream_destroy, handle))
        return handle

    def allocate(self, nbytes):
        pointer = self.controls.pk_sim_alloc_device(0, nbytes)
        self.cleanups.append((self.controls.pk_sim_free, pointer))
        return pointer

    def allocate_pinned(self, nbytes):
        pointer = self.controls.pk_sim_alloc_pinned(nbytes)
        self.cleanups.append((self.controls.pk_sim_free, pointer))
        return pointer

    def delay(self, stream):
        """Nothing to do: simulated work runs as late as it may."""

    def fill(self, pointer, byte, nbytes, stream):
        assert self.controls.pk_sim_fill(pointer, byte, nbytes, stream) == 0

    def copy(self, dst, src, nbytes, stream):
        assert self.controls.pk_sim_copy(dst, src, nbytes, stream) == 0

    slow_kernel, kernel_fill, kernel_copy = delay, fill, copy

    @contextmanager
    def capture(self, stream):
        assert self.controls.pk_sim_begin_capture(stream) == 0
        try:
            yield
        finally:
            status = self.controls.pk_sim_end_capture(stream)
        assert status == 0

    def replay(self, stream):
        assert self.controls.pk_sim_replay(stream) == 0

    def destroy_graph(self, stream):
        assert self.controls.pk_sim_destroy_graph(stream) == 0

    def drain(self):
        self.controls.pk_sim_drain()

    def stall(self, stream):
        assert self.controls.pk_sim_stall(stream) != 0

    def reset(self):
        assert self.controls.pk_sim_reset(0) == 0

    @contextmanager
    def failing(self):
        """Fail every call that the library makes to the device."""
        self.controls.pk_sim_fail_call(1, pk.lib.PK_ERROR_UNKNOWN, True)
        try:
            yield
        finally:
            self.controls.pk_sim_fail_call(0, 0, False)

    def count(self, counter):
        return self.controls.pk_sim_count(counter)

    def take_violations(self):
        return list(iter(self.controls.pk_sim_take_violation, None))


def ok(result):
    """Unpack what a cuda-python call returns, which must be success."""
    status, *values = result
    assert int(status) == 0, status
    return values[0] if values else None


class Gpu(Machine):
    def __init__(self):
        super().__init__()
        self.cuda = pytest.importorskip("cuda.bindings.driver")
        self.runtime = pytest.importorskip("cuda.bindings.runtime")
        ok(self.runtime.cudaSetDevice(0))
        self.kernels = loaded_kernels()
        self.kernel_fill, self.kernel_copy = self.kernels.fill, self.kernels.copy
        self.executables = {}
        flag = int(ok(self.runtime.cudaMallocHost(4)))
        self.cleanups.append((self.runtime.cudaFreeHost, flag))
        self.draining = ctypes.c_uint32.from_address(flag)
        self.draining.value = 0

    def stream(self, blocking=False):
        handle = int(ok(self.runtime.cudaStreamCreateWithFlags(0 if blocking else 1)))
        self.cleanups.append((self.runtime.cudaStreamDestroy, handle))
        return handle

    def allocate(self, nbytes):
        pointer = int(ok(self.runtime.cudaMalloc(nbytes)))
        self.cleanups.append((self.runtime.cudaFree, pointer))
        return pointer

    def allocate_pinned(self, nbytes):
        pointer = int(ok(self.runtime.cudaMallocHost(nbytes)))
        self.cleanups.append((self.runtime.cudaFreeHost, pointer))
        return pointer

    def delay(self, stream):
        # usleep as the host function: it needs no GIL, and reads its pointer argument as a number.
        usleep = ctypes.cast(ctypes.CDLL(None).usleep, POINTER)
        launch = ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc
        assert launch(POINTER(stream), usleep, POINTER(DELAY_MICROSECONDS)) == 0

    def fill(self, pointer, byte, nbytes, stream):
        ok(self.runtime.cudaMemsetAsync(pointer, byte, nbytes, stream))

    def copy(self, dst, src, nbytes, stream):
        inferred = self.runtime.cudaMemcpyKind.cudaMemcpyDefault
        ok(self.runtime.cudaMemcpyAsync(dst, src, nbytes, inferred, stream))

    def slow_kernel(self, stream):
        """Like `delay`, but it is the GPU that is busy."""
        self.kernels.spin(ctypes.addressof(self.draining), DELAY_MICROSECONDS / 1e6, stream)

    def stall(self, stream):
        self.kernels.spin(ctypes.addressof(self.draining), PATIENCE_SECONDS, stream)

    @contextmanager
    def capture(self, stream):
        """Capture in the strictest mode, and keep only the executable graph, for `replay`."""
        mode = self.runtime.cudaStreamCaptureMode.cudaStreamCaptureModeGlobal
        ok(self.runtime.cudaStreamBeginCapture(stream, mode))
        try:
            yield
        finally:
            ended = self.runtime.cudaStreamEndCapture(stream)
        graph = ok(ended)
        self.executables[stream] = ok(self.runtime.cudaGraphInstantiate(graph, 0))
        ok(self.runtime.cudaGraphDestroy(graph))

    def replay(self, stream):
        ok(self.runtime.cudaGraphLaunch(self.executables[stream], stream))

    def destroy_graph(self, stream):
        ok(self.runtime.cudaGraphExecDestroy(self.executables.pop(stream)))

    def drain(self):
        self.draining.value = 1
        ok(self.runtime.cudaDeviceSynchronize())
        self.draining.value = 0


def write_late(machine, pointer, byte, nbytes, stream):
    """Queue a fill that has not happened when this returns."""
    machine.delay(stream)
    machine.fill(pointer, byte, nbytes, stream)


def returns_only_after_drain(machine, call):
    """Return what `call` does, once it has been seen to wait for a stalled stream."""
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(call)
        waited = not wait([result], timeout=DELAY_MICROSECONDS / 1e6).done
        machine.drain()
    assert waited
    return result.result()


def copy_behind_a_stall(machine, dst, src, stream):
    """Check that an asynchronous copy returns while its stream is stalled, and ends afterwards."""
    pk.copy_async(dst, src, stream=stream).wait()  # a first copy may set up, or load the kernels
    dst.fill(0)
    pk.synchronize()
    machine.stall(stream.handle)
    transfer = pk.copy_async(dst, src, stream=stream)
    assert not transfer.done()
    machine.drain()
    assert eventually(transfer.done)


def eventually(condition):
    """Say whether something that another thread brings about comes true."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


def is_live(pointer):
    """Say whether the library knows of a block at this address, be it only held."""
    block = pk.ffi.new("pk_block**")
    held = pk.lib.pk_hold(pk.ffi.cast("void*", pointer), block) == 0
    if held:
        pk.lib.pk_release(block[0])
    return held
