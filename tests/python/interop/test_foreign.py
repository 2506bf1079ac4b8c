"""We take other libraries' arrays without a copy, and after their pending work."""

import array as stdlib_array
import pickle
import sys
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from machines import SIM_QUEUED, write_late

import pykernels as pk

COUNT = 4096


class InterfaceArray:
    """Device bytes that `stream` may still be writing."""

    def __init__(self, pointer, stream=None, **overrides):
        self.pointer, self.stream = pointer, stream
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (COUNT,),
            "typestr": "|u1",
            "data": (pointer, False),
            "stream": stream,
        } | overrides


class DlpackArray:
    """The same, through DLPack."""

    def __init__(self, pointer, stream=None):
        self.pointer, self.stream = pointer, stream

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **options):
        assert stream != 0
        handles = (pk.ffi.cast("pk_stream", handle or 0) for handle in (stream, self.stream))
        assert pk.lib.pk_stream_wait(*handles, 0) == 0
        return pk.as_buffer(InterfaceArray(self.pointer)).__dlpack__(stream=-1, **options)


class CupyArray(DlpackArray):
    """The same, but native code takes it for CuPy's, and reads it by itself."""

    def __dlpack__(self, *, stream, **options):
        super().__dlpack__(stream=stream)
        holds_self = InterfaceArray(self.pointer, base=self)
        return pk.as_buffer(holds_self).__dlpack__(stream=-1, **options)


@pytest.fixture
def fake_cupy(monkeypatch):
    module = ModuleType("cupy")
    module.ndarray = CupyArray
    monkeypatch.setitem(sys.modules, "cupy", module)


@pytest.fixture(params=[InterfaceArray, DlpackArray, CupyArray])
def producer(request, machine, fake_cupy):
    """Makes zeroed foreign device arrays, each with a stream of its own."""

    def make():
        array = request.param(machine.allocate(COUNT), machine.stream())
        machine.fill(array.pointer, 0, COUNT, array.stream)
        machine.drain()
        return array

    return make


def through(array, *names):
    return SimpleNamespace(base=array, **{name: getattr(array, name) for name in names})


HOST_PROTOCOLS = {
    "numpy": lambda array: array,
    "memoryview": memoryview,
    "dlpack": lambda array: through(array, "__dlpack__", "__dlpack_device__"),
    "array interface": lambda array: through(array, "__array_interface__"),
}


@pytest.mark.parametrize("protocol", HOST_PROTOCOLS)
def test_as_buffer_shares_host_memory_and_keeps_it_alive(protocol):
    whole = np.zeros((4, 6), "i2")
    array, alive = whole[::-1, 1::2], weakref.ref(whole)
    buffer = pk.as_buffer(HOST_PROTOCOLS[protocol](array))
    assert (buffer.pointer, buffer.strides) == (array.ctypes.data, array.strides)
    assert (buffer.shape, buffer.dtype) == (array.shape, array.dtype)
    assert (buffer.memory_space, buffer.device) == (pk.MemorySpace.PAGEABLE, None)
    assert pk.as_buffer(buffer) is buffer
    del whole, array
    assert alive() is not None
    buffer.free()
    assert alive() is None


def test_standard_containers_are_destinations():
    numbers, text = stdlib_array.array("d", [0, 0]), bytearray(2)
    pk.copy(numbers, pk.to_device([1, 2]))
    buffer = pk.as_buffer(text)
    buffer.fill(65)
    assert (numbers.tolist(), text) == ([1, 2], b"AA")
    with pytest.raises(BufferError):
        text.extend(bytes(COUNT))


@pytest.mark.parametrize("bad", [3, np.float32(3), [1], "text", None, np.ones(2, object)])
def test_as_buffer_refuses_what_would_need_a_copy(bad):
    with pytest.raises(TypeError) as caught:
        pk.as_buffer(bad)
    assert isinstance(caught.value, pk.Error)


def test_an_old_capsule_is_taken_as_read_only():
    array = np.arange(3)
    old = SimpleNamespace(__dlpack__=lambda: array.__dlpack__(), __dlpack_device__=lambda: (1, 0))
    assert pk.to_device(old).to_numpy().tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="read-only"):
        pk.copy(old, 0)


