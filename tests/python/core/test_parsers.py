"""Sizes, share handles and pickled buffers, fuzzed."""

import decimal
import pickle
import re
from contextlib import suppress

import numpy as np
import pytest
from fuzzing import NUMBERS, ODD_VALUES, is_one_short_line, mutated
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import pykernels as pk
from pykernels._memory.blocks import live_blocks
from pykernels._memory.sizes import parse_size
from pykernels._pickling import load_buffer

UNITS = dict.fromkeys(["", "b", "byte", "bytes"], 1)
for power, letter in enumerate("kmgtp", start=1):
    UNITS |= dict.fromkeys([letter, f"{letter}i", f"{letter}ib"], 1024**power)
    UNITS[f"{letter}b"] = 1000**power
SIZE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)[ \t\r\n]*([a-z]*|%)", re.ASCII)
EXACT = decimal.Context(prec=300, Emax=4000, Emin=-4000, traps=[decimal.Inexact])
ROUNDING = decimal.Decimal(2**-60)  # relative, of the library's arithmetic

SIZES = mutated(
    st.builds(
        "{}{}{}{}".format,
        st.integers(0, 2000) | st.integers(2**53, 2**56 + 2),
        st.sampled_from(["", "", ".", ".5", ".001", "e3", "E-2"]),
        st.sampled_from(["", " "]),
        st.sampled_from([*UNITS, "%", "GiB", "KB"]),
    ),
    st.text("0123456789.e+-, \n\0%\\", max_size=2) | st.text(st.characters(), max_size=1),
)


def read_size(value):
    return parse_size("size", value, pk.lib.PK_PAGEABLE)


def exact_size(text):
    """The number, its unit and the most that they may come to; None if the text is no size."""
    match = text.isascii() and SIZE.fullmatch(text.strip(" \t\r\n").lower())
    if not match or match[2] not in (*UNITS, "%"):
        return None
    number = EXACT.create_decimal(match[1])
    if match[2] == "%":
        whole = read_size("100%")
        return number, decimal.Decimal(whole) / 100, whole
    return number, UNITS[match[2]], 2**56


@given(SIZES)
@example("9007199254740993")
@example("8 GiB\n")
@example("1\0 GiB")
@example("\ud800")
@example("1e-999 k")
def test_a_size_is_read_as_exact_arithmetic_reads_it(text):
    try:
        size = read_size(text)
    except pk.Error as error:
        assert isinstance(error, ValueError) and is_one_short_line(error)
        size = None
    with suppress(decimal.Inexact):  # an exponent of thousands may be read or refused
        if (reading := exact_size(text)) is None:
            assert size is None
            return
        number, unit, most = reading
        exact = EXACT.multiply(number, unit)
        if size is None:
            assert exact > most or (unit == 1 and exact != int(exact))
        else:
            assert abs(size - max(exact, exact > 0)) <= decimal.Decimal("0.5") + exact * ROUNDING
            assert size <= most


@given(ODD_VALUES)
@example([0] * 1000)
def test_any_other_value_is_its_own_size_or_is_refused(value):
    try:
        assert read_size(value) == (value or 0)
    except pk.Error as error:
        assert is_one_short_line(error)
        assert type(value) is not int or not 0 <= value < 2**64


def test_a_size_too_long_to_print_is_refused_as_any_other():
    with pytest.raises(pk.Error, match=r"2\*\*64"):
        read_size(10**5000)


@given(SIZES)
def test_a_refused_size_leaves_a_pools_limit_alone(text):
    with pk.Pool("pageable", limit="1 GiB") as pool:
        try:
            pool.limit = text
        except ValueError:
            assert pool.limit == 2**30
        else:
            assert (pool.limit or 0) == read_size(text)


BYTES = np.arange(96, dtype="u1")
SOCKET_NAME_END = 24  # in a pk_share_handle
LAYOUTS = st.lists(st.integers(-8, 12) | NUMBERS, min_size=2, max_size=2).map(tuple)


