"""Other libraries take our buffers without a copy, and in order."""

import ctypes
import hashlib
import threading
import weakref

import numpy as np
import pytest
from machines import is_live, write_late

import pykernels as pk

COUNT = 4096
HOST_EXPORTS = {"buffer protocol": np.asarray, "dlpack": np.from_dlpack}


@pytest.fixture(params=["pinned", "pageable"])
def host_space(request):
    return request.param


@pytest.fixture(params=HOST_EXPORTS)
def export(request):
    return HOST_EXPORTS[request.param]


def capsule_pointer(capsule, name):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


@pytest.mark.parametrize("key", [..., (1, 2), np.s_[::2, 1::2], np.s_[:0]], ids=str)
def test_numpy_shares_host_memory(export, host_space, key):
    buffer = pk.zeros((3, 4), "f4", space=host_space)
    view = buffer[key].T
    array = export(view)
    assert (array.shape, array.dtype) == (view.shape, view.dtype)
    view.fill(5)
    assert (array == 5).all()
    assert array.size == 0 or array.ctypes.data == view.pointer


@pytest.mark.parametrize(
    "dtype", ["?", ">i4", "c16", "M8[s]", "V3", "U2", "bfloat16", "u1,f8", np.dtype("f8,u1", True)]
)
def test_asarray_keeps_any_dtype(dtype):
    pytest.importorskip("ml_dtypes")
    buffer = pk.zeros((4, 4), dtype, space="pageable")[::-1, ::2]
    array = np.asarray(buffer)
    assert (array.dtype, array.strides) == (buffer.dtype, buffer.strides)
    assert array.ctypes.data == buffer.pointer
    assert array.flags.writeable
    assert not np.shares_memory(np.array(buffer), array)


def test_exported_memory_lives_until_the_consumer_drops_it(export, host_space):
    with pk.full(COUNT, 5, "u1", space=host_space) as buffer:
        array, pointer = export(buffer), buffer.pointer
    neighbour = pk.zeros(COUNT, "u1", space=host_space)
    assert neighbour.pointer != pointer
    assert (pk.to_device(array).to_numpy() == 5).all()
    del array
    assert not is_live(pointer)


def test_a_consumer_that_keeps_only_the_object_is_safe_from_free():
    with pk.full(COUNT, 5, "u1", space="pageable") as buffer:
        array, pointer = np.ndarray(COUNT, "u1", buffer), buffer.pointer
    del buffer
    assert is_live(pointer)
    assert (array == 5).all()
    del array
    assert not is_live(pointer)


def test_exporting_a_wrapped_array_keeps_it_alive(export):
    original = np.arange(4)
    alive = weakref.ref(original)
    with pk.as_buffer(original) as buffer:
        array = export(buffer)
    del original
    assert alive() is not None
    del array
    assert alive() is None


def test_read_only_memory_is_exported_as_such(export):
    buffer = pk.as_buffer(b"abcd")
    assert memoryview(buffer).readonly
    with pytest.raises(BufferError, match="read-only"):
        buffer.__dlpack__()
    if export is np.asarray or np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert not export(buffer).flags.writeable


def test_consumers_of_plain_bytes_need_contiguous_memory():
    buffer = pk.full((2, 4), 1, "u2", space="pageable")
    assert hashlib.sha256(buffer).digest() == hashlib.sha256(b"\1\0" * 8).digest()
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.sha256(buffer.T)


def test_the_host_is_refused_device_memory():
    buffer = pk.zeros(4, "f4")
    with pytest.raises(BufferError, match="to_numpy"):
        memoryview(buffer)
    with pytest.raises(TypeError, match="to_numpy"):
        np.asarray(buffer)


def test_a_host_export_waits_for_pending_work(export, machine):
    stream = pk.Stream()
    source = pk.full(COUNT, 7, "u1", stream=stream)
    pinned = pk.zeros(COUNT, "u1", space="pinned", stream=stream)
    machine.delay(stream.handle)
    machine.copy(pinned.pointer, source.pointer, COUNT, stream.handle)
    assert (export(pinned) == 7).all()


def test_only_gpu_memory_is_described_as_such(space):
    buffer = pk.empty(4, "f4", space=space)
    on_gpu = space == "device" and pk.backend() != "cpu"
    assert buffer.__dlpack_device__() == ((2, 0) if on_gpu else (1, 0))
    assert hasattr(buffer, "__cuda_array_interface__") == on_gpu


@pytest.mark.parametrize(
    ("version", "name"),
    [(None, b"dltensor"), ((0, 8), b"dltensor"), ((1, 0), b"dltensor_versioned")],
)
def test_an_unused_capsule_holds_the_block_until_it_dies(version, name, space):
    with pk.empty(4, "f4", space=space) as buffer:
        capsule, pointer = buffer.__dlpack__(max_version=version), buffer.pointer
    assert capsule_pointer(capsule, name)
    assert is_live(pointer)
    del capsule
    assert not is_live(pointer)


@pytest.mark.parametrize("wrapped", [True, False])
def test_the_deleter_runs_on_any_thread_without_the_gil(wrapped):
    buffer = pk.empty(4, "f4", space="pinned")
    pointer = buffer.pointer
    capsule = (pk.as_buffer(np.asarray(buffer)) if wrapped else buffer).__dlpack__()
    del buffer
    managed = capsule_pointer(capsule, b"dltensor")
    used_name = b"used_dltensor"
    assert ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), used_name) == 0
    del capsule
    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p).from_address(managed + 56)
    assert is_live(pointer)
    thread = threading.Thread(target=deleter, args=(managed,))
    thread.start()
    thread.join()
    assert not is_live(pointer)


