"""Python's questions about a buffer's values get NumPy's answers."""

import operator

import numpy as np
import pytest

import pykernels as pk

VALUES = np.array([[0, 1, 2], [3, 0, 5]])
RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.fixture
def buffer(space):
    buffer = pk.empty(VALUES.shape, VALUES.dtype, space=space)
    pk.copy(buffer, VALUES)
    return buffer


@pytest.mark.parametrize("relation", RELATIONS)
def test_comparisons_are_elementwise(buffer, relation):
    for other in (0, 2.5, [0, 1, 5], VALUES[::-1]):
        assert np.array_equal(relation(buffer, other), relation(VALUES, other))
    assert np.array_equal(relation(2, buffer), relation(2, VALUES))
    assert np.array_equal(relation(buffer, buffer[::-1]), relation(VALUES, VALUES[::-1]))
    assert relation(buffer[0, 0], 0) is relation(VALUES[0, 0], 0)


@pytest.mark.parametrize("relation", RELATIONS)
def test_numpy_on_the_left_gives_its_answer_or_raises(buffer, relation):
    for left in (VALUES, np.int64(0)):
        try:
            answer = relation(left, buffer)
        except TypeError:
            assert buffer.device is not None
        else:
            assert np.array_equal(answer, relation(left, VALUES))


def test_membership_order_and_truth_go_by_value(buffer):
    assert (0 in buffer, 5 in buffer, 4 in buffer) == (True, True, False)
    assert buffer[0, 0] in [0]
    assert (bool(buffer[0, 0]), bool(buffer[0, 1]), bool(buffer[:1, :1])) == (False, True, False)
    assert (all(buffer[0]), any(buffer[0, :1]), int(max(buffer[1]))) == (False, False, 5)
    for ambiguous in (buffer, buffer[:0]):
        with pytest.raises(ValueError, match="ambiguous"):
            bool(ambiguous)


def test_an_element_converts_as_numpys_does(buffer):
    five = buffer[1, 2]
    assert (int(five), float(five), complex(five), "abcdef"[five]) == (5, 5.0, 5 + 0j, "f")
    assert (f"{five:.1f}", f"{five}", f"{buffer}") == ("5.0", "5", str(VALUES))
    assert int(pk.full((), 2.9)) == 2
    with pytest.raises(TypeError):
        operator.index(pk.full((), 2.0))


@pytest.mark.parametrize("convert", [int, float, complex, operator.index, "{:.1f}".format])
def test_an_array_is_no_number_even_if_its_bytes_spell_one(convert):
    with pytest.raises(TypeError, match="0-d"):
        convert(pk.as_buffer(b"12"))


def test_only_an_array_hashes_and_by_identity(buffer):
    assert {buffer: 1}[buffer] == 1
    with pytest.raises(TypeError, match="item"):
        _ = buffer[0, 0] in {0}


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [3, (), (2, 3, 4)])
def test_new_buffers_have_numpys_default_dtype_and_orders(shape, order, space):
    model = np.zeros(shape, order=order)
    options = {"order": order, "space": space}
    zeros, ones = pk.zeros(shape, **options), pk.full(shape, 1.0, **options)
    for made in zeros, ones, pk.empty(shape, **options), pk.empty_like(model, **options):
        assert (made.dtype, made.shape, made.strides) == (model.dtype, model.shape, model.strides)
    assert np.array_equal(zeros.to_numpy(), model)
    assert np.array_equal(ones.to_numpy(), model + 1)
    with pytest.raises(ValueError, match="order"):
        pk.zeros(shape, order="X")


def test_numpy_does_not_call_equal_buffers_unequal(space):
    values = np.arange(6).reshape(2, 3)
    buffer = pk.empty(values.shape, values.dtype, space=space)
    pk.copy(buffer, values)
    assert np.array_equal(buffer, values) and np.array_equal(values, a2=buffer)
    assert np.array_equiv(buffer[0], [[0, 1, 2]]) and not np.array_equal(buffer, values + 1)


def test_numpys_other_functions_take_a_host_buffer_as_an_array():
    buffer = pk.full(3, 2, "i4", space="pageable")
    assert np.concatenate([buffer, np.ones(1, "i4")]).tolist() == [2, 2, 2, 1]
    assert np.sum(buffer) == 6 and not hasattr(buffer, "__array_function__")
