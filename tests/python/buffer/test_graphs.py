"""Buffers on a stream that is being captured. `machine.capture` fails if the capture is spoiled."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest
from machines import eventually

import pykernels as pk

SIZES = [4096, 20 * 2**20]


@pytest.fixture(params=["ours", "foreign", "handle"])
def stream(request, machine):
    if request.param == "ours":
        return pk.Stream()
    handle = machine.stream()
    return handle if request.param == "handle" else type("Stream", (), {"handle": handle})()


@pytest.fixture
def handle(stream):
    return getattr(stream, "handle", stream)


def replay(machine, handle):
    machine.drain()
    machine.replay(handle)
    machine.drain()


@pytest.mark.parametrize("nbytes", SIZES)
@pytest.mark.parametrize("kind", ["caching", "direct"])
def test_a_cold_pool_serves_fills_and_copies_in_a_capture(kind, nbytes, machine, stream, handle):
    pool, source = pk.Pool(kind=kind), pk.zeros(nbytes, "u1")
    options = {"pool": pool, "stream": stream}
    pk.synchronize()
    with machine.capture(handle):
        results = [pk.zeros(nbytes, "u1", **options), pk.full(nbytes // 4, 1.5, "f4", **options)]
        results += [pk.to_device(source, **options), pk.empty(nbytes, "u1", **options)]
        results[-1].fill(3, stream=stream)
    source.fill(7)
    for result in results:
        result.fill(99)
    replay(machine, handle)
    for result, value in zip(results, (0, 1.5, 7, 3), strict=True):
        assert (result.to_numpy() == value).all()
    machine.destroy_graph(handle)


@pytest.mark.parametrize("nbytes", SIZES)
def test_a_temporary_belongs_to_its_graph_until_that_is_destroyed(nbytes, machine, stream, handle):
    pool, result = pk.Pool(), pk.zeros(nbytes, "u1")
    pk.synchronize()
    with machine.capture(handle):
        for value in (6, 7):
            with pk.empty(nbytes, "u1", pool=pool, stream=stream) as temporary:
                machine.kernel_fill(temporary.pointer, value, nbytes, handle)
                machine.kernel_copy(result.pointer, temporary.pointer, nbytes, handle)
    assert {block.freed for block in pool.blocks()} == {True}
    pool.trim()
    with pk.full(nbytes, 9, "u1", pool=pool, stream=stream) as sentinel:
        replay(machine, handle)
        assert (result.to_numpy() == 7).all()
        assert (sentinel.to_numpy() == 9).all()
    machine.destroy_graph(handle)
    assert eventually(lambda: pool.blocks() == [])
    pool.trim()
    assert pool.memory_info() == (0, 0)


def test_a_copys_source_may_be_dropped_after_the_capture(machine, stream, handle):
    pool, result = pk.Pool(), pk.zeros(4096, "u1")
    with pk.leak_check():
        with pk.full(4096, 7, "u1", pool=pool) as source:
            pk.synchronize()
            with machine.capture(handle):
                pk.copy(result, source, stream=stream)
        pk.full(4096, 9, "u1", pool=pool)
        replay(machine, handle)
        machine.destroy_graph(handle)
        assert eventually(lambda: pool.blocks() == [])
    assert (result.to_numpy() == 7).all()


def test_what_the_collector_may_drop_and_a_monitor_may_ask_spoils_no_capture(machine):
    stream, other, pool = pk.Stream(), pk.Stream(), pk.Pool()
    result, source = pk.zeros(4096, "u1"), pk.zeros(4096, "u1")
    foreign = SimpleNamespace(
        __dlpack__=source.__dlpack__, __dlpack_device__=source.__dlpack_device__
    )
    garbage = [pk.Stream(), pk.Pool(initial=1), pk.Pool("pinned", initial=1)]
    garbage += [pk.zeros(8, "u1", pool=pool, stream=home) for home in (None, stream, other)]
    garbage += [np.asarray(pk.zeros(8, "u1", space="pinned")), pk.empty(8, "u1").__dlpack__()]
    garbage.append(garbage)
    pk.synchronize()
    uploaded = pk.to_device(foreign, stream=other)  # the next copy asks whether this has ended
    with machine.capture(stream.handle):
        del garbage
        gc.collect()
        result.fill(7, stream=stream)
        result.tag = f"{pool} {pool.blocks()} {uploaded}"
        pk.empty(SIZES[1], "u1", stream=stream)
        pk.empty(8, "u1", pool=pk.Pool("pinned"), stream=stream)
    replay(machine, stream.handle)
    assert (result.to_numpy() == 7).all()
    machine.destroy_graph(stream.handle)


def test_running_out_of_memory_spoils_no_capture(machine, stream, handle):
    pool = pk.Pool(limit="8 MiB")
    with machine.capture(handle):
        result = pk.full(4096, 7, "u1", pool=pool, stream=stream)
        with pytest.raises(pk.OutOfMemoryError):
            pk.empty(SIZES[1], "u1", pool=pool, stream=stream)
    replay(machine, handle)
    assert (result.to_numpy() == 7).all()
    machine.destroy_graph(handle)