def test_dlpack_copies_to_the_cpu_on_request():
    buffer = pk.to_device(np.arange(6).reshape(2, 3)).T
    capsule = buffer.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=True)
    flags = ctypes.c_uint64.from_address(capsule_pointer(capsule, b"dltensor_versioned") + 24)
    assert flags.value == 2
    protocol = {"__dlpack__": lambda *_, **__: capsule, "__dlpack_device__": lambda _: (1, 0)}
    buffer.fill(0)
    assert pk.as_buffer(type("Copy", (), protocol)()).to_numpy().tolist() == [
        [0, 3],
        [1, 4],
        [2, 5],
    ]


def test_dlpack_refuses_what_it_cannot_express():
    packed_field = np.zeros(4, "u1,f4")["f1"]
    for array in (np.zeros(4, ">f4"), np.zeros(4, "S4"), packed_field):
        with pytest.raises(BufferError):
            pk.as_buffer(array).__dlpack__()
    with pytest.raises(BufferError):
        pk.empty(4, "f4").__dlpack__(dl_device=(10, 0))
    if pk.backend() != "cpu":
        with pytest.raises(BufferError, match="without a copy"):
            pk.empty(4, "f4").__dlpack__(dl_device=(1, 0), copy=False)


def test_a_reversed_view_is_exported_only_as_a_copy(space):
    reverse = pk.zeros((4, 2), "f4", space=space)[::-1]
    for copy in (None, False):
        with pytest.raises(BufferError, match="negative stride"):
            reverse.__dlpack__(copy=copy)
    assert not hasattr(reverse, "__cuda_array_interface__")
    assert reverse.__dlpack__(copy=True)


@pytest.mark.backend("cuda", "sim")
@pytest.mark.parametrize(("offset", "dtype"), [(1, "f4"), (4, "c8")])
def test_misaligned_elements_are_kept_from_other_libraries_kernels(offset, dtype):
    askew = pk.zeros(64, "u1")[offset : offset + 16].view(dtype)
    with pytest.raises(BufferError, match="not aligned"):
        askew.__dlpack__()
    assert not hasattr(askew, "__cuda_array_interface__")
    assert askew.__dlpack__(copy=True)


def written_late(machine):
    """A buffer whose own stream is still to fill it with 7, and that stream."""
    stream = pk.Stream()
    buffer = pk.zeros(COUNT, "u1", stream=stream)
    stream.synchronize()
    write_late(machine, buffer.pointer, 7, COUNT, stream.handle)
    return buffer, stream


def consume(machine, pointer, stream, landing):
    """Read device memory in `stream`, ordered by nothing else."""
    machine.copy(landing.ctypes.data, pointer, COUNT, stream)
    assert pk.lib.pk_stream_synchronize(pk.ffi.cast("pk_stream", stream)) == 0
    return landing


@pytest.fixture
def landing():
    return np.asarray(pk.zeros(COUNT, "u1", space="pinned"))


@pytest.mark.parametrize("consumer", [None, 0, 1, 2, "handle"])
def test_dlpack_orders_the_consumers_stream(consumer, machine, landing):
    consumer = machine.stream() if consumer == "handle" else consumer
    buffer, _stream = written_late(machine)
    buffer.__dlpack__(stream=consumer)
    assert (consume(machine, buffer.pointer, consumer or 0, landing) == 7).all()


@pytest.mark.backend("sim")
def test_dlpack_orders_nothing_for_stream_minus_one(machine, landing):
    buffer, _stream = written_late(machine)
    buffer.__dlpack__(stream=-1)
    assert not consume(machine, buffer.pointer, 0, landing).any()


def test_the_cuda_array_interface_names_a_stream_that_has_the_pending_work(machine, landing):
    buffer, stream = written_late(machine)
    interface = buffer.__cuda_array_interface__
    stream.close()
    assert (consume(machine, interface["data"][0], interface["stream"], landing) == 7).all()


@pytest.mark.backend("cuda", "sim")
def test_the_cuda_array_interface_describes_views_and_outlasts_free():
    with pk.empty((4, 6), "f4") as buffer:
        view, pointer = buffer[1:, ::2], buffer.pointer
        assert buffer.__cuda_array_interface__["strides"] is None
        assert buffer[:0].__cuda_array_interface__["data"] == (0, False)
        assert view.__cuda_array_interface__ == {
            "version": 3,
            "shape": (3, 3),
            "strides": (24, 8),
            "typestr": "<f4",
            "descr": [("", "<f4")],
            "data": (pointer + 24, False),
            "stream": 1,
        }
    assert is_live(pointer)
    del buffer, view
    assert not is_live(pointer)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2"])
def test_the_cuda_array_interface_is_absent_for_dtypes_it_cannot_name(dtype):
    pytest.importorskip("ml_dtypes")
    assert not hasattr(pk.empty(4, dtype), "__cuda_array_interface__")


def test_an_exported_block_is_not_reissued_under_a_consumers_unknown_stream(machine):
    with pk.empty(COUNT, "u1") as old:
        old.__dlpack__()
        write_late(machine, old.pointer, 7, COUNT, machine.stream())
    new = pk.zeros(COUNT, "u1")
    machine.drain()
    assert not new.to_numpy().any()
