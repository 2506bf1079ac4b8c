"""Buffers pickle and copy by value."""

import copy
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from machines import write_late
from places import DATA

import pykernels as pk
from pykernels._pickling import load_buffer

SAMPLE = DATA / "buffers-v1.pickle"
SPACES = {
    "device": pk.MemorySpace.DEVICE,
    "pinned": pk.MemorySpace.HOST,
    "pageable": pk.MemorySpace.PAGEABLE,
}
VIEWS = {
    "whole": lambda a: a,
    "fortran": lambda a: a.T,
    "inner": lambda a: a[1],
    "strided": lambda a: a[::-1, 1:, ::2],
    "strided fortran": lambda a: a.T[::2],
    "0-d": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:, :0],
}
RECORD = np.dtype([("id", ">u2"), ("at", "<f8", (2,)), ("name", "S3")], align=True)
DTYPES = ["?", ">i4", "<c16", "M8[ms]", "U3", RECORD, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]


def filled(values, space):
    buffer = pk.empty(values.shape, values.dtype, space=space)
    pk.copy(buffer, values)
    return buffer


def out_of_band(buffer):
    frames = []
    return pickle.loads(pickle.dumps(buffer, 5, buffer_callback=frames.append), buffers=frames)


def in_band(protocol):
    return lambda buffer: pickle.loads(pickle.dumps(buffer, protocol))


WAYS = {f"protocol {number}": in_band(number) for number in range(pickle.HIGHEST_PROTOCOL + 1)}
WAYS |= {"out of band": out_of_band, "copy": copy.copy, "deepcopy": copy.deepcopy}


@pytest.fixture(params=["protocol 4", "out of band", "copy"])
def clone(request):
    return WAYS[request.param]


@pytest.mark.parametrize("way", WAYS)
def test_values_space_and_order_survive_and_nothing_is_shared(way, space):
    values = np.arange(24, dtype="f4").reshape(2, 3, 4)
    original = filled(values, space)
    for name, view in VIEWS.items():
        result, expected = WAYS[way](view(original)), view(values)
        assert (result.memory_space, result.dtype) == (SPACES[space], values.dtype)
        assert np.array_equal(result.to_numpy(), expected), name
        if expected.size:
            assert result.strides == expected.copy("A").strides, name
        result.fill(-1)
    assert np.array_equal(original.to_numpy(), values)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_any_dtype_survives(dtype, clone, space):
    values = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for view in VIEWS.values():
        result = clone(view(filled(values, space)))
        assert result.dtype == values.dtype
        assert np.array_equal(result.to_numpy(), view(values))


def test_read_only_foreign_memory_gives_a_writable_buffer_of_ours(clone):
    result = clone(pk.as_buffer(np.broadcast_to(np.arange(3), (2, 3))))
    result[0].fill(7)
    assert result.to_numpy().tolist() == [[7, 7, 7], [0, 1, 2]]
    clone(pk.as_buffer(b"abc")).fill(0)


@pytest.mark.parametrize("space", ["pinned", "pageable"])
def test_out_of_band_host_memory_is_not_copied_and_outlives_a_free(space):
    buffer, frames = pk.full((3, 4), 7, "i2", space=space), []
    pickled = pickle.dumps(buffer.T, 5, buffer_callback=frames.append)
    assert [np.asarray(frame).ctypes.data for frame in frames] == [buffer.pointer]
    buffer.free()
    pk.zeros((3, 4), "i2", space=space)
    assert (pickle.loads(pickled, buffers=frames).to_numpy() == 7).all()


def test_out_of_band_only_device_memory_needs_a_host_copy(space):
    buffer = pk.zeros(2**22, "u1", space=space)
    tracemalloc.start()
    try:
        out_of_band(buffer)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert round(peak / buffer.nbytes) == (space == "device")


@pytest.mark.parametrize("space", ["device", "pinned"])
def test_pending_work_is_followed(clone, space, machine):
    stream = pk.Stream()
    buffer = pk.zeros(4096, "u1", space=space, stream=stream)
    for byte, view in enumerate([buffer, buffer[::2]], start=1):
        write_late(machine, buffer.pointer, byte, buffer.nbytes, stream.handle)
        assert (clone(view).to_numpy() == byte).all()


def test_a_loaded_buffer_is_ready_on_any_stream(machine):
    stream, witness = pk.Stream(), pk.zeros(4096, "u1", space="pinned")
    seen = np.asarray(witness)
    loaded = out_of_band(pk.full(4096, 7, "u1"))
    machine.copy(witness.pointer, loaded.pointer, 4096, stream.handle)
    stream.synchronize()
    assert (seen == 7).all()


