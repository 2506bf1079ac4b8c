"""copy, to_device and to_numpy behave as their NumPy counterparts."""

import array as stdlib_array
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from machines import SIM_BLOCKED_THREADS, is_live

import pykernels as pk

MIB = 2**20
RECORD = np.dtype([("a", "u1"), ("b", ">f8"), ("c", "i2", (3,))])


def random_bytes(count):
    return np.frombuffer(np.random.default_rng(count).bytes(count), "u1")


@pytest.mark.parametrize("count", [1, 4097, 9 * MIB + 3])
def test_bytes_survive_a_trip_through_every_space(count, space):
    data = random_bytes(count)
    middle = pk.empty(count + 1, "u1", space=space)[1:]
    pk.copy(middle, pk.to_device(data))
    assert np.array_equal(pk.to_device(middle).to_numpy(), data)


def test_to_device_gives_c_order_and_the_machines_byte_order():
    source = np.arange(24, dtype=">f8").reshape(4, 6).T[::-1, ::2]
    buffer = pk.to_device(source)
    assert (buffer.dtype, buffer.strides) == (np.dtype("f8"), (16, 8))
    assert np.array_equal(buffer.to_numpy(), source)
    assert buffer.to_numpy(">i4").tobytes() == source.astype(">i4").tobytes()
    assert pk.to_device(source, ">f4").to_numpy().tobytes() == source.astype(">f4").tobytes()


@pytest.mark.parametrize("dtype", [">f8", ">i4"])
def test_big_endian_values_survive_every_way_there_and_back(dtype, space):
    values = np.arange(1, 7).astype(dtype)
    swapped = pk.full(6, values, space=space)
    results = [swapped, pk.to_device(values), pk.to_device(swapped), pk.to_device(values, dtype)]
    results += [*pk.to_device([values], dtype), *pk.prefetch([values])]
    for target in (dtype, values.dtype.newbyteorder()):
        results += [pk.zeros(6, target, space=space) for _ in range(2)]
        pk.copy_async(results[-1], values).wait()
        pk.gather(results[-2], swapped, np.arange(6, dtype=">i2"))
    for result in results:
        assert result.to_numpy().tolist() == values.tolist()
        assert result.to_numpy(dtype).tobytes() == values.tobytes()
    with pytest.raises(BufferError):
        swapped.__dlpack__()
    with pytest.raises(ValueError, match="math domain"):
        _ = swapped.struct


@pytest.mark.parametrize(
    "source",
    [3, 2.5, True, np.float16(2), [[1, 2], [3, 4]], range(3), stdlib_array.array("h", [7])],
)
def test_to_device_takes_what_numpy_takes(source):
    result, model = pk.to_device(source).to_numpy(), np.asarray(source)
    assert (result.dtype, result.tolist()) == (model.dtype, model.tolist())


SOURCES = [1, -1, 300, 1.5, 2j, True, np.float64(2), [1, 2, 3], [0.5], np.ones((1, 1, 3), "i1")]


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("casting", ["no", "safe", "same_kind", "unsafe"])
@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
def test_casting_and_broadcasting_are_copytos(dtype, casting):
    for source in SOURCES:
        model, buffer = np.full((2, 3), 9, dtype), pk.full((2, 3), 9, dtype)
        try:
            np.copyto(model, source, casting)
        except (TypeError, OverflowError) as error:
            builtin = TypeError if isinstance(error, TypeError) else OverflowError
            with pytest.raises(builtin) as caught:
                pk.copy(buffer, source, casting=casting)
            assert isinstance(caught.value, pk.Error)
        else:
            pk.copy(buffer, source, casting=casting)
        assert buffer.to_numpy().tolist() == model.tolist()


BAD_COPIES = {
    "shapes": (ValueError, lambda dst: pk.copy(dst, np.ones(3))),
    "larger source": (ValueError, lambda dst: pk.copy(dst, np.ones((2, 4)))),
    "casting rule": (ValueError, lambda dst: pk.copy(dst, np.ones(4), casting="any")),
    "objects": (TypeError, lambda dst: pk.copy(dst, np.ones(4, object), casting="unsafe")),
    "None": (TypeError, lambda dst: pk.copy(dst, None)),
    "ragged": (ValueError, lambda dst: pk.copy(dst, [1, [2, 3]])),
    "list as destination": (TypeError, lambda dst: pk.copy([0] * 4, dst)),
    "objects as destination": (TypeError, lambda dst: pk.copy(np.ones(4, object), dst)),
    "stream": (TypeError, lambda dst: pk.copy(dst, 1, stream="default")),
    "out of another shape": (ValueError, lambda dst: dst.to_numpy(out=np.ones((2, 4)))),
    "out of another kind": (TypeError, lambda dst: dst.to_numpy(out=np.ones(4, int))),
    "out and dtype": (ValueError, lambda dst: dst.to_numpy("f4", out=np.ones(4))),
    "out and pinned": (ValueError, lambda dst: dst.to_numpy(out=np.ones(4), pinned=True)),
    "out of no array": (TypeError, lambda dst: dst.to_numpy(out=dst)),
}