@pytest.mark.parametrize("device_type", [1, 10])
def test_a_bad_dlpack_producer_is_refused(device_type):
    bad = SimpleNamespace(__dlpack__=lambda **_: 5, __dlpack_device__=lambda: (device_type, 0))
    with pytest.raises(BufferError, match="DLPack"):
        pk.as_buffer(bad)


@pytest.mark.backend("cpu")
@pytest.mark.parametrize("kind", [InterfaceArray, DlpackArray, CupyArray])
def test_the_cpu_backend_refuses_gpu_memory(kind, fake_cupy):
    with pytest.raises(BufferError, match="cpu backend"):
        pk.as_buffer(kind(0x1000))


@pytest.mark.parametrize(
    "flaw", [{"mask": b"\1"}, {"typestr": "|O"}, {"strides": (1, 1)}, {"shape": (-1,)}], ids=str
)
def test_a_bad_cuda_array_interface_is_refused(flaw):
    memory = pk.empty(COUNT, "u1")
    with pytest.raises(pk.Error):
        pk.as_buffer(InterfaceArray(memory.pointer, **flaw))


@pytest.mark.backend("cuda", "sim")
def test_records_survive_the_cuda_array_interface():
    values = np.array([(1, 2.5), (3, 4.5)], np.dtype("u1,f8", align=True))
    foreign = through(pk.to_device(values), "__cuda_array_interface__")
    assert pk.as_buffer(foreign).to_numpy().tolist() == values.tolist()


@pytest.mark.backend("cuda", "sim")
def test_an_array_with_elements_and_no_address_is_refused():
    with pytest.raises(BufferError, match="no memory"):
        pk.as_buffer(InterfaceArray(0))


def refusing_dlpack(buffer, error, **overrides):
    def refuse(**options):
        raise error("DLPack will not do.")

    return SimpleNamespace(
        base=buffer,
        __dlpack__=refuse,
        __dlpack_device__=buffer.__dlpack_device__,
        __cuda_array_interface__=buffer.__cuda_array_interface__ | overrides,
    )


@pytest.mark.backend("cuda", "sim")
@pytest.mark.parametrize("error", [BufferError, TypeError, ValueError, RuntimeError])
@pytest.mark.parametrize(("dtype", "version"), [("u1,f8", 3), ("M8[s]", 2), ("?", 3)])
def test_what_dlpack_refuses_comes_by_the_cuda_array_interface(dtype, version, error):
    values = np.arange(3).astype(dtype)
    foreign = refusing_dlpack(pk.to_device(values), error, version=version)
    assert pk.to_device(foreign).to_numpy().tolist() == values.tolist()


@pytest.mark.backend("cuda", "sim")
def test_an_interface_that_names_no_stream_does_not_overrule_another_refusal():
    with pytest.raises(pk.Error, match="will not do"):
        pk.as_buffer(refusing_dlpack(pk.zeros(3, "f4"), BufferError, version=2))


def current_device():
    device = pk.ffi.new("int*")
    assert pk.lib.pk_get_device(device) == 0
    return device[0]


@pytest.mark.backend("sim")
def test_dlpack_is_asked_for_the_work_on_the_arrays_device():
    memory, asked_on = pk.full(3, 7, device=1), []

    def export(**options):
        asked_on.append(current_device())
        return memory.__dlpack__(**options)

    foreign = SimpleNamespace(__dlpack__=export, __dlpack_device__=memory.__dlpack_device__)
    buffer = pk.as_buffer(foreign)
    assert buffer.to_numpy().tolist() == [7] * 3
    memory.free()
    with pytest.raises(ValueError, match="freed"):
        buffer.to_numpy()
    assert (asked_on, current_device()) == ([1, 1, 1], 0)


@pytest.mark.parametrize("own_stream", [True, False])
def test_a_copy_follows_the_producer(own_stream, producer, machine):
    array, result = producer(), np.zeros(COUNT, "u1")
    write_late(machine, array.pointer, 7, COUNT, array.stream)
    pk.copy(result, array, stream=pk.Stream() if own_stream else None)
    assert (result == 7).all()


def gathered(array):
    result = np.zeros(COUNT, "u1")
    pk.gather(result, array, range(COUNT), stream=pk.Stream())
    return result


def copied_asynchronously(array):
    result = np.zeros(COUNT, "u1")
    pk.copy_async(result, array, stream=pk.Stream()).wait()
    return result


