"""Memory that goes to someone who cannot follow our streams has its pending work done first."""

import numpy as np
import pytest
from machines import SIM_QUEUED, returns_only_after_drain, write_late

import pykernels as pk
from pykernels import _pickling

COUNT = 4096


@pytest.fixture(autouse=True)
def nothing_is_pending():
    pk.warm_up()
    pk.synchronize()


def read_in(machine, stream, pointer):
    """Return the values that another library's work in `stream` finds at a device address."""
    landing = machine.allocate_pinned(COUNT)
    machine.copy(landing, pointer, COUNT, stream.handle if stream else 0)
    waiter = pk.Stream()
    waiter.wait(stream)
    waiter.synchronize()
    return set(pk.ffi.buffer(pk.ffi.cast("char*", landing), COUNT)[:])


@pytest.mark.backend("sim")
def test_a_copy_that_is_exported_without_ordering_is_complete(machine):
    buffer = pk.full(COUNT, 7, "u1")
    capsule = buffer.__dlpack__(stream=-1, copy=True)
    assert machine.count(SIM_QUEUED) == 0
    del capsule


def test_an_export_without_ordering_waits_for_a_background_copy(machine):
    buffer, stream = pk.empty(COUNT, "u1"), pk.Stream()
    machine.stall(stream.handle)
    transfer = pk.copy_async(buffer, np.full(COUNT, 7, "u1"), stream=stream)
    returns_only_after_drain(machine, lambda: buffer.__dlpack__(stream=-1))
    assert transfer.done()


def test_the_default_stream_sees_the_pending_work_of_a_struct(machine):
    stream = pk.Stream()
    buffer = pk.zeros(COUNT // 4, "i4", stream=stream)
    write_late(machine, buffer.pointer, 7, COUNT, stream.handle)
    assert read_in(machine, None, buffer.struct.pointer) == {7}


def test_what_the_default_stream_writes_through_a_struct_is_followed(machine):
    stream = pk.Stream()
    buffer = pk.zeros(COUNT // 4, "i4", stream=stream)
    write_late(machine, buffer.struct.pointer, 7, COUNT, 0)
    assert (buffer.to_numpy(stream=stream) == 0x07070707).all()


def test_a_buffer_that_is_loaded_from_device_memory_is_ready_on_any_stream(machine):
    frame, stream = pk.full(COUNT, 7, "u1"), pk.Stream()
    machine.delay(0)
    loaded = _pickling.load_buffer(*_pickling.describe(frame), frame)
    assert read_in(machine, stream, loaded.pointer) == {7}
