"""The names of the pykernels package, with their keywords."""

import copy
import pickle

import numpy as np

import pykernels as pk

MIB = 1 << 20


def values(buffer):
    return buffer.to_numpy().tolist()


def caught(kind, call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except kind as error:
        assert isinstance(error, pk.Error)
        return error
    raise AssertionError(f"{call} raised no {kind}")


def check_buffers_are_made_where_they_are_asked_for():
    with pk.Stream(device=0) as stream, pk.Pool() as pool:
        made = [
            pk.empty(
                shape=2, dtype="i2", space="device", device=0, stream=stream, pool=pool,
                shareable=False,
            ),
            pk.zeros(
                shape=2, dtype="i2", space="device", device=0, stream=stream, pool=pool,
                shareable=False,
            ),
            pk.full(
                shape=2, value=7, dtype="i2", space="device", device=0, stream=stream, pool=pool,
                shareable=False,
            ),
            pk.to_device(
                array=np.ones(2), dtype="i2", device=0, stream=stream, pool=pool, shareable=False
            ),
        ]  # fmt: skip
        made[0].fill(value=5, stream=stream)
        assert list(map(values, made)) == [[5, 5], [0, 0], [7, 7], [1, 1]]
        assert {(each.device, each.dtype.name) for each in made} == {(0, "int16")}
        assert pool.stats().live_blocks == 4


def check_a_buffer_has_numpys_layout_and_views():
    array = np.arange(6, dtype="f4").reshape(2, 3)
    with pk.to_device(array) as buffer:
        assert (buffer.shape, buffer.strides, buffer.ndim) == ((2, 3), (12, 4), 2)
        assert (buffer.size, buffer.nbytes, len(buffer), bool(buffer)) == (6, 24, 2, True)
        assert buffer[1].pointer == buffer.pointer + 12
        assert [values(row) for row in buffer] == array.tolist()
        assert values(buffer.T[::-1]) == array.T[::-1].tolist()
        assert values(buffer.reshape(3, 2)) == array.reshape(3, 2).tolist()
        assert values(buffer.view(dtype="i4")) == array.view("i4").tolist()
        out = np.empty((2, 3), "f8")
        assert buffer.to_numpy(out=out, stream=None) is out
        assert out.tolist() == buffer.to_numpy(dtype="i8", pinned=True).tolist() == array.tolist()
        for clone in copy.copy(buffer), copy.deepcopy(buffer), pickle.loads(pickle.dumps(buffer)):
            assert clone.pointer != buffer.pointer and values(clone) == array.tolist()
    caught(ValueError, buffer.to_numpy)


def check_buffers_are_exchanged_without_a_copy():
    host = pk.full(3, 7, "i4", space="pinned")
    assert host.__array__(dtype=None, copy=None).ctypes.data == host.pointer
    assert np.from_dlpack(host).ctypes.data == pk.as_buffer(obj=np.asarray(host)).pointer
    assert host.__dlpack_device__() == (1, 0)
    capsule = host.__dlpack__(stream=None, max_version=(1, 0), dl_device=(1, 0), copy=False)
    assert "dltensor_versioned" in repr(capsule)
    if pk.backend() == "cuda":
        device = pk.empty(3, "i4")
        assert device.__cuda_array_interface__["data"] == (device.pointer, False)


def check_the_flat_abi_takes_a_buffers_struct():
    space, domain = pk.MemorySpace.DEVICE, pk.MathDomain.FLOAT
    device = pk.MemoryBuffer(size=3, memory_space=space, math_domain=domain)
    assert (device.memory_space, device.math_domain) == (space, domain)
    assert pk.lib._AutoCopy(device.struct, pk.as_buffer(np.ones(3, "f4")).struct) == 0
    assert values(device) == [1, 1, 1]
    assert pk.ffi.sizeof("MemoryBuffer") == 24
    assert pk.library_path().endswith("/libpykernels.so")


def check_copies_convert_gather_and_run_ahead():
    stream, other = pk.Stream(), pk.Stream()
    assert (stream.device, stream.__cuda_stream__()) == (0, (0, stream.handle))
    buffer = pk.zeros(4, "i4")
    caught(TypeError, pk.copy, buffer, np.ones(4))
    pk.copy(dst=buffer, src=np.arange(4) + 0.5, casting="unsafe", stream=stream)
    assert values(buffer) == [0, 1, 2, 3]
    pk.copy_many(
        dsts=[buffer[:1], buffer[2:]], srcs=[np.array([9]), np.array([8, 7])], stream=stream
    )
    picked = np.zeros(2, "i4")
    pk.gather(dst=picked, src=buffer, rows=[-1, 0], stream=stream)
    assert picked.tolist() == [7, 9]

    other.wait(stream)
    buffer.record_stream(other)
    back = np.zeros(4, "i4")
    transfer = pk.copy_async(dst=back, src=buffer, stream=other)
    transfer.wait(stream=None)
    assert isinstance(transfer, pk.Transfer) and transfer.done()
    assert back.tolist() == [9, 1, 8, 7]

    loader = ({"x": np.full(2, step)} for step in range(3))
    ahead = pk.prefetch(batches=loader, depth=1, device=0, stream=stream, dtype="f4")
    assert [values(batch["x"]) for batch in ahead] == [[0, 0], [1, 1], [2, 2]]
    stream.synchronize()
    pk.synchronize(device=0)
    stream.close()
    caught(ValueError, stream.synchronize)


def check_a_pool_keeps_its_options_and_counts():
    pool = pk.Pool(
        space="device",
        device=0,
        limit="16 MiB",
        initial="2 MiB",
        kind="caching",
        grow=True,
        step=512,
        collect_bytes="8 MiB",
        collect_blocks=100,
    )
    assert (pool.space, pool.device, pool.kind, pool.limit) == ("device", 0, "caching", 16 * MIB)
    assert (pool.step, pool.collect_bytes, pool.collect_blocks) == (512, 8 * MIB, 100)
    pool.allow_peer(device=0)
    buffer = pk.empty(100, "u1", pool=pool)
    stats = pool.stats()
    assert isinstance(stats, pk.PoolStats)
    assert (stats.used, stats.requested, stats.peak_used) == (512, 100, 512)
    assert (stats.live_blocks, stats.allocations, stats.pages_moved) == (1, 1, 0)
    assert stats.idle_blocks >= 1 and stats.driver_allocations >= 1
    assert stats.address_space >= stats.peak_reserved >= stats.reserved >= stats.page_bytes > 0
    assert pool.memory_info() == (stats.reserved - 512, stats.reserved)

    pool.limit = "8 MiB"
    error = caught(pk.OutOfMemoryError, pk.empty, 12 * MIB, "u1", pool=pool)
    assert isinstance(error, MemoryError) and error.status == 2
    buffer.free()
    pool.trim()
    assert pool.stats().reserved == 0
    pool.close()
    caught(ValueError, pool.stats)


def check_a_default_pool_can_be_replaced():
    first, pool = pk.default_pool(space="pageable", device=None), pk.Pool("pageable")
    pk.set_default_pool(pool=pool)
    buffer = pk.empty(1, "u1", space="pageable")
    assert [block.pointer for block in pool.blocks()] == [buffer.pointer]
    pk.set_default_pool(first)


def check_a_locked_block_is_reported_as_a_leak():
    def leak():
        with pk.leak_check(), pk.empty(100, "u1") as buffer:
            buffer.tag = "weights"
            buffer.lock()

    (block,) = caught(pk.LeakError, leak).blocks
    assert isinstance(block, pk.BlockInfo) and isinstance(block.serial, int)
    assert (block.nbytes, block.space, block.device, block.tag) == (100, "device", 0, "weights")
    assert block.locked and block.freed
    pk.unlock(pointer=block.pointer)
    assert block.pointer not in [live.pointer for live in pk.default_pool().blocks()]
    with pk.leak_check(), pk.empty(100, "u1") as buffer:
        buffer.lock()
        buffer.unlock()


def check_a_shared_buffer_opens_with_its_layout():
    buffer = pk.to_device(np.arange(4), shareable=True)
    handle = pickle.loads(pickle.dumps(buffer[1::2].share()))
    assert isinstance(handle, pk.SharedHandle)
    assert values(handle.open(stream=None)) == [1, 3]


def check_a_workspace_serves_its_scope():
    workspace = pk.Workspace(device_bytes=4096, pinned_bytes=2048, device=0, key="step")
    with workspace:
        pk.empty(256, "u1")
        pk.empty(8192, "u1")
        workspace.empty(shape=64, dtype="u1", space="pinned", stream=None)
        with pk.Workspace.detached():
            assert pk.Workspace.current() is None
            with workspace.attached():
                assert pk.Workspace.current() is workspace
        stats = workspace.stats()
    assert isinstance(stats, pk.WorkspaceStats) and workspace.device == 0
    assert (stats.device_capacity, stats.device_offset, stats.device_spilled) == (4096, 256, 8192)
    assert (stats.pinned_capacity, stats.pinned_offset, stats.pinned_spilled) == (2048, 64, 0)
    assert pk.footprints.get("step") >= 256 + 8192
    workspace.expand(device_bytes="1 MiB", pinned_bytes="1 MiB")
    assert workspace.clone().stats().pinned_capacity >= MIB
    workspace.close()

    device, pinned = pk.empty(4096, "u1"), pk.empty(4096, "u1", space="pinned")
    with pk.Workspace(device_memory=device, pinned_memory=pinned) as given:
        assert given.empty(1, "u1").pointer == device.pointer
        assert given.empty(1, "u1", space="pinned").pointer == pinned.pointer
    given.close()


def check_a_footprint_is_set_and_raised():
    pk.footprints.set(key=8, nbytes=1000, space="pinned")
    for nbytes in 2000, 500:
        pk.footprints.set_if_greater(key=8, nbytes=nbytes, space="pinned")
    assert pk.footprints.get(key=8, space="pinned") == 2000


def check_install_names_the_libraries_that_it_knows():
    message = str(caught(ValueError, pk.integrations.install, "another"))
    assert "'torch'" in message and "'cupy'" in message
