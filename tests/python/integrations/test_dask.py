"""Buffers in Dask: its serializers in this process, and a real cluster of two worker processes."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest
from machines import write_late
from toolchains import require_package

import pykernels as pk

VALUES = np.arange(24, dtype=">f4").reshape(4, 6)
VIEWS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::-1, ::2],
    lambda a: a[1, 2, ...],
    lambda a: a[:0],
]

CLUSTER = """
import logging, sys
import numpy as np
import pykernels as pk
import dask
from distributed import Client, LocalCluster

dask.config.set({"distributed.admin.tick.limit": "1h"})
cluster = LocalCluster(
    n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", memory_limit=0,
    dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    silence_logs=logging.CRITICAL,
)
client = Client(cluster)
first, second = client.nthreads()
values = np.arange(2**16, dtype="f4").reshape(256, 256)

def is_registered():
    return "pykernels.integrations.dask" in sys.modules

def register():
    import pykernels.integrations.dask

def limits():
    return [pk.default_pool(space).limit for space in ("device", "pinned", "pageable")]

def doubled(buffer):
    pk.copy(buffer, 2 * buffer.to_numpy())
    return buffer

def travel():
    for space in ("device", "pinned", "pageable"):
        buffer = pk.empty(values.shape, values.dtype, space=space).T
        pk.copy(buffer, values)
        there = client.scatter(buffer, workers=[first], hash=False)
        result = client.submit(doubled, there, workers=[second]).result()
        assert (result.memory_space, result.strides) == (buffer.memory_space, buffer.strides)
        assert np.array_equal(result.to_numpy(), 2 * values)
    assert client.submit(doubled, pk.to_device([1, 2])).result().to_numpy().tolist() == [2, 4]

with cluster, client:
    travel()
    assert not is_registered() and not any(client.run(is_registered).values())
    print("by pickle")

    client.run(register, workers=[first])
    travel()
    assert is_registered() and all(client.run(is_registered).values())
    print("from a worker that alone had the serializers")

    from pykernels.integrations.dask import PoolLimits

    client.register_plugin(PoolLimits(device="64 MiB", pinned=2**25))
    assert client.run(limits) == dict.fromkeys([first, second], [2**26, 2**25, None])
    travel()
    error = client.submit(lambda: pk.empty(2**27, "u1")).exception()
    assert isinstance(error, pk.OutOfMemoryError), error
    made = client.submit(lambda: pk.zeros(2**20, "u1"))
    made.result()
    assert client.nbytes([made.key], summary=False) == {made.key: 2**20}
    client.register_plugin(PoolLimits(pageable="1 GiB"))
    assert client.run(limits) == dict.fromkeys([first, second], [None, None, 2**30])
    assert limits() == [None] * 3
    print("with limits")
"""


@pytest.fixture
def dask():
    require_package("distributed")
    return SimpleNamespace(
        ours=importlib.import_module("pykernels.integrations.dask"),
        protocol=importlib.import_module("distributed.protocol"),
        sizeof=importlib.import_module("dask.sizeof").sizeof,
    )


def filled(space):
    buffer = pk.empty(VALUES.shape, VALUES.dtype, space=space)
    pk.copy(buffer, VALUES)
    return buffer


@pytest.mark.parametrize("families", [["dask"], ["cuda", "dask"]], ids=" then ".join)
def test_each_family_keeps_values_space_and_order(families, space, dask):
    on_gpu = space == "device" and pk.backend() != "cpu"
    for view in VIEWS:
        buffer = view(filled(space))
        header, frames = dask.protocol.serialize(buffer, families, on_error="raise")
        assert header["serializer"] == (families[0] if on_gpu else "dask")
        result = dask.protocol.deserialize(header, frames)
        assert (result.memory_space, result.dtype) == (buffer.memory_space, VALUES.dtype)
        assert np.array_equal(result.to_numpy(), view(VALUES))
        assert not result.size or result.strides == view(VALUES).copy("A").strides
        assert dask.sizeof(buffer) == view(VALUES).nbytes


def test_a_message_may_be_split_into_frames(space, dask):
    message = {"data": dask.protocol.to_serialize({"x": filled(space)})}
    frames = dask.protocol.dumps(message, frame_split_size=16)
    assert len(frames) > VALUES.nbytes // 16
    result = dask.protocol.loads([bytes(frame) for frame in frames])["data"]["x"]
    assert np.array_equal(result.to_numpy(), VALUES)


@pytest.mark.parametrize("family", ["dask", "cuda"])
def test_neither_frames_nor_results_end_with_a_workspace(family, dask):
    workspace = pk.Workspace("1 MiB", "1 MiB")
    with workspace:
        message = dask.protocol.serialize(filled("device"), [family, "dask"], on_error="raise")
    with workspace:
        pk.zeros(VALUES.shape, VALUES.dtype)
        result = dask.protocol.deserialize(*message)
    assert np.array_equal(result.to_numpy(), VALUES)


def test_a_cuda_frame_is_the_buffers_memory_with_its_work_done(dask, machine):
    stream, other = pk.Stream(), pk.Stream()
    buffer, witness = pk.zeros(1024, "i4", stream=stream), pk.zeros(4096, "u1", space="pinned")
    seen = np.asarray(witness)
    write_late(machine, buffer.pointer, 7, 4096, stream.handle)
    header, [frame] = dask.protocol.serialize(buffer, ["cuda"], on_error="raise")
    interface = frame.__cuda_array_interface__
    assert (interface["shape"], interface["typestr"]) == ((4096,), "|u1")
    assert interface["data"][0] == buffer.pointer
    machine.copy(witness.pointer, buffer.pointer, 4096, other.handle)
    other.synchronize()
    assert (seen == 7).all()

    foreign = SimpleNamespace(__cuda_array_interface__=interface)
    result = dask.protocol.deserialize(header, [foreign])
    assert result.pointer != buffer.pointer
    assert (result.to_numpy() == 0x07070707).all()


@pytest.mark.parametrize("limit", ["lots", -1, 1.5])
def test_a_bad_limit_is_refused_on_the_client(limit, dask):
    with pytest.raises(pk.Error):
        dask.ours.PoolLimits(device=limit)


def test_a_limit_lasts_until_the_last_worker_of_a_process_has_gone(dask):
    first, second = (dask.ours.PoolLimits(pageable="1 GiB") for _ in range(2))
    first.setup(None)
    second.setup(None)
    first.teardown(None)
    meanwhile = pk.default_pool("pageable").limit
    second.teardown(None)
    assert (meanwhile, pk.default_pool("pageable").limit) == (2**30, None)


def test_a_cluster_passes_buffers_whoever_has_imported_the_integration(run_python, tmp_path):
    require_package("distributed")
    assert run_python(CLUSTER, DASK_TEMPORARY_DIRECTORY=str(tmp_path)).splitlines() == [
        "by pickle",
        "from a worker that alone had the serializers",
        "with limits",
    ]
