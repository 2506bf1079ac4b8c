"""`float_dtype`, and the dtypes that NumPy completes from the source."""

import ml_dtypes
import numpy as np
import pytest

import pykernels as pk

UPLOADS = {
    "to_device": lambda array, **cast: pk.to_device(array, **cast),
    "batch": lambda array, **cast: pk.to_device([array], **cast)[0],
    "prefetch": lambda array, **cast: next(pk.prefetch([array], **cast)),
}
CASTS = {
    name: lambda array, dtype, upload=upload: upload(array, dtype=dtype).to_numpy()
    for name, upload in UPLOADS.items()
} | {
    "from a buffer": lambda array, dtype: pk.to_device(pk.to_device(array), dtype).to_numpy(),
    "full": lambda array, dtype: pk.full(array.shape, array, dtype).to_numpy(),
    "to_numpy": lambda array, dtype: pk.to_device(array).to_numpy(dtype),
    "pinned": lambda array, dtype: pk.to_device(array).to_numpy(dtype, pinned=True),
    "out": lambda array, dtype: pk.to_device(array).to_numpy(
        dtype, out=np.zeros_like(array.astype(dtype))
    ),
}
DAYS = np.array(["2020-01-02", "1969-12-31"], "M8[D]")
COMPLETED = [
    (np.array([1, -22]), "S"),
    (np.array([1.5, 1e-9], "f4"), str),
    (np.array([b"a", b"bcd"], "S5"), "U"),
    (np.array(["a", "bcd"]), bytes),
    (np.array([1, 2], "i2"), "V"),
    (DAYS, "M8"),
    (DAYS, "U"),
    (np.array(["2020-01-02", "2021-03-04T05:06"]), "datetime64"),
    (np.array([3, -4], "m8[ms]"), "m8"),
    (np.array([3, -4]), "m8"),
]


@pytest.mark.parametrize("cast", CASTS)
@pytest.mark.parametrize(("array", "dtype"), COMPLETED, ids=lambda x: str(getattr(x, "dtype", x)))
def test_an_open_dtype_is_completed_as_by_astype(array, dtype, cast):
    result, expected = CASTS[cast](array, dtype), array.astype(dtype)
    assert (result.dtype, result.tobytes()) == (expected.dtype, expected.tobytes())


def test_each_array_of_a_batch_completes_it_for_itself():
    arrays = [DAYS, DAYS.astype("M8[s]"), DAYS]
    for buffer, array in zip(pk.to_device(arrays, "M8"), arrays, strict=True):
        assert (buffer.dtype, buffer.to_numpy().tolist()) == (array.dtype, array.tolist())
    assert pk.to_device([], "S") == []


def test_plain_values_complete_it_too():
    assert pk.to_device(["a", "bcd"], "S").to_numpy().tolist() == [b"a", b"bcd"]
    assert pk.to_device(["2020-01-02"], "M8").dtype == DAYS.dtype
    assert pk.full(2, "abc", "U").to_numpy().tolist() == ["abc"] * 2


def test_a_view_as_void_keeps_the_size():
    assert pk.empty(2, "i4").view("V").dtype == np.empty(2, "i4").view("V").dtype


@pytest.mark.parametrize("upload", UPLOADS)
def test_what_astype_refuses_is_refused(upload):
    with pytest.raises(pk.Error, match="parsing"):
        UPLOADS[upload](np.array(["no date"]), dtype="M8")


def test_a_destination_without_a_unit_takes_no_dates():
    with pytest.raises(pk.Error, match="generic"):
        pk.copy(np.zeros(2, "M8"), DAYS, casting="unsafe")


FLOATS = ["f2", ">f4", "f8", "g", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
OTHERS = ["?", "u1", "i8", "c8", "m8[s]", "S3", "f4,f4", ml_dtypes.int4]


@pytest.mark.parametrize("upload", UPLOADS)
@pytest.mark.parametrize("wanted", ["float16", "bfloat16", "float8_e5m2"])
def test_float_dtype_casts_floating_arrays_alone(upload, wanted):
    for dtype in FLOATS + OTHERS:
        array = np.array([0, 1, 3]).astype(dtype)
        expected = array.astype("f4").astype(wanted) if dtype in FLOATS else array
        result = UPLOADS[upload](array, float_dtype=wanted).to_numpy()
        assert (result.dtype, result.tobytes()) == (expected.dtype, expected.tobytes())


def test_float_dtype_leaves_the_labels_of_a_batch_alone():
    batch = {"image": np.full(2, 0.5), "label": np.array([2049], ">i8"), "weight": np.ones(1, "f4")}
    for result in (pk.to_device(batch, float_dtype="f2"), *pk.prefetch([batch], float_dtype="f2")):
        assert [buffer.dtype for buffer in result.values()] == ["f2", "i8", "f2"]
        assert [b.to_numpy().tolist() for b in result.values()] == [[0.5, 0.5], [2049], [1]]


def test_float_dtype_applies_to_plain_values():
    assert pk.to_device([0.5, 1], float_dtype="f2").dtype == "f2"
    assert pk.to_device([1, 2], float_dtype="f2").dtype == int


@pytest.mark.parametrize("call", [pk.to_device, pk.prefetch])
def test_a_bad_float_dtype_is_refused_at_once(call):
    with pytest.raises(pk.Error, match="cannot go with") as caught:
        call([], dtype="f4", float_dtype="f4")
    assert isinstance(caught.value, ValueError)
    for bad in ("i4", "c8"):
        with pytest.raises(pk.Error, match="floating type"):
            call([], float_dtype=bad)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["f8", "g"])
def test_an_invalid_cast_gives_no_warning(dtype):
    assert pk.to_device(np.array([np.nan, 2.5], dtype), "i4").to_numpy()[1] == 2