@pytest.mark.parametrize("name", BAD_COPIES)
def test_a_bad_copy_raises_and_changes_nothing(name):
    builtin, call = BAD_COPIES[name]
    buffer = pk.full(4, 7.0)
    with pytest.raises(builtin) as caught:
        call(buffer)
    assert isinstance(caught.value, pk.Error)
    assert buffer.to_numpy().tolist() == [7] * 4


WRITES = [
    pk.copy,
    pk.copy_async,
    lambda dst, src: pk.copy_many([dst], [src]),
    lambda dst, src: pk.gather(dst, src, range(len(src))),
    lambda dst, _: pk.as_buffer(dst).fill(0),
]


def test_read_only_memory_is_a_source_but_no_destination():
    data = np.frombuffer(b"abcd", "u1")
    assert pk.to_device(data).to_numpy().tobytes() == b"abcd"
    for target in (data, b"abcd", pk.as_buffer(data), pk.as_buffer(data)[1:]):
        for write in WRITES:
            with pytest.raises(ValueError, match="read-only"):
                write(target, pk.zeros(len(target), "u1"))
    with pytest.raises(ValueError, match="read-only"):
        pk.zeros(4, "u1").to_numpy(out=data)
    assert data.tobytes() == b"abcd"


@pytest.mark.parametrize("dtype", [RECORD, "M8[ms]", ">m8[s]", "S5", ">U2", "V3", "g"], ids=str)
def test_plain_bytes_are_copied_as_they_are(dtype):
    source = random_bytes(12 * np.dtype(dtype).itemsize).view(dtype)
    result = pk.to_device(source)[::-1].to_numpy()
    assert result.dtype == source.dtype
    assert result.view("u1").reshape(12, -1)[::-1].tobytes() == source.view("u1").tobytes()


@pytest.mark.parametrize(
    ("old", "new"),
    [("M8[s]", "M8[ms]"), ("M8[s]", ">M8[s]"), ("S3", "U5"), ("g", "f4"), ("i8", "m8[s]")],
)
def test_plain_bytes_are_converted_and_never_reinterpreted(old, new):
    source = np.array([1, 20, 300]).astype(old)
    target = pk.empty(3, new)
    pk.copy(target, pk.to_device(source), casting="unsafe")
    assert target.to_numpy().tolist() == source.astype(new).tolist()


def test_records_of_another_byte_order_keep_their_values():
    source = np.array([(1, 2.5), (3, 4.5)], [("a", ">i4"), ("b", ">f8")])
    assert pk.to_device(source, source.dtype.newbyteorder()).to_numpy().tolist() == source.tolist()


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_the_dtypes_of_ml_dtypes_keep_their_values(dtype):
    pytest.importorskip("ml_dtypes")
    assert pk.to_device([0.5, -2, 12], dtype).to_numpy("f4").tolist() == [0.5, -2, 12]


def test_overlapping_ends_act_as_if_the_source_were_read_first(space):
    model = np.arange(1000)
    buffer = pk.empty(1000, int, space=space)
    pk.copy(buffer, model)
    for dst, src in [(np.s_[1:], np.s_[:-1]), (np.s_[::-1], np.s_[:])]:
        pk.copy(buffer[dst], buffer[src])
        model[dst] = model[src].copy()
    assert np.array_equal(buffer.to_numpy(), model)


def test_to_numpy_always_copies(space):
    buffer = pk.full(4, 3, "i4", space=space)
    result = buffer.to_numpy()
    buffer.fill(0)
    assert result.flags.owndata
    assert result.tolist() == [3] * 4


def test_to_numpy_fills_and_returns_out():
    whole = np.zeros(6)
    out = whole[::2]
    assert pk.to_device([1, 2, 3]).to_numpy(out=out) is out
    assert whole.tolist() == [1, 0, 2, 0, 3, 0]


def test_a_pinned_result_owns_its_block():
    result = pk.to_device([1, 2, 3]).to_numpy("f4", pinned=True)
    assert result.tolist() == [1, 2, 3]
    assert pk.as_buffer(result).memory_space is pk.MemorySpace.HOST
    pointer = result.ctypes.data
    del result
    assert not is_live(pointer)


def test_many_threads_copy_at_once():
    def round_trips(seed):
        data = random_bytes(MIB * seed + seed)
        with pk.Stream() as stream:
            trips = (pk.to_device(data, stream=stream).to_numpy() for _ in range(3))
            return all(np.array_equal(trip, data) for trip in trips)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(round_trips, range(1, 7)))


@pytest.mark.backend("sim")
def test_a_running_copy_outlives_a_free_and_a_close_on_another_thread(machine):
    stream = pk.Stream()
    buffer = pk.full(64, 5, "u1", stream=stream)
    pointer, result = buffer.pointer, np.zeros(64, "u1")
    machine.stall(stream.handle)
    reader = threading.Thread(target=lambda: pk.copy(result, buffer[:], stream=stream))
    reader.start()
    while reader.is_alive() and machine.count(SIM_BLOCKED_THREADS) == 0:
        time.sleep(0)
    buffer.free()
    stream.close()
    assert is_live(pointer)
    machine.drain()
    reader.join()
    assert result.tolist() == [5] * 64
    assert not is_live(pointer)
