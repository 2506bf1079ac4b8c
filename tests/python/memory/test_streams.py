"""Stream arguments, and the order of copies and frees."""

import ctypes
import os
import sys
import weakref

import numpy as np
import pytest
from machines import SIM_STREAMS, write_late

import pykernels as pk

COUNT = 4096


class Protocol:
    def __init__(self, handle):
        self.__cuda_stream__ = lambda: (0, handle)


def library_stream(**attributes):
    return type("Stream", (), attributes)()


STREAM_KINDS = {
    "int": int,
    "numpy int": np.uint64,
    "protocol": Protocol,
    "torch": lambda handle: library_stream(cuda_stream=handle),
    "cupy": lambda handle: library_stream(ptr=handle),
    "numba": lambda handle: library_stream(handle=ctypes.c_void_p(handle)),
}


def test_a_stream_describes_itself():
    stream = pk.Stream()
    assert stream.device == 0
    assert stream.__cuda_stream__() == (0, stream.handle)
    assert repr(stream) == f"<pykernels.Stream on device 0, {stream.handle:#x}>"
    assert stream.handle not in (0, 1, 2, pk.Stream(device=0).handle)


def test_a_closed_stream_raises_and_never_falls_back_to_the_default_one():
    with pk.Stream() as stream:
        buffer = pk.full(4, 3, stream=stream)
    stream.close()
    uses = [
        stream.synchronize,
        stream.__cuda_stream__,
        lambda: stream.wait(None),
        lambda: pk.Stream().wait(stream),
        lambda: pk.empty(1, "u1", stream=stream),
        lambda: buffer.fill(0, stream=stream),
        lambda: buffer.record_stream(stream),
        lambda: buffer.to_numpy(stream=stream),
        lambda: buffer.__dlpack__(stream=stream),
        lambda: pk.copy_many([], [], stream=stream),
        lambda: pk.copy_async(buffer, 0, stream=stream),
        lambda: pk.copy_async(buffer, 3).wait(stream),
        lambda: pk.prefetch([], stream=stream),
    ]
    for use in uses:
        with pytest.raises(ValueError, match="closed"):
            use()
    assert buffer.to_numpy().tolist() == [3] * 4


def test_a_foreign_stream_that_has_lost_its_handle_is_not_the_default_one():
    pk.empty(1, "u1", stream=STREAM_KINDS["numba"](0))
    with pytest.raises(ValueError, match="closed"):
        pk.empty(1, "u1", stream=library_stream(handle=None))


@pytest.mark.parametrize("bad", [-1, 2**64, 1.0, True, "0", np.zeros(1, int), library_stream()])
def test_what_is_no_stream_is_refused(bad):
    with pytest.raises(pk.Error, match="stream"):
        pk.empty(1, "u1", stream=bad)


@pytest.mark.parametrize("kind", STREAM_KINDS)
def test_a_copy_runs_after_the_work_in_its_stream(kind, machine):
    handle, buffer = machine.stream(), pk.zeros(COUNT, "u1")
    pk.synchronize()
    write_late(machine, buffer.pointer, 7, COUNT, handle)
    assert (buffer.to_numpy(stream=STREAM_KINDS[kind](handle)) == 7).all()


@pytest.mark.parametrize("ours", [True, False])
def test_a_copy_follows_the_stream_that_a_buffer_was_made_on(ours, machine):
    stream = pk.Stream() if ours else Protocol(machine.stream())
    buffer = pk.zeros(COUNT, "u1", stream=stream)
    write_late(machine, buffer.pointer, 7, COUNT, stream.__cuda_stream__()[1])
    assert (buffer.to_numpy() == 7).all()


def test_a_copy_follows_recorded_streams(machine):
    stream, buffer = pk.Stream(), pk.empty(COUNT, "u1")
    buffer[1:].record_stream(stream)
    write_late(machine, buffer.pointer, 7, COUNT, stream.handle)
    assert (buffer.to_numpy() == 7).all()


