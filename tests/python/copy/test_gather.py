"""gather is `dst[...] = src[rows]`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import write_late
from stores import KINDS, Pair, Store, dtype_pairs, in_either_order, kinds, placements

import pykernels as pk

TABLE = np.arange(20.0).reshape(5, 4)
INDEX_DTYPES = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (8, 4, 2, 1)]


def draw_rows(data, count, table_rows):
    """Return indices in some memory and layout, and their values."""
    dtype = data.draw(st.sampled_from(INDEX_DTYPES).flatmap(in_either_order))
    place = data.draw(placements([count], dtype, repeats=True))
    store, limits = Store(data.draw(kinds), place.nbytes, count), np.iinfo(dtype)
    low, high = max(-table_rows, limits.min), min(table_rows, limits.max)
    store.modelled(place)[...] = store.random.integers(low, high, count)
    store.commit()
    return store.array(place), store.modelled(place).astype("i8")


def check(data, dst_kind, src_kind, count, table_rows, row_shape):
    source_dtype, target_dtype = data.draw(dtype_pairs("same_kind"))
    dst = data.draw(placements([count, *row_shape], target_dtype))
    src = data.draw(placements([table_rows, *row_shape], source_dtype, repeats=True))
    target, source = Pair(dst_kind, dst, src_kind, src).build()
    rows, values = draw_rows(data, count, table_rows)
    pk.gather(target.array(dst), source.array(src), rows)
    np.copyto(target.modelled(dst), source.modelled(src)[values])
    target.check()
    source.check()


@pytest.mark.parametrize("dst_kind", KINDS)
@settings(max_examples=50)
@given(data=st.data())
def test_any_rows_of_any_layout_match_numpy(dst_kind, data):
    src_kind = data.draw(st.sampled_from([*KINDS, None]))
    row_shape = data.draw(st.lists(st.sampled_from([3, 1, 8, 33, 2, 0]), max_size=2))
    count, table_rows = data.draw(st.integers(0, 40)), data.draw(st.integers(1, 40))
    check(data, dst_kind, src_kind, count, table_rows, row_shape)


@pytest.mark.parametrize(
    ("dst_kind", "src_kind"), [("device", "numpy"), ("numpy", "device"), ("device", "device")]
)
@settings(max_examples=5)
@given(data=st.data())
def test_thousands_of_rows_match_numpy(dst_kind, src_kind, data):
    count, width = data.draw(st.sampled_from([(9000, 128), (70_000, 1), (5, 70_000), (9000, 9)]))
    check(data, dst_kind, src_kind, count, count // 3 + 1, [width])


@pytest.mark.parametrize("rows", [[4, -1, 0], (1, 1, -5), range(3), [np.uint64(1), -1, 2]], ids=str)
def test_rows_may_be_a_plain_sequence(rows, space):
    result = pk.empty((3, 4), "f4", space=space)
    pk.gather(result, TABLE, rows)
    assert result.to_numpy().tolist() == [TABLE[row].tolist() for row in rows]


def test_no_rows_fill_only_an_empty_destination():
    pk.gather(pk.empty((0, 4), "f8"), TABLE, [])
    with pytest.raises(ValueError):
        pk.gather(pk.empty((2, 4), "f8"), TABLE, [])


@pytest.mark.parametrize("index", [5, -6, 2**63 - 1, -(2**63), 2**64 - 1, 2**70])
@pytest.mark.parametrize("table", [np.asarray, pk.to_device])
def test_an_index_out_of_bounds_writes_nothing(index, table, space):
    result = pk.full((3, 4), 7.0, space=space)
    with pytest.raises(IndexError, match="out of bounds") as caught:
        pk.gather(result, table(TABLE), [0, 1, index])
    assert isinstance(caught.value, pk.Error)
    assert isinstance(caught.value, ValueError)
    assert (result.to_numpy() == 7).all()


def test_an_error_that_only_quotes_those_words_is_no_index_error():
    with pytest.raises(ValueError, match="Index 1 is out of bounds") as caught:
        pk.Pool(limit="Index 1 is out of bounds")
    assert not isinstance(caught.value, IndexError)


def test_the_largest_unsigned_index_is_not_minus_one():
    with pytest.raises(IndexError):
        pk.gather(np.empty((1, 4)), TABLE, pk.to_device(np.array([2**64 - 1], "u8")))


BAD_GATHERS = {
    "bools": (TypeError, TABLE, [True, False]),
    "floats": (TypeError, TABLE, [0.0, 1.0]),
    "float array": (TypeError, TABLE, np.zeros(2)),
    "None": (TypeError, TABLE, None),
    "text": (TypeError, TABLE, "01"),
    "one index": (ValueError, TABLE, 1),
    "two dimensions": (ValueError, TABLE, [[0], [1]]),
    "too many": (ValueError, TABLE, [0, 1, 2]),
    "other rows": (ValueError, TABLE[:, :3], [0, 1]),
    "0-d source": (ValueError, np.array(1.0), [0, 0]),
    "cast": (TypeError, TABLE.astype(complex), [0, 1]),
}


@pytest.mark.parametrize("name", BAD_GATHERS)
def test_a_bad_gather_raises_and_changes_nothing(name):
    builtin, source, rows = BAD_GATHERS[name]
    result = pk.full((2, 4), 7.0)
    with pytest.raises(builtin) as caught:
        pk.gather(result, source, rows)
    assert isinstance(caught.value, pk.Error)
    assert (result.to_numpy() == 7).all()


def test_the_indices_are_read_after_their_pending_work(machine):
    stream, result = pk.Stream(), np.zeros((4, 4))
    rows = pk.zeros(4, "u1", stream=stream)
    write_late(machine, rows.pointer, 3, 4, stream.handle)
    pk.gather(result, TABLE, rows)
    assert (result == TABLE[3]).all()