@pytest.mark.parametrize("space", ["device", "pinned"])
def test_the_result_outlives_an_attached_workspace(clone, space):
    with pk.Workspace("1 MiB", "1 MiB"):
        result = clone(pk.full(5, 7, "i4", space=space))
    assert result.to_numpy().tolist() == [7] * 5


@pytest.mark.backend("sim")
def test_a_load_takes_the_current_device_and_a_copy_the_originals():
    first, second = pk.zeros(3, "u1"), pk.zeros(3, "u1", device=1)
    assert (out_of_band(second).device, copy.copy(second).device) == (0, 1)
    assert pk.lib.pk_set_device(1) == 0
    assert (out_of_band(first).device, copy.deepcopy(first).device) == (1, 0)


@pytest.mark.backend("sim")
def test_a_copy_on_the_device_does_not_involve_the_host(machine):
    buffer = pk.full(4096, 7, "u1")
    machine.stall(0)
    first, second = copy.deepcopy([buffer, buffer])
    machine.drain()
    assert first is second is not buffer
    assert (first.to_numpy() == 7).all()


def test_a_pickle_loads_on_the_cpu_backend_with_nothing_imported(run_python):
    pickled = pickle.dumps(pk.full(2, 1.5, "bfloat16"))
    source = f"""
        import pickle
        buffer = pickle.loads({pickled!r})
        print(buffer.memory_space.name, buffer.dtype, buffer.to_numpy("f4").tolist())
    """
    assert run_python(source, PYKERNELS_BACKEND="cpu") == "DEVICE bfloat16 [1.5, 1.5]\n"


def test_a_freed_buffer_is_refused(clone, space):
    buffer = pk.empty(3, "u1", space=space)
    buffer.free()
    with pytest.raises(ValueError, match="freed"):
        clone(buffer)


@pytest.mark.parametrize("name", [n for n in pk.__all__ if isinstance(getattr(pk, n), type)])
def test_a_public_class_is_pickled_under_its_public_name(name):
    homes = b"pykernels", b"pykernels.integrations.dask"  # which claims MemoryBuffer once imported
    stored = pickle.dumps(getattr(pk, name), 0)
    assert stored.split()[0][1:] in homes and pickle.loads(stored) is getattr(pk, name)


def test_an_old_pickle_of_a_class_that_has_moved_loads_with_nothing_imported(run_python):
    source = (
        r"import pickle; print(repr(pickle.loads(b'cpykernels._enums\nMemorySpace\n(I2\ntR.')))"
    )
    assert run_python(source) == repr(pk.MemorySpace(2)) + "\n"


def test_the_stored_sample_of_version_1_loads():
    """It holds a pickle for each of the protocols 0 to 5. Never write it again."""
    with SAMPLE.open("rb") as file:
        samples = [pickle.load(file) for _ in range(6)]
    for sample in samples:
        found = {
            name: (item.memory_space.name, item.dtype, item.shape, item.to_numpy().tolist())
            for name, item in sample.items()
        }
        assert found == {
            "fortran": ("DEVICE", "<f4", (3, 2), [[0, 3], [1, 4], [2, 5]]),
            "big-endian": ("HOST", ">i2", (2,), [1, -2]),
            "records": ("PAGEABLE", [("id", "u1"), ("x", ">f8")], (1,), [(1, 2.5)]),
            "0-d": ("DEVICE", ml_dtypes.bfloat16, (), 1.5),
            "empty": ("DEVICE", "u1", (0, 3), []),
        }
        assert sample["fortran"].strides == (4, 12)


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ((2, "anything"), "version 2.*Upgrade"),
        ((1, "device", "i2", (3,), "C", bytes(5)), "needs 6 bytes.* 5"),
        ((1, "device", "i2", (3,), "C", bytes(7)), "needs 6 bytes.* 7"),
        ((1, "device", "i2", (2**60,), "C", b""), "needs"),
        ((1, "device", "u1", (-1, -1), "C", b"a"), "negative"),
        ((1, "device", "O", (1,), "C", bytes(8)), "Python objects"),
        ((1, "moon", "u1", (1,), "C", b"a"), "moon"),
        ((1, "device", "u1", (1,), "K", b"a"), "order"),
        ((1, "device", "u1", (2,), "C", memoryview(b"abcd")[::2]), "contiguous"),
        ((1, "device"), "values"),
    ],
)
def test_a_bad_pickle_is_a_clear_error(arguments, mention):
    with pytest.raises(pk.Error, match=mention):
        load_buffer(*arguments)
