"""What a NumPy or torch user expects of an array, checked against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pykernels as pk

SHAPE = 3, 4, 5


def both(space, shape=SHAPE, dtype="i4"):
    array = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    buffer = pk.empty(shape, dtype, space=space)
    pk.copy(buffer, array)
    return buffer, array


@given(
    arrays.basic_indices(SHAPE, allow_newaxis=True), st.sampled_from(["scalar", "list", "array"])
)
def test_assignment_converts_and_broadcasts(space, key, kind):
    buffer, array = both(space)
    values = -np.arange(array[key].size).reshape(array[key].shape) * 1.5
    value = {"scalar": 2.9, "list": values.tolist() if values.size else 1, "array": values}[kind]
    buffer[key] = array[key] = value
    assert np.array_equal(buffer.to_numpy(), array)


def test_a_buffer_may_be_assigned_from_itself(space):
    buffer, array = both(space)
    buffer[1:], array[1:] = buffer[:-1], array[:-1]
    assert np.array_equal(buffer.to_numpy(), array)


@pytest.mark.parametrize(
    ("key", "value", "kind"),
    [(9, 0, IndexError), ([0, 1], 0, IndexError), (0, [1, 2], ValueError), (0, "x", ValueError)],
)
def test_a_bad_assignment_writes_nothing(key, value, kind):
    buffer, array = both("device")
    with pytest.raises(kind):
        buffer[key] = value
    assert np.array_equal(buffer.to_numpy(), array)


@pytest.mark.parametrize("dtype", [None, "f2", "u1", "S"])
def test_astype_and_copy_give_a_new_buffer_in_the_same_place(space, dtype):
    buffer, array = both(space)
    new = buffer.T.copy() if dtype is None else buffer.T.astype(dtype)
    expected = array.T.astype(dtype or array.dtype, order="C")
    buffer.fill(0)
    assert (new.memory_space, new.device) == (buffer.memory_space, buffer.device)
    assert (new.dtype, new.strides, new.itemsize) == (
        expected.dtype,
        expected.strides,
        expected.itemsize,
    )
    assert np.array_equal(new.to_numpy(), expected)


@pytest.mark.parametrize("axes", [(), (None,), (1, 2, 0), ((-1, 0, 1),), ([0, 2, 1],)])
def test_transpose_is_a_view(axes):
    buffer, array = both("device")
    assert buffer.transpose(*axes).pointer == buffer.pointer
    assert np.array_equal(buffer.transpose(*axes).to_numpy(), array.transpose(*axes))


@pytest.mark.parametrize("axes", [(0, 1), (0, 0, 1), (0, 1, 3), (0, 1, 2, 3), (0, 1, "2")])
def test_transpose_needs_each_axis_once(axes):
    with pytest.raises(pk.Error):
        both("device")[0].transpose(*axes)


def test_item_is_a_python_scalar(space):
    buffer, _ = both(space)
    assert (buffer[1, 2, 3].item(), type(buffer[:1, 0, 0].item())) == (33, int)
    with pytest.raises(ValueError, match="not 60"):
        buffer.item()


@pytest.mark.parametrize("shape", [(), (0, 3), SHAPE, (2000,), (7, 8, 9, 2, 6), (50, 1, 50)])
@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_str_is_numpys(space, shape, dtype):
    buffer, array = both(space, shape, dtype)
    assert (str(buffer), str(buffer.T)) == (str(array), str(array.T))
    buffer.free()
    assert str(buffer) == repr(buffer)


def test_str_of_a_vast_view_fetches_only_its_corners():
    vast = np.broadcast_to(np.float32(2), (1 << 20, 1 << 20))
    assert str(pk.as_buffer(vast)) == str(vast)


def test_repr_does_not_wait(machine):
    with pk.Stream() as stream:
        buffer = pk.zeros(4, "u1", stream=stream)
        machine.stall(stream.handle)
        assert "shape=(4,)" in repr(buffer)
        machine.drain()


def test_empty_like_keeps_what_is_not_given(space):
    buffer, array = both(space)
    for like in pk.empty_like(buffer.T), pk.empty_like(array.T, space=space):
        assert (like.shape, like.dtype, like.memory_space) == (
            SHAPE[::-1],
            "i4",
            buffer.memory_space,
        )
    other = pk.empty_like(buffer, "f8", device=0)
    assert (other.dtype, other.device) == ("f8", 0)


def test_a_buffer_is_a_sequence(space):
    buffer = pk.empty(3, "i8", space=space)
    buffer[...] = np.array([2, 3, 4])
    assert [int(element) for element in reversed(buffer)] == [4, 3, 2]
    assert pk.empty(buffer).shape == (2, 3, 4)


def test_there_is_no_arithmetic():
    with pytest.raises(TypeError):
        pk.zeros(2, "f4") + 1


@pytest.mark.parametrize("spelling", ["cuda", "cuda:0", "torch"])
def test_devices_may_be_spelled_as_in_torch(spelling):
    device = pytest.importorskip("torch").device("cuda", 0) if spelling == "torch" else spelling
    made = [
        pk.empty(1, "u1", device=device),
        pk.to_device([np.ones(1)], device=device)[0],
        next(pk.prefetch([np.ones(1)], device=device)),
        *(kind(device=device) for kind in (pk.Pool, pk.Stream, pk.Workspace, pk.default_pool)),
    ]
    pk.synchronize(device)
    assert [thing.device for thing in made] == [0] * 7


@pytest.mark.parametrize(
    ("device", "words"), [("cpu", "space="), ("cuda:x", "cuda:N"), ("cuda:99", "99")]
)
def test_other_spellings_are_refused(device, words):
    with pytest.raises(ValueError, match=words):
        pk.empty(1, "u1", device=device)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "int64", "bool", "float8_e5m2"])
def test_dtypes_may_be_torchs(name):
    dtype = getattr(pytest.importorskip("torch"), name)
    buffer = pk.to_device(np.ones(8), dtype)
    made = (
        buffer,
        pk.zeros(1, dtype),
        pk.full(1, 1, dtype),
        buffer.astype(dtype),
        buffer.view(dtype),
    )
    assert {thing.dtype.name for thing in (*made, buffer.to_numpy(dtype))} == {name}
