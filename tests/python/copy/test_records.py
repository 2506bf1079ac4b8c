"""The bytes of a record that belong to none of its fields are never written."""

import copy

import numpy as np
import pytest
from entries import each_read, each_write
from machines import SIM_KERNELS, eventually

import pykernels as pk

COUNT = 300
PADDED = np.dtype("u1,f8,u2", align=True)
TWO_OF_THREE = np.dtype("i4,i4,i4")[["f0", "f2"]]
DTYPES = {
    "two of three": TWO_OF_THREE,
    "reordered": np.dtype("i4,i4,i4")[["f2", "f0"]],
    "one in the middle": np.dtype("i4,S3,i4")[["f1"]],
    "padded": PADDED,
    "nested": np.dtype([("id", "u2"), ("inner", TWO_OF_THREE)]),
    "subarray": np.dtype([("id", "u2"), ("many", PADDED, (2, 3))]),
    "subarray in a subarray": np.dtype([("outer", [("inner", TWO_OF_THREE, 2), ("id", "u1")], 3)]),
    "dense subarray": np.dtype([("at", "f4", 3), ("out", "u1"), ("id", "i2")])[["at", "id"]],
    "union": np.dtype(
        {"names": ["a", "b"], "formats": ["u4", "u2"], "offsets": [0, 1], "itemsize": 6}
    ),
    "no field": np.dtype({"names": [], "formats": [], "itemsize": 4}),
}
each_dtype = pytest.mark.parametrize("dtype", DTYPES.values(), ids=list(DTYPES))


def noise(dtype, seed):
    return np.random.default_rng(seed).integers(0, 256, COUNT * dtype.itemsize, "u1")


def assign(dst, src):
    """The reference: it sets nothing but the innermost fields."""
    if dst.dtype.names is None:
        dst[...] = src
    for name in dst.dtype.names or ():
        assign(dst[name], src[name])


def place(raw, space):
    if space == "numpy":
        return raw.copy()
    buffer = pk.empty(raw.shape, "u1", space=space)
    pk.copy(buffer, raw)
    return buffer


def bytes_of(raw):
    return pk.as_buffer(raw).to_numpy().tobytes()


@each_write
@each_dtype
@pytest.mark.parametrize("src_space", ["numpy", "device"])
@pytest.mark.parametrize("dst_space", ["numpy", "pinned", "device"])
def test_only_the_fields_are_written(dst_space, src_space, dtype, write):
    old, new = noise(dtype, 0), noise(dtype, 1)
    target = place(old, dst_space)
    write(target.view(dtype)[::-1], place(new, src_space).view(dtype))
    assign(old.view(dtype)[::-1], new.view(dtype))
    assert bytes_of(target) == old.tobytes()


@each_dtype
def test_so_it_is_with_fill_and_a_broadcast_source(dtype, space):
    old, new = noise(dtype, 0), noise(dtype, 1).view(dtype)
    target = place(old, space)
    table, expected = target.view(dtype).reshape(-1, 4), old.view(dtype).reshape(-1, 4)
    table[0].fill(new[0])
    pk.copy(table[1:], new[None, None, :4])
    assign(expected[0], new[:1])
    assign(expected[1:], new[None, :4])
    assert bytes_of(target) == old.tobytes()


@each_dtype
def test_so_it_is_with_the_out_of_to_numpy(dtype):
    out, new = noise(dtype, 0), noise(dtype, 1).view(dtype)
    expected = out.copy()
    pk.to_device(new).to_numpy(out=out.view(dtype))
    assign(expected.view(dtype), new)
    assert out.tobytes() == expected.tobytes()


@each_write
def test_so_it_is_when_numpy_converts_the_fields(write):
    target = np.zeros(2, "i4,i4,i4")
    target["f1"] = 9
    write(target[["f0", "f2"]], np.array([(1, 2), (3, 4)], "i2,i8"))
    assert target.tolist() == [(1, 9, 2), (3, 9, 4)]


@each_read
def test_a_source_with_holes_gives_its_fields(read):
    source = np.array([(1, 2, 3), (4, 5, 6)], "i4,i4,i4")[["f0", "f2"]]
    assert read(source, source).tolist() == [(1, 3), (4, 6)]


@pytest.mark.parametrize(
    "write",
    [pk.copy, lambda *ends: pk.copy_async(*ends).wait(), lambda *ends: pk.gather(*ends, range(9))],
    ids=["copy", "copy_async", "gather"],
)
def test_overlapping_ends_act_as_if_the_source_were_read_first(space, write):
    raw = noise(TWO_OF_THREE, 0)
    target = place(raw, space)
    write(target[8:116].view(TWO_OF_THREE), target[:108].view(TWO_OF_THREE))
    assign(raw[8:116].view(TWO_OF_THREE), raw[:108].copy().view(TWO_OF_THREE))
    assert bytes_of(target) == raw.tobytes()


def test_a_batch_may_write_the_field_in_anothers_hole():
    target, source = np.zeros(2, "i4,i4,i4"), np.ones(2, "i4,i4,i4")
    pk.copy_many([target[["f0", "f2"]], target["f1"]], [source[["f0", "f2"]], 7])
    assert target.tolist() == [(1, 7, 1)] * 2


@each_write
def test_a_bad_copy_of_records_writes_no_field(write):
    dtype = DTYPES["subarray"]
    target = np.zeros((2, 3), dtype)
    with pytest.raises(pk.Error, match="shape"):
        write(target, np.ones((2, 2), dtype))
    target.flags.writeable = False
    with pytest.raises(pk.Error, match="read-only"):
        write(target, np.ones((2, 3), dtype))
    assert not any(target.tobytes())


def test_no_records_or_a_single_one_are_copied():
    pk.copy(pk.empty(0, PADDED), np.ones(0, PADDED))
    single = pk.zeros((), PADDED)
    pk.copy(single, np.ones((), PADDED))
    assert single.to_numpy().tolist() == (1, 1, 1)


def test_a_new_buffer_has_no_unset_byte():
    raw = noise(PADDED, 0)
    assert bytes_of(copy.copy(pk.to_device(raw.view(PADDED))).view("u1")) == raw.tobytes()
    assert not any(bytes_of(pk.zeros(COUNT, PADDED).view("u1")))


@pytest.mark.backend("sim")
def test_dense_records_cross_as_one_block(machine):
    dense = np.dtype([("id", "u1"), ("inner", [("at", "f4", 3), ("name", "S3")], 2)])
    values, buffer = np.ones(COUNT, dense), pk.empty(COUNT, dense)
    before = machine.count(SIM_KERNELS)
    pk.copy(buffer, values)
    pk.copy_many([buffer], [values])
    assert buffer.to_numpy().tobytes() == values.tobytes()
    assert machine.count(SIM_KERNELS) == before


@pytest.mark.backend("sim")
def test_an_asynchronous_scatter_raises_the_failure_of_any_field(machine, monkeypatch):
    real, stream = pk._native.copy_rows_async, pk.Stream()

    def fail_the_first(*arguments):
        monkeypatch.undo()
        machine.stall(stream.handle)
        state = real(*arguments)
        with machine.failing():
            assert eventually(state.done)
        machine.drain()
        return state

    dst, src = pk.zeros(4, TWO_OF_THREE), np.ones(2, TWO_OF_THREE)
    monkeypatch.setattr(pk._native, "copy_rows_async", fail_the_first)
    with pytest.raises(pk.Error):
        pk.scatter_async(dst, src, [3, 0], stream=stream).wait()
