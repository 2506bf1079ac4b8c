"""The flat ABI on a real GPU, with cuda-python as the witness."""

import itertools
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from machines import ok, write_late

import pykernels as pk
from pykernels import ffi, lib

pytestmark = pytest.mark.gpu

COPIES = [
    "_HostToHostCopy",
    "_HostToDeviceCopy",
    "_DeviceToHostCopy",
    "_DeviceToDeviceCopy",
    "_AutoCopy",
]
KINDS = ["device", "pinned", "pageable", "cudaMalloc", "cudaMallocHost"]
BYTES = pk.MathDomain.UNSIGNED_CHAR
SMALL = 4099
STAGED = 9 * 2**20 + 3


@pytest.fixture
def runtime(machine):
    return machine.runtime


def struct(pointer, size, domain=BYTES):
    return ffi.new("MemoryBuffer*", (pointer, pk.MemorySpace.HOST, domain, size))


def flat_copy(dst, src, nbytes, name="_AutoCopy", raw=False):
    if raw:
        return getattr(lib, f"{name}Raw")(dst, src, nbytes, pk.MemorySpace.HOST, BYTES)
    return getattr(lib, name)(struct(dst, nbytes), struct(src, nbytes))


def flat_free(name, pointer, raw):
    return (
        getattr(lib, f"{name}Raw")(pointer, 0, 0, 0)
        if raw
        else getattr(lib, name)(struct(pointer, 0))
    )


def write(runtime, pointer, data):
    kind = runtime.cudaMemcpyKind.cudaMemcpyDefault
    ok(runtime.cudaMemcpy(pointer, data.ctypes.data, data.nbytes, kind))


def read(runtime, pointer, nbytes):
    data = np.empty(nbytes, "u1")
    kind = runtime.cudaMemcpyKind.cudaMemcpyDefault
    ok(runtime.cudaMemcpy(data.ctypes.data, pointer, nbytes, kind))
    return data


def memory_type(runtime, pointer):
    return ok(runtime.cudaPointerGetAttributes(pointer)).type.name


def noise(nbytes, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(nbytes), "u1")


@pytest.fixture
def allocate(machine):
    def allocate(kind, nbytes):
        if kind == "cudaMalloc":
            return machine.allocate(nbytes)
        if kind == "cudaMallocHost":
            pointer = int(ok(machine.runtime.cudaMallocHost(nbytes)))
            machine.cleanups.append((machine.runtime.cudaFreeHost, pointer))
            return pointer
        buffer = pk.empty(nbytes, "u1", space=kind)
        machine.cleanups.append((pk.MemoryBuffer.free, buffer))
        return buffer.pointer

    return allocate


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(("suffix", "expected"), [("", "Device"), ("Host", "Host")])
def test_allocations_are_cudas_kind_of_memory(suffix, expected, raw, runtime):
    if raw:
        out = ffi.new("uintptr_t*")
        assert getattr(lib, f"_Alloc{suffix}Raw")(out, SMALL, 0, pk.MathDomain.DOUBLE) == 0
        pointer = out[0]
    else:
        buffer = struct(0, SMALL, pk.MathDomain.DOUBLE)
        assert getattr(lib, f"_Alloc{suffix}")(buffer) == 0
        pointer = buffer.pointer
    assert memory_type(runtime, pointer) == f"cudaMemoryType{expected}"
    data = noise(8 * SMALL)
    write(runtime, pointer, data)
    assert np.array_equal(read(runtime, pointer, data.nbytes), data)
    assert flat_free(f"_Free{suffix}", pointer, raw) == 0
    assert flat_free(f"_Free{suffix}", pointer, raw) == 1


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", ["_Free", "_FreeHost"])
@pytest.mark.parametrize("allocator", ["cudaMalloc", "cudaMallocHost"])
def test_frees_take_cudas_own_memory(allocator, name, raw, runtime):
    pointer = int(ok(getattr(runtime, allocator)(STAGED)))
    assert flat_free(name, pointer, raw) == 0
    assert memory_type(runtime, pointer) == "cudaMemoryTypeUnregistered"


