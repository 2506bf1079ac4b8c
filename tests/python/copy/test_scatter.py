"""scatter is `dst[rows] = src[source_rows]`, and the async forms do as their namesakes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stores import KINDS, Pair, dtype_pairs, placements

import pykernels as pk

TABLE = np.arange(20.0).reshape(5, 4)


def awaited(*arguments, **options):
    pk.scatter_async(*arguments, **options, stream=pk.Stream()).wait()


def check(data, dst_kind, src_kind, count, table_rows, row_shape):
    source_dtype, target_dtype = data.draw(dtype_pairs("same_kind"))
    picks = data.draw(st.booleans())
    dst = data.draw(placements([table_rows, *row_shape], target_dtype))
    src = data.draw(
        placements([table_rows if picks else count, *row_shape], source_dtype, repeats=True)
    )
    target, source = Pair(dst_kind, dst, src_kind, src).build()
    rows, sources = target.random.integers(-table_rows, table_rows, (2, count))
    place = data.draw(st.sampled_from([np.asarray, pk.to_device]))
    scatter = data.draw(st.sampled_from([pk.scatter, awaited]))
    scatter(
        target.array(dst),
        source.array(src),
        place(rows),
        source_rows=place(sources) if picks else None,
    )
    values = source.modelled(src)[sources if picks else np.arange(count)]
    for i, row in enumerate(rows):
        np.copyto(target.modelled(dst)[row, ...], values[i, ...])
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
@settings(max_examples=4)
@given(data=st.data())
def test_thousands_of_rows_match_numpy(dst_kind, src_kind, data):
    count, width = data.draw(st.sampled_from([(6000, 128), (30_000, 1), (5, 70_000)]))
    check(data, dst_kind, src_kind, count, count + 1, [width])


@pytest.mark.parametrize("source", [-1, [9, 8, 7, 6], TABLE[:2]], ids=["scalar", "row", "rows"])
def test_a_source_is_broadcast(source, space):
    result, expected = pk.full((5, 4), TABLE, space=space), TABLE.copy()
    pk.scatter(result, source, [3, 0])
    expected[[3, 0]] = source
    assert np.array_equal(result.to_numpy(), expected)


def test_the_last_of_a_repeated_row_wins(space):
    result = pk.zeros(3, "i8", space=space)
    pk.scatter(result, np.arange(100_000), np.arange(100_000) % 2)
    assert result.to_numpy().tolist() == [99_998, 99_999, 0]


def test_fields_are_scattered_within_one_array_and_holes_stay():
    records = np.array([(i, 10 + i, 20 + i) for i in range(3)], "i4,i4,i4")
    fields = records[["f0", "f2"]]
    pk.scatter(fields, fields, [0, 2], source_rows=[2, 0])
    assert records.tolist() == [(2, 10, 22), (1, 11, 21), (0, 12, 20)]


def test_numpy_converts_only_the_chosen_rows():
    result = np.zeros(2, "U4")
    pk.scatter(result, np.array([b"\xff", b"text"]), [0], source_rows=[1])
    assert result.tolist() == ["text", ""]


BAD_SCATTERS = {
    "row": (IndexError, TABLE[:2], [0, 5], None),
    "source row": (IndexError, TABLE, [0, 1], [0, -6]),
    "bools": (TypeError, TABLE, [0, 1], [True, False]),
    "counts": (ValueError, TABLE, [0, 1], [0]),
    "too many": (ValueError, TABLE, [0, 1], None),
    "other rows": (ValueError, TABLE[:, :3], [0], [0]),
    "scalar with rows": (ValueError, 1.0, [0], [0]),
    "cast": (TypeError, TABLE.astype(complex), [0], [0]),
}


@pytest.mark.parametrize("scatter", [pk.scatter, pk.scatter_async])
@pytest.mark.parametrize("name", BAD_SCATTERS)
def test_a_bad_scatter_raises_at_once_and_changes_nothing(name, scatter):
    builtin, source, rows, source_rows = BAD_SCATTERS[name]
    result = pk.full((5, 4), 7.0)
    with pytest.raises(builtin) as caught:
        scatter(result, source, rows, source_rows=source_rows)
    assert isinstance(caught.value, pk.Error)
    assert (result.to_numpy() == 7).all()


def test_async_forms_follow_each_other_and_keep_their_own_indices():
    stream, rows, result = pk.Stream(), np.array([4, 2]), np.zeros((5, 4))
    table, picked = pk.zeros((5, 4), "f8"), pk.zeros((2, 4), "f8")
    pk.copy_many_async([table[:2], table[2:]], [TABLE[:2].copy(), TABLE[2:].copy()], stream=stream)
    pk.gather_async(picked, table, rows, stream=stream)
    transfer = pk.scatter_async(result, picked, rows, stream=stream)
    rows[:] = 0
    transfer.wait()
    assert np.array_equal(result, TABLE * np.array([[0], [0], [1], [0], [1]]))
