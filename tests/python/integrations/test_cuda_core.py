"""cuda.core with our pools, streams and buffers.

On sim, the tests run in a process of their own, where clients/sim_driver.c is cuda.core's driver.
"""

import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from adapters import build, flags, run
from gpu_kernels import PTX
from machines import is_live, write_late
from places import ROOT
from toolchains import require_package

import pykernels as pk

SIZE = 4096
HAS_SIM_DRIVER = "PK_SIM_DRIVER" in os.environ


@pytest.fixture
def core():
    require_package("cuda.core")
    return importlib.import_module("cuda.core")


@pytest.fixture
def ours(core):
    return importlib.import_module("pykernels.integrations.cuda_core")


@pytest.fixture
def device(core):
    if pk.backend() != "cuda" and not HAS_SIM_DRIVER:
        pytest.skip("needs a driver; on sim, another test runs this one with a stand-in")
    device = core.Device(0)
    device.set_current()
    return device


@pytest.fixture
def stream(device, machine):
    stream = device.create_stream()
    yield stream
    machine.drain()


@pytest.fixture(params=["device", "pinned"])
def pool(request):
    with pk.Pool(request.param) as pool:
        yield pool


@pytest.mark.backend("sim")
@pytest.mark.skipif(HAS_SIM_DRIVER, reason="this is the run that it starts")
def test_everything_here_passes_with_a_driver_over_sim(core, tmp_path):
    options = "-shared", "-fPIC", f"-I{ROOT / 'tests/sim'}", pk.library_path()
    build("cc", "sim_driver.c", tmp_path / "libcuda.so.1", *options, *flags())
    folders = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    command = sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__
    assert "needs a driver" not in run(*command, PK_SIM_DRIVER="1", LD_LIBRARY_PATH=folders)


@pytest.mark.backend("cpu")
def test_the_cpu_backend_is_refused(ours):
    with pytest.raises(RuntimeError, match="cpu backend"):
        ours.PoolMemoryResource()
    with pytest.raises(RuntimeError, match="cpu backend"):
        ours.as_core_buffer(pk.empty(1, "u1"))


def test_a_resource_allocates_from_its_pool_and_not_a_workspace(ours, pool, stream):
    resource, pinned = ours.PoolMemoryResource(pool), pool.space == "pinned"
    with pk.Workspace("1 MiB", "1 MiB"):
        closed, dropped = (resource.allocate(SIZE, stream=stream) for _ in range(2))
    assert (closed.size, closed.memory_resource, resource.pool) == (SIZE, resource, pool)
    assert (closed.is_device_accessible, closed.is_host_accessible) == (True, pinned)
    assert (closed.device_id, closed.is_managed) == (-1 if pinned else 0, False)
    assert {block.pointer for block in pool.blocks()} == {int(closed.handle), int(dropped.handle)}
    closed.close()
    del dropped
    resource.allocate(0, stream=stream).close()
    assert pool.blocks() == []


def test_a_device_can_take_the_default_pool_as_its_resource(ours, device, stream):
    previous, device.memory_resource = device.memory_resource, ours.PoolMemoryResource()
    try:
        assert device.memory_resource.pool is pk.default_pool()
        for each in stream, device.default_stream:
            with device.allocate(SIZE, stream=each) as buffer:
                assert is_live(pointer := int(buffer.handle))
            assert not is_live(pointer)
    finally:
        device.memory_resource = previous


def test_a_freed_block_waits_for_the_stream_it_was_closed_on(ours, device, stream, machine):
    resource, other = ours.PoolMemoryResource(pk.Pool()), device.create_stream()
    buffer, neighbour = (resource.allocate(SIZE, stream=stream) for _ in range(2))
    pointer = int(buffer.handle)
    machine.stall(int(other.handle))
    buffer.close(other)
    elsewhere, there = (resource.allocate(SIZE, stream=each) for each in (stream, other))
    machine.drain()
    assert int(there.handle) == pointer not in (int(elsewhere.handle), int(neighbour.handle))


def test_a_block_of_another_threads_default_stream_waits_for_that(core, ours, device, machine):
    resource, per_thread = ours.PoolMemoryResource(pk.Pool()), core.PER_THREAD_DEFAULT_STREAM

    def start_work():
        core.Device(0).set_current()
        buffer = resource.allocate(SIZE, stream=per_thread)
        machine.stall(int(per_thread.handle))
        return buffer

    with ThreadPoolExecutor(1) as thread:
        buffer = thread.submit(start_work).result()
        pointer = int(buffer.handle)
        buffer.close(per_thread)
        later = resource.allocate(SIZE, stream=per_thread)
        machine.drain()
    assert int(later.handle) != pointer


def test_bad_arguments_allocate_nothing(ours, device, stream):
    pool, closed = pk.Pool(limit="32 MiB"), device.create_stream()
    resource = ours.PoolMemoryResource(pool)
    closed.close()
    for error, size, each in [
        (pk.OutOfMemoryError, 2**26, stream),
        (ValueError, -1, stream),
        (TypeError, 1, None),
        (TypeError, 1, pk.Stream()),
        (RuntimeError, 1, closed),
    ]:
        with pytest.raises(error):
            resource.allocate(size, stream=each)
    assert pool.blocks() == []
    with pytest.raises(ValueError, match="pinned pool"):
        ours.PoolMemoryResource(pk.Pool("pageable"))
    with pytest.raises(TypeError, match="Pool"):
        ours.PoolMemoryResource("pinned")


