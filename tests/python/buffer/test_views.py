"""Views select what NumPy's do."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import pykernels as pk


@st.composite
def views(draw):
    """An array's view, and the same view of a buffer over that array."""
    shape = draw(npst.array_shapes(min_dims=0, max_dims=5, min_side=1, max_side=4))
    array = np.arange(np.prod(shape, dtype=int), dtype="i4").reshape(shape)
    key = draw(npst.basic_indices(shape, allow_newaxis=True))
    key = key if isinstance(key, tuple) else (key,)
    # With an ellipsis, NumPy gives a 0-d view instead of a scalar.
    model, view = array[key if ... in key else (*key, ...)], pk.as_buffer(array)[key]
    return (model.T, view.T) if draw(st.booleans()) else (model, view)


def assert_same_view(view, model):
    assert (view.shape, view.dtype) == (model.shape, model.dtype)
    assert view.to_numpy().tobytes() == model.tobytes()
    assert model.size == 0 or view.pointer == model.ctypes.data


@given(views())
def test_indexing_and_transposing_match_numpy(pair):
    model, view = pair
    assert_same_view(view, model)


@given(views(), st.data())
def test_reshape_works_exactly_where_numpy_needs_no_copy(pair, data):
    model, view = pair
    shape, left = [], model.size
    while left > 1:
        shape.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]
    reshaped = model.reshape([*shape, left])
    if model.size == 0 or np.shares_memory(reshaped, model):
        assert_same_view(view.reshape(*shape, -1 if model.size else 0), reshaped)
    else:
        with pytest.raises(ValueError, match="without a copy"):
            view.reshape(reshaped.shape)


@given(views(), st.sampled_from(["u1", "f4", ">u2", "c8", "S3"]))
def test_view_as_another_dtype_matches_numpy(pair, dtype):
    model, view = pair
    if dtype == "S3":  # NumPy wants the old size to be a multiple of a smaller new one
        model, view = model[..., None].view("u1"), view[..., None].view("u1")
    try:
        expected = model.view(dtype)
    except ValueError:
        with pytest.raises(pk.Error):
            view.view(dtype)
    else:
        assert_same_view(view.view(dtype), expected)


def test_writing_a_view_changes_only_its_elements(space):
    model, buffer = np.zeros((6, 8), "i2"), pk.zeros((6, 8), "i2", space=space)
    patch = np.arange(16, dtype="i2").reshape(4, 4)
    model[:1:-1, ::2].T[...] = patch
    pk.copy(buffer[:1:-1, ::2].T, patch)
    assert buffer.to_numpy().tolist() == model.tolist()


def test_a_buffer_iterates_over_its_rows():
    buffer = pk.to_device([[1, 2], [3, 4], [5, 6]])
    assert len(buffer) == 3
    assert [row.to_numpy().tolist() for row in buffer] == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(TypeError):
        iter(buffer[0, 0])


@pytest.mark.parametrize("key", [3, -4, (0, 0, 0), (..., ...), [0], np.array([0]), True, 1.0, "a"])
def test_a_bad_index_is_an_index_error(key):
    with pytest.raises(IndexError) as caught:
        pk.empty((3, 3), "f4")[key]
    assert isinstance(caught.value, pk.Error)


@pytest.mark.parametrize("shape", [5, (4, -1), (-1, -1), (-2, -3), (0, -1), ()])
def test_reshape_refuses_another_size(shape):
    with pytest.raises(ValueError, match="cannot have the shape"):
        pk.empty(6, "f4").reshape(shape)


@pytest.mark.parametrize("shape", [(2**62, 2**62, 6), (2**70, -1), itertools.repeat(1), (1.5, 4)])
def test_reshape_refuses_extents_that_no_array_has(shape):
    with pytest.raises(pk.Error):
        pk.empty(6, "f4").reshape(shape)


@pytest.mark.parametrize("key", [np.s_[::0], np.s_[1.5:], 2**70, (None,) * 65], ids=str)
def test_a_bad_slice_or_too_many_axes_is_our_error(key):
    with pytest.raises(pk.Error):
        pk.empty(6, "f4")[key]


def test_huge_bounds_and_numpys_integers_select_as_in_numpy():
    model = np.arange(12).reshape(3, 4)
    for key in np.s_[-(2**70) : 2**70, :: 2**70], np.s_[:: -(2**70)], np.s_[np.int8(-1), :]:
        assert_same_view(pk.as_buffer(model)[key], model[key])


def test_the_collector_is_spared_views_of_our_memory_but_finds_a_cycle_through_an_owner():
    assert not gc.is_tracked(pk.empty(4)[1:])
    owner = np.zeros(4).view(type("Holder", (np.ndarray,), {}))
    owner.view_of_itself, alive = pk.as_buffer(owner)[1:], weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None