@pytest.mark.parametrize(
    ("nbytes", "forms"),
    [(SMALL, list(itertools.product(COPIES, [False, True]))), (STAGED, [("_AutoCopy", False)])],
    ids=["every function", "staged"],
)
def test_copies_work_between_all_kinds_of_memory(nbytes, forms, runtime, allocate):
    sources, targets = ({kind: allocate(kind, nbytes + 2) for kind in KINDS} for _ in range(2))
    data, blank = noise(nbytes), np.zeros(nbytes + 2, "u1")
    for pointer in sources.values():
        write(runtime, pointer + 2, data)
    for dst, src, (name, raw) in itertools.product(KINDS, KINDS, forms):
        write(runtime, targets[dst], blank)
        assert flat_copy(targets[dst] + 1, sources[src] + 2, nbytes, name, raw) == 0
        result = read(runtime, targets[dst], nbytes + 2)
        assert np.array_equal(result[1:-1], data), (dst, src, name, raw)
        assert result[0] == result[-1] == 0


@pytest.mark.parametrize("half", [mmap.PAGESIZE, 4 * 2**20])
@pytest.mark.parametrize("registered", [[0], [1], [0, 1]], ids=["first", "second", "each"])
def test_a_host_range_may_be_registered_in_part(registered, half, machine, allocate):
    runtime, data = machine.runtime, noise(2 * half)
    host, device = np.frombuffer(mmap.mmap(-1, 2 * half), "u1"), allocate("device", 2 * half)
    host[:] = data
    starts = [host.ctypes.data + index * half for index in registered]
    for start in starts:
        ok(runtime.cudaHostRegister(start, half, 0))
    try:
        assert flat_copy(device, host.ctypes.data, 2 * half) == 0
        assert np.array_equal(read(runtime, device, 2 * half), data)
        host[:] = 0
        assert flat_copy(host.ctypes.data, device, 2 * half) == 0
        assert np.array_equal(host, data)
    finally:
        for start in starts:
            ok(runtime.cudaHostUnregister(start))


@pytest.mark.parametrize("nbytes", [SMALL, STAGED])
@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_a_copy_waits_for_blocking_streams(kind, nbytes, machine, allocate):
    stream, result = machine.stream(blocking=True), np.zeros(nbytes, "u1")
    origin, source = allocate("device", nbytes), allocate(kind, nbytes)
    write(machine.runtime, source, result)
    write_late(machine, origin, 7, nbytes, stream)
    machine.copy(source, origin, nbytes, stream)
    assert flat_copy(result.ctypes.data, source, nbytes) == 0
    assert (result == 7).all()


@pytest.mark.parametrize("nbytes", [SMALL, STAGED])
def test_an_upload_lies_between_the_work_before_and_after_it(nbytes, machine, allocate):
    stream, data = machine.stream(blocking=True), noise(nbytes).copy()
    target, witness = allocate("device", nbytes), allocate("device", nbytes)
    write_late(machine, target, 7, nbytes, stream)
    assert flat_copy(target, data.ctypes.data, nbytes) == 0
    data[:] = 0
    machine.copy(witness, target, nbytes, stream)
    assert np.array_equal(read(machine.runtime, witness, nbytes), noise(nbytes))


@pytest.mark.parametrize("call", ["_ThreadSynchronize", "_Free"])
def test_synchronizing_and_freeing_wait_for_the_whole_device(call, machine):
    stream, buffer = machine.stream(), struct(0, SMALL)
    assert lib._Alloc(buffer) == 0
    write_late(machine, buffer.pointer, 7, SMALL, stream)
    assert (lib._Free(buffer) if call == "_Free" else lib._ThreadSynchronize()) == 0
    assert int(machine.runtime.cudaStreamQuery(stream)[0]) == 0
    assert call == "_Free" or lib._Free(buffer) == 0


@pytest.mark.parametrize("allocate", ["_Alloc", "_AllocHost"])
def test_frees_wait_for_kernels_and_graphs_between_idle_times(allocate, machine):
    streams, buffer = [machine.stream() for _ in range(8)], struct(0, SMALL)
    for stream in streams[::2]:
        with machine.capture(stream):
            machine.delay(stream)
    for index, stream in enumerate(streams):
        assert getattr(lib, allocate)(buffer) == lib._Free(buffer) == 0
        assert getattr(lib, allocate)(buffer) == 0
        (machine.delay if index % 2 else machine.replay)(stream)
        assert lib._Free(buffer) == 0
        assert int(machine.runtime.cudaStreamQuery(stream)[0]) == 0


def test_the_current_device_is_the_runtimes(runtime):
    number = ffi.new("int*")
    assert lib._GetDeviceCount(number) == 0
    count = number[0]
    assert count == ok(runtime.cudaGetDeviceCount())
    for device in sorted({count - 1, 0}, reverse=True):
        assert lib._SetDevice(device) == 0
        assert ok(runtime.cudaGetDevice()) == device
        ok(runtime.cudaSetDevice(count - 1 - device))
        assert (lib._GetDevice(number), number[0]) == (0, count - 1 - device)
    ok(runtime.cudaSetDevice(0))
    assert lib._SetDevice(count) == lib.PK_ERROR_INVALID_DEVICE