@pytest.fixture(scope="module")
def shared():
    with pk.full(BYTES.shape, BYTES, space="pageable", shareable=True) as buffer:
        yield buffer.view("u2").reshape(6, 8)[1:4, ::-2]


def open_with(state):
    """Unpickle a handle from its state, and open it."""
    handle = pk.SharedHandle.__new__(pk.SharedHandle)
    handle.__setstate__(state)
    return handle.open()


@given(st.data())
def test_a_handle_with_other_bytes_is_refused(shared, data):
    state = shared.share().__getstate__()
    # The socket's name stays, so that nothing but this process could be called.
    kept, rest = state["_block"][:SOCKET_NAME_END], state["_block"][SOCKET_NAME_END:]
    damaged = data.draw(mutated(st.just(rest), st.binary(max_size=3)).filter(rest.__ne__))
    with pytest.raises(ValueError, match="damaged"):
        open_with(state | {"_block": kept + damaged})


@given(
    st.dictionaries(
        st.sampled_from(["_shape", "_strides", "_offset", "_dtype", "_space"]),
        LAYOUTS | NUMBERS | ODD_VALUES,
        max_size=2,
    )
)
@example({"_block": b""})
@example({"_block": None})
@example({"_block": "a"})
@example({"_dtype": None})
def test_a_handle_with_other_fields_shows_what_they_say_or_is_refused(shared, changes):
    state = shared.share().__getstate__() | changes
    before = len(live_blocks(None))
    try:
        opened = open_with(state)
    except pk.Error as error:
        assert changes and is_one_short_line(error)
        assert len(live_blocks(None)) <= before
        return
    assert (opened.shape, opened.strides) == (tuple(state["_shape"]), tuple(state["_strides"]))
    assert state["_dtype"] is not None and opened.dtype == state["_dtype"]
    if 0 < opened.size < 10_000:
        places = np.tensordot(opened.strides, np.indices(opened.shape), 1) + state["_offset"]
        places = np.add.outer(places, np.arange(opened.dtype.itemsize)).astype(int)
        assert places.min() >= 0
        assert opened.to_numpy().tobytes() == BYTES[places].tobytes()


def test_a_handle_that_lacks_a_field_is_refused(shared):
    state = shared.share().__getstate__()
    for missing in state:
        with pytest.raises(ValueError, match="damaged"):
            open_with({name: state[name] for name in state if name != missing})


@given(st.dictionaries(st.integers(0, 5), ODD_VALUES | LAYOUTS, max_size=2), st.sampled_from("CF"))
@example({2: None, 3: (3,)}, "C")
@example({3: {12}}, "F")
@example({3: ("a", 2**50)}, "C")
def test_a_pickle_with_other_fields_holds_what_they_say_or_is_refused(changes, order):
    fields = [1, "pageable", np.dtype("u2"), (3, 4), order, BYTES[:24].tobytes()]
    fields = [changes.get(place, field) for place, field in enumerate(fields)]
    allocations = pk.default_pool("pageable").stats().allocations
    try:
        loaded = load_buffer(*fields)
    except pk.Error as error:
        assert changes and is_one_short_line(error)
        assert not isinstance(error, MemoryError)
        assert pk.default_pool("pageable").stats().allocations == allocations
        return
    _, _, dtype, shape, order, data = fields
    assert dtype is not None and (loaded.dtype, loaded.shape) == (dtype, tuple(shape))
    assert loaded.to_numpy().tobytes(order) == bytes(data)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), max_size=4), st.integers(0, 5))
def test_any_layout_survives_a_pickle(dimensions, protocol):
    shape, steps = [extent for extent, _ in dimensions], [2 * step for _, step in dimensions]
    array = as_strided(BYTES.view(">u2"), shape, steps)
    loaded = pickle.loads(pickle.dumps(pk.as_buffer(array), protocol))
    assert loaded.dtype == array.dtype and np.array_equal(loaded.to_numpy(), array)