READS = {
    "batch": lambda array: pk.to_device([array], stream=pk.Stream())[0].to_numpy(),
    "gather": gathered,
    "copy_async": copied_asynchronously,
    "prefetch": lambda array: next(pk.prefetch([array])).to_numpy(),
    "pickle": lambda array: pickle.loads(pickle.dumps(pk.as_buffer(array))).to_numpy(),
}


@pytest.mark.parametrize("read", READS)
def test_every_other_read_follows_the_producer_too(read, producer, machine):
    array = producer()
    write_late(machine, array.pointer, 7, COUNT, array.stream)
    assert (READS[read](array) == 7).all()


@pytest.mark.backend("sim")
@pytest.mark.parametrize("device", [0, 1])
def test_a_cupy_array_is_asked_on_its_own_device_and_once_if_that_is_current(
    device, fake_cupy, monkeypatch
):
    memory, asked_on = pk.full(3, 7, device=device), []

    def export(_, **options):
        asked_on.append(current_device())
        return memory.__dlpack__(**options)

    monkeypatch.setattr(CupyArray, "__dlpack__", export)
    monkeypatch.setattr(CupyArray, "__dlpack_device__", lambda _: (2, device))
    result = np.zeros(3, int)
    pk.copy(result, CupyArray(None))
    assert result.tolist() == [7] * 3
    assert asked_on[-1] == device
    assert device == 1 or len(asked_on) == 1


def test_a_write_follows_the_producer(producer, machine):
    array = producer()
    write_late(machine, array.pointer, 7, COUNT, array.stream)
    pk.copy(array, np.full(COUNT, 9, "u1"), stream=pk.Stream())
    machine.drain()
    assert (pk.as_buffer(array).to_numpy() == 9).all()


def test_a_wrapped_array_is_followed_again_at_each_copy(producer, machine):
    array = producer()
    view = pk.as_buffer(array)[1:]
    assert (view.pointer, view.device) == (array.pointer + 1, 0)
    assert view.memory_space is pk.MemorySpace.DEVICE
    for byte in (7, 8):
        write_late(machine, array.pointer, byte, COUNT, array.stream)
        assert (view.to_numpy() == byte).all()


@pytest.mark.backend("sim")
def test_exporting_a_wrapped_array_follows_its_producer(producer, machine):
    array, consumer = producer(), pk.Stream()
    buffer = pk.as_buffer(array)
    write_late(machine, array.pointer, 7, COUNT, array.stream)
    buffer.__dlpack__(stream=consumer.handle)
    consumer.synchronize()
    assert machine.count(SIM_QUEUED) == 0


@pytest.mark.backend("sim")
def test_a_workspace_takes_over_an_array_only_after_its_producer_on_any_device(machine):
    machine.drain()
    elsewhere = pk.Stream(1)
    buffer = pk.as_buffer(InterfaceArray(machine.allocate(COUNT), elsewhere.handle))
    write_late(machine, machine.allocate_pinned(COUNT), 7, COUNT, elsewhere.handle)
    pk.Workspace(device_memory=buffer)
    assert machine.count(SIM_QUEUED) == 0


@pytest.mark.backend("sim")
def test_without_a_stream_no_work_on_a_foreign_array_is_left_queued(producer, machine):
    pk.copy(producer(), pk.full(COUNT, 7, "u1"))
    assert machine.count(SIM_QUEUED) == 0


def test_without_a_stream_a_copy_to_a_foreign_array_is_complete_on_return(producer, machine):
    array, source = producer(), pk.full(COUNT, 7, "u1")
    machine.delay(0)
    pk.copy(array, source)
    unordered = pk.as_buffer(InterfaceArray(array.pointer))
    assert (unordered.to_numpy(stream=array.stream) == 7).all()


@pytest.mark.backend("sim")
@pytest.mark.parametrize("wrapped", [True, False])
def test_with_a_stream_a_foreign_array_is_held_until_the_copy_ends(wrapped, producer, machine):
    array, stream, target = producer(), pk.Stream(), pk.full(COUNT, 7, "u1")
    alive = weakref.ref(array)
    machine.stall(stream.handle)
    if wrapped:
        with pk.as_buffer(array) as buffer:
            pk.copy(target, buffer, stream=stream)
    else:
        pk.copy(target, array, stream=stream)
    del array
    pk.copy(np.empty(1), 0)
    assert alive() is not None
    machine.drain()
    stream.synchronize()
    assert alive() is None
    assert not target.to_numpy().any()