@pytest.mark.parametrize("with_context", [False, True])
def test_the_current_context_is_left_as_found(with_context, machine):
    def work():
        if with_context:
            ok(machine.runtime.cudaSetDevice(0))
        before = int(ok(machine.cuda.cuCtxGetCurrent()))
        data, buffer = noise(STAGED), struct(0, STAGED)
        assert lib._Alloc(buffer) == 0
        assert flat_copy(buffer.pointer, data.ctypes.data, STAGED) == 0
        assert lib._ThreadSynchronize() == lib._Free(buffer) == 0
        pk.to_device(data, stream=pk.Stream()).to_numpy(pinned=True)
        return before, int(ok(machine.cuda.cuCtxGetCurrent()))

    with ThreadPoolExecutor(1) as fresh_thread:
        before, after = fresh_thread.submit(work).result()
    assert before == after
    assert bool(before) == with_context


def test_pinned_blocks_work_in_the_callers_copies_and_kernels_as_the_pool_changes(machine):
    runtime, pool, sizes = machine.runtime, pk.Pool("pinned"), [4100, 2**21, 2**21 + 4, 5 * 2**20]
    device = machine.allocate(2 * max(sizes))
    kept = [pk.empty(nbytes, "u1", pool=pool) for nbytes in sizes * 2][::2]
    # These are larger than the holes, which may lie side by side in different registrations.
    for buffer in kept + [pk.empty(2 * nbytes, "u1", pool=pool) for nbytes in sizes]:
        host, data = np.asarray(buffer), noise(buffer.nbytes)
        assert memory_type(runtime, buffer.pointer + buffer.nbytes - 1) == "cudaMemoryTypeHost"
        host[:] = data
        write(runtime, device, host)
        assert np.array_equal(read(runtime, device, buffer.nbytes), data)
        machine.kernel_fill(buffer.pointer, 7, buffer.nbytes, 0)
        machine.drain()
        assert (host == 7).all()
        machine.copy(buffer.pointer, device, buffer.nbytes, 0)
        machine.drain()
        assert np.array_equal(host, data)


@pytest.mark.usefixtures("machine")
def test_direct_memory_has_ipc_handles_and_goes_to_cudafree(run_python):
    source = """
        from cuda.bindings import runtime
        import pykernels as pk

        assert int(runtime.cudaSetDevice(0)[0]) == 0
        status, theirs = runtime.cudaMalloc(4096)
        expected = runtime.cudaIpcGetMemHandle(theirs)[0]  # some containers allow no IPC at all
        out = pk.ffi.new("uintptr_t*")
        for size in (4096, 4096, 2**22):
            assert pk.lib._AllocRaw(out, size, 0, pk.MathDomain.FLOAT) == 0
            assert runtime.cudaIpcGetMemHandle(out[0])[0] == expected
            assert int(runtime.cudaFree(out[0])[0]) == 0
        print(pk.default_pool().kind, pk.full(2**22, 7, "f4").to_numpy().mean())
    """
    assert run_python(source, PYKERNELS_POOL="direct").split() == ["direct", "7.0"]


def test_a_capture_survives_what_we_refuse_and_replays_what_we_take(machine):
    stream, host = machine.stream(), np.zeros(STAGED, "u1")
    source, target = pk.zeros(STAGED, "u1"), pk.zeros(STAGED, "u1")
    pk.synchronize()

    def memcpy(*arguments):
        dst, src = (ffi.cast("void*", pointer) for pointer in arguments)
        return lib.pk_memcpy(dst, src, STAGED, ffi.cast("pk_stream", stream))

    with machine.capture(stream):
        assert memcpy(target.pointer, source.pointer) == 0
        assert memcpy(target.pointer, host.ctypes.data) == lib.PK_ERROR_CAPTURING
        assert memcpy(host.ctypes.data, source.pointer) == lib.PK_ERROR_CAPTURING
        with pytest.raises(pk.Error, match="captur"):
            source.to_numpy(stream=stream)
    source.fill(7)
    pk.synchronize()
    machine.replay(stream)
    machine.drain()
    assert (target.to_numpy() == 7).all()
    machine.destroy_graph(stream)