def test_we_take_its_buffers_and_streams(ours, pool, stream, machine):
    theirs = ours.PoolMemoryResource(pool).allocate(SIZE, stream=stream)
    wrapped = pk.as_buffer(theirs)
    assert (wrapped.pointer, wrapped.shape, wrapped.dtype) == (int(theirs.handle), (SIZE,), "i1")
    assert wrapped.memory_space.name == ("HOST" if pool.space == "pinned" else "DEVICE")
    write_late(machine, wrapped.pointer, 7, SIZE, int(stream.handle))
    copied = pk.empty(SIZE, "i1", stream=stream)
    pk.copy(copied, theirs, stream=stream)
    pk.copy(theirs, 9, stream=stream)
    assert (copied.to_numpy() == 7).all()
    assert (wrapped.to_numpy(stream=stream.handle) == 9).all()


@pytest.mark.gpu
def test_we_take_the_buffers_of_its_own_resources(core, device, stream):
    for resource in device.memory_resource, core.LegacyPinnedMemoryResource():
        with resource.allocate(SIZE, stream=stream) as theirs:
            with pk.as_buffer(theirs) as wrapped:
                pk.copy(wrapped.view("f4"), np.arange(SIZE // 4), stream=stream)
                result = wrapped.view("f4").to_numpy(stream=stream)
            assert np.array_equal(result, np.arange(SIZE // 4))


def test_it_takes_our_streams_and_buffers(ours, pool, device, machine):
    producer, consumer = pk.Stream(), pk.Stream()
    stream = device.create_stream(consumer)
    assert int(stream.handle) == consumer.handle
    source, target = pk.zeros(SIZE, "u1", pool=pool, stream=producer), pk.zeros(SIZE, "u1")
    write_late(machine, pointer := source.pointer, 7, SIZE, producer.handle)
    theirs = ours.as_core_buffer(source.reshape(2, -1).T, stream=stream)
    assert (int(theirs.handle), theirs.size, theirs.is_device_accessible) == (pointer, SIZE, True)
    source.free()
    theirs.copy_to(ours.as_core_buffer(target, stream=stream), stream=stream)
    assert (target.to_numpy(stream=consumer) == 7).all()
    assert is_live(pointer)
    theirs.close()
    assert not is_live(pointer)


def test_what_its_buffer_cannot_describe_is_refused(ours, device):
    for buffer, mention in [
        (pk.empty(4, "u1")[::2], "strides"),
        (pk.as_buffer(b"abc"), "read-only"),
        (pk.empty(4, "u1", space="pageable"), "pageable"),
    ]:
        with pytest.raises(BufferError, match=mention):
            ours.as_core_buffer(buffer)
    with pytest.raises(TypeError, match="MemoryBuffer"):
        ours.as_core_buffer(np.zeros(3))


def test_a_strided_memory_view_describes_our_views_in_stream_order(stream, machine):
    from cuda.core.utils import StridedMemoryView

    producer, witness = pk.Stream(), pk.zeros(4, "u1")
    pk.synchronize()
    buffer = pk.empty((32, 32), "f4", stream=producer)
    write_late(machine, buffer.pointer, 7, SIZE, producer.handle)
    view = StridedMemoryView.from_dlpack(buffer[1:, ::2], int(stream.handle))
    assert (view.shape, view.strides, view.dtype) == ((31, 16), (32, 2), "f4")
    assert (view.ptr, view.device_id) == (buffer.pointer + 128, 0)
    machine.copy(witness.pointer, view.ptr, 4, int(stream.handle))
    assert (witness.to_numpy(stream=stream) == 7).all()


@pytest.mark.gpu
def test_a_launch_takes_our_buffers_and_a_graph_keeps_its_blocks(core, ours, device, stream):
    kernel = core.ObjectCode.from_ptx(PTX.encode() + b"\0").get_kernel("copy")
    config, pool = core.LaunchConfig(grid=4, block=256), pk.Pool()
    source, target = pk.full(SIZE, 7, "u1"), pk.zeros(SIZE, "u1")
    src, dst = (ours.as_core_buffer(buffer, stream=stream) for buffer in (source, target))
    core.launch(stream, config, kernel, dst, src, np.uint64(SIZE))
    assert (target.to_numpy(stream=stream) == 7).all()

    builder = device.create_graph_builder().begin_building()
    with ours.PoolMemoryResource(pool).allocate(SIZE, stream=builder) as temporary:
        core.launch(builder, config, kernel, temporary, src, np.uint64(SIZE))
        core.launch(builder, config, kernel, target.pointer, temporary, np.uint64(SIZE))
    graph = builder.end_building().complete()
    sentinel = pk.zeros(SIZE, "u1", pool=pool, stream=stream)
    source.fill(9, stream=stream)
    graph.launch(stream)
    assert (target.to_numpy(stream=stream) == 9).all()
    assert not sentinel.to_numpy(stream=stream).any()


@pytest.mark.usefixtures("device")
def test_exit_with_live_buffers_is_silent(run_python):
    source = """
        from cuda.core import Device
        import pykernels as pk
        from pykernels.integrations.cuda_core import PoolMemoryResource, as_core_buffer

        Device().set_current()
        first = PoolMemoryResource().allocate(8, stream=Device().create_stream())
        second = as_core_buffer(pk.zeros(8, "u1"))
        print(first.size + second.size)
    """
    assert run_python(source) == "16\n"