def test_a_copy_follows_our_copies_on_other_streams(machine):
    first, second = pk.Stream(), pk.Stream()
    source, target = pk.full(COUNT, 7, "u1"), pk.zeros(COUNT, "u1")
    machine.delay(first.handle)
    pk.copy(target, source, stream=first)
    assert (target.to_numpy(stream=second) == 7).all()


def test_wait_orders_one_stream_after_another(machine):
    producer, consumer, buffer = machine.stream(), pk.Stream(), pk.zeros(COUNT, "u1")
    pk.synchronize()
    write_late(machine, buffer.pointer, 7, COUNT, producer)
    consumer.wait(producer)
    assert (buffer.to_numpy(stream=consumer) == 7).all()


@pytest.mark.parametrize("whole_device", [True, False])
def test_synchronize_waits(whole_device, machine):
    stream, pinned = pk.Stream(), np.asarray(pk.zeros(COUNT, "u1", space="pinned"))
    source = pk.full(COUNT, 7, "u1", stream=stream)
    machine.delay(stream.handle)
    machine.copy(pinned.ctypes.data, source.pointer, COUNT, stream.handle)
    (pk.synchronize if whole_device else stream.synchronize)()
    assert (pinned == 7).all()


def test_a_block_is_not_reissued_while_its_closed_stream_still_writes(machine):
    with pk.Stream() as stream, pk.empty(COUNT, "u1", stream=stream) as old:
        write_late(machine, old.pointer, 7, COUNT, stream.handle)
        stream.close()
    new = pk.zeros(COUNT, "u1")
    machine.drain()
    assert not new.to_numpy().any()


@pytest.mark.parametrize("recorded", [True, False])
def test_a_foreign_stream_lives_as_long_as_the_block(recorded):
    ours = pk.Stream()
    stream = Protocol(ours.handle)
    alive = weakref.ref(stream)
    buffer = pk.empty(4, "u1", stream=None if recorded else stream)
    if recorded:
        buffer.record_stream(stream)
    del stream
    assert alive() is not None
    buffer.free()
    assert alive() is None


def test_streams_cannot_be_recorded_on_foreign_memory():
    with pytest.raises(ValueError, match="another library"):
        pk.as_buffer(np.ones(3)).record_stream(None)


@pytest.mark.backend("sim")
def test_a_dropped_stream_is_destroyed(machine):
    stream = pk.Stream()
    before = machine.count(SIM_STREAMS)
    del stream
    assert machine.count(SIM_STREAMS) == before - 1


@pytest.mark.backend("sim")
def test_the_device_is_the_named_one_or_the_streams():
    for options in ({"device": 1}, {"stream": pk.Stream(1)}):
        buffer = pk.to_device([1, 2], **options)
        assert buffer.device == buffer[1:].device == pk.empty(0, "u1", **options).device == 1
        assert buffer.__dlpack_device__() == (2, 1)
        assert pk.to_device(buffer, device=0).to_numpy().tolist() == [1, 2]


@pytest.mark.backend("sim")
def test_a_stream_that_is_closed_during_its_capture_goes_afterwards(machine):
    count = machine.controls.pk_sim_count
    before = count(SIM_STREAMS)
    stream = pk.Stream()
    with machine.capture(stream.handle):
        stream.close()
    pk.synchronize()
    assert count(SIM_STREAMS) == before


@pytest.mark.gpu
def test_after_a_warm_up_the_first_strided_copy_waits_for_no_other_stream(run_python):
    source = """
    import numpy as np, pykernels as pk
    from machines import Gpu

    machine, stream, other = Gpu(), pk.Stream(), pk.Stream()
    src = pk.to_device(np.arange(12).reshape(3, 4), stream=stream)
    dst = pk.empty((4, 3), "f4", stream=stream)
    ends = [pk.empty(1, "u1", stream=other) for _ in range(2)]
    pk.warm_up()
    machine.stall(other.handle)
    pending = pk.copy_async(*ends, stream=other)
    pk.copy(dst, src.T, stream=stream)
    stream.synchronize()
    print(pending.done())
    machine.close()
    """
    assert run_python(source, PYTHONPATH=os.pathsep.join(sys.path)) == "False\n"
