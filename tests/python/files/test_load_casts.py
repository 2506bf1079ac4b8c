"""A cast on loading may round, and never wraps, overflows or cuts a value short."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import pykernels as pk
from pykernels._files import fitting, transfer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    ("source", "target", "fits", "misfit"),
    [
        ("i8", "i4", 2**31 - 1, 3_000_000_000),
        ("i8", "i1", -128, -129),
        ("u8", "i8", 2**63 - 1, 2**63),
        ("i4", "f2", 65519, 65520),
        ("f4", "f2", -65519.996, -65520),
        ("f8", "f4", 3.4028235e38, 3.4028236e38),
        ("f4", "bfloat16", 3.39e38, 3.4e38),
        ("bfloat16", "f2", 65280, 65536),
        ("bfloat16", "f2", -65280, -65536),
        ("f2", "float8_e4m3fn", 463.75, 464.25),
        ("f4", "float8_e3m4", 15.7, 15.8),
        ("float8_e5m2", "float8_e4m3fnuz", -224, -256),
        ("float8_e8m0fnu", "f2", 2**15, 2**16),
    ],
)
def test_a_value_that_does_not_fit_out_is_refused_before_anything_is_written(
    path, source, target, fits, misfit
):
    out = {"first": np.zeros(2, "i8"), "x": pk.zeros(3, target)}
    pk.save(path, {"first": np.ones(2, "i8"), "x": np.array([1, misfit, 2], source)})
    with pytest.raises(OverflowError, match=f"'x' holds .* not fit {np.dtype(target)}") as caught:
        pk.load(path, out=out)
    assert isinstance(caught.value, pk.Error)
    assert not out["first"].any()
    assert not out["x"].to_numpy().view("u1").any()
    pk.save(path, {"first": np.ones(2, "i8"), "x": (values := np.array([1, fits, 2], source))})
    assert pk.load(path, out=out)["x"].to_numpy().tolist() == values.astype(target).tolist()


@pytest.mark.parametrize("source", ["f4", "bfloat16"])
def test_infinity_and_nan_are_kept_and_hide_no_overflow(path, source):
    save_file({"x": np.array([np.nan, -np.inf, np.inf, 1e-30, 1e5], source)}, path)
    kept = pk.load(path, dtype="f2", select={"x": np.s_[:4]})["x"].to_numpy()
    np.testing.assert_array_equal(kept, [np.nan, -np.inf, np.inf, 0])
    with pytest.raises(OverflowError, match="'x' holds"):
        pk.load(path, dtype="f2")


@pytest.mark.parametrize("dtype", [">f8", "longdouble", "c16", ">c16"])
def test_only_selected_values_count_in_any_piece_of_any_npy_file(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(fitting, "_PIECE_BYTES", 500)
    array = np.ones((40, 30), dtype, order="F")
    array[38, 28] = 1e39j if array.dtype.kind == "c" else 1e39
    np.save(path := tmp_path / "a.npy", array)
    out = np.zeros((20, 30), "c8")
    assert (pk.load(path, select=np.s_[::-2], out=out) == 1).all()
    with pytest.raises(OverflowError, match="does not fit complex64"):
        pk.load(path, select=np.s_[::2], out=out)


@pytest.mark.parametrize(
    ("source", "target"), [("U5", "U3"), ("M8[ms]", "M8[s]"), ([("x", "i8")], [("x", "i1")])]
)
def test_text_dates_and_records_are_not_cut_short(tmp_path, source, target):
    np.save(tmp_path / "a.npy", np.array([12345]).astype(source))
    with pytest.raises(pk.Error, match="Cannot fill `out`"):
        pk.load(tmp_path / "a.npy", out=np.zeros(1, target))


@pytest.mark.parametrize("name", fitting._SHORT_FLOATS)
def test_short_floats_are_decoded_as_ml_dtypes_does(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    with np.errstate(invalid="ignore"):
        theirs = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype("f8")
    finite = np.isfinite(theirs)
    assert (fitting._values_by_bits(name)[finite] == theirs[finite]).all()
    assert not np.nan_to_num(fitting._values_by_bits(name)[~finite]).any()


@pytest.fixture
def read(monkeypatch):
    """The bytes of each batch of reads."""
    sizes, real = [], transfer.Ranges._transfer
    monkeypatch.setattr(
        transfer.Ranges,
        "_transfer",
        lambda self, rows: sizes.append(np.ravel(rows)[2::3].sum()) or real(self, rows),
    )
    return sizes


@pytest.mark.parametrize(
    ("source", "target"),
    [("f2", "bfloat16"), ("bfloat16", "f2"), ("f4", "f2"), ("f4", "bfloat16"), ("f8", "f4")],
)
def test_a_cast_of_ordinary_values_reads_the_file_once_in_one_batch(
    path, read, space, source, target
):
    state = {f"x{n}": np.linspace(-30_000, 30_000, 50 + n).astype(source) for n in range(9)}
    save_file(state, path)
    loaded = pk.load(path, dtype=target, space=space)
    assert read == [sum(array.nbytes for array in state.values())]
    for name, array in state.items():
        assert loaded[name].to_numpy().tobytes() == array.astype(target).tobytes()


@pytest.mark.parametrize("source", ["f8", "f4", "bfloat16"])
@pytest.mark.parametrize("misfit", [65536, -65536])
@pytest.mark.parametrize(("name", "place"), [("a", 0), ("b", 700), ("b", -1), ("c", -1)])
def test_one_misfit_is_found_anywhere_in_any_batch(
    path, monkeypatch, space, source, misfit, name, place
):
    monkeypatch.setattr(transfer, "SCRATCH_BYTES", 1000)
    state = {"a": np.ones(7, source), "b": -np.ones(1501, source), "c": np.ones(3, source)}
    state[name][place] = misfit
    save_file(state | {"steps": np.array([2**40])}, path)
    with pytest.raises(OverflowError, match=f"'{name}' holds {misfit}"):
        pk.load(path, dtype="f2", space=space)


def test_a_misfit_in_a_gap_that_is_read_but_not_selected_does_not_count(path, space):
    array = np.ones((9, 6), "f4")
    array[4, 5] = 1e9
    save_file({"x": array}, path)
    loaded = pk.load(path, dtype="f2", select={"x": np.s_[:, :5]}, space=space)
    assert (loaded["x"].to_numpy() == 1).all()


def test_arrays_of_one_shape_each_get_their_own_slice(path):
    state = {name: np.arange(24.0).reshape(4, 6) + n for n, name in enumerate("abcdef")}
    save_file(state, path)
    picks = np.s_[:, :3], np.s_[:, :3], np.s_[:, 3:], np.s_[1], np.s_[1:2], np.s_[np.int8(2)]
    select = dict(zip(state, picks, strict=True))
    for name, buffer in pk.load(path, select=select).items():
        np.testing.assert_array_equal(buffer.to_numpy(), state[name][select[name]], strict=True)
    with pytest.raises(IndexError, match="'b'"):
        pk.load(path, select={"a": 1, "b": True})


QUANTIZED = {
    "attn.q.weight": np.array([1, 448], ml_dtypes.float8_e4m3fn),
    "attn.q.weight_scale_inv": np.array([1e-9], "f4"),
    "attn.q.bias": np.ones(1, "f4"),
    "attn.k_scale": np.array([1.0001], "f4"),
    "attn.norm.scale": np.ones(1, "f4"),
    "mlp.qweight": np.ones((1, 1), "i4"),
    "mlp.scales": np.array([1.0001], "f4"),
    "exponents": np.array([2.0**-40, 2.0**40], ml_dtypes.float8_e8m0fnu),
    "logit_scale": np.ones(1, "f4"),
}
SCALES = ["attn.q.weight_scale_inv", "attn.k_scale", "mlp.scales", "exponents"]


def test_dtype_leaves_the_scales_of_quantized_tensors_exact(path):
    pk.save(path, QUANTIZED)
    loaded = pk.load(path, dtype="f2")
    assert pk.load(path, dtype="f2", out=loaded) is loaded
    for name, array in QUANTIZED.items():
        expected = array if name in [*SCALES, "mlp.qweight"] else array.astype("f2")
        np.testing.assert_array_equal(loaded[name].to_numpy(), expected, strict=True)
    assert pk.load(path, dtype="f4")["exponents"].to_numpy().tolist() == [2.0**-40, 2.0**40]
    assert pk.load(path, dtype="f4")["exponents"].dtype == "f4"


def test_so_does_a_load_of_a_scale_alone_from_a_shard_of_its_own(tmp_path):
    for name, array in QUANTIZED.items():
        pk.save(tmp_path / name, {name: array})
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {name: name for name in QUANTIZED}}))
    assert pk.load(index, dtype="f2", select=SCALES[:1])[SCALES[0]].dtype == "f4"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("source", "target"), [("longdouble", "f4"), (">f8", "f4"), ("f8", "float8_e5m2")]
)
def test_an_overflow_in_rarer_types_gives_the_error_and_no_warning(tmp_path, source, target):
    np.save(tmp_path / "a.npy", np.array([1, 1e300], source))
    with pytest.raises(OverflowError, match="does not fit"):
        pk.load(tmp_path / "a.npy", dtype=target)


@pytest.mark.parametrize("target", ["f2", "f8"])
def test_a_cast_in_steps_for_a_progress_bar_puts_each_where_it_belongs(path, monkeypatch, target):
    monkeypatch.setattr(transfer, "_BYTES_BETWEEN_NEWS", 1000)
    save_file({"x": (values := np.arange(2000, dtype="f4"))}, path)
    out = {"x": pk.zeros(2000, target)}
    for loaded in pk.load(path, dtype=target, progress=True), pk.load(path, out=out, progress=True):
        assert loaded["x"].to_numpy().tolist() == values.tolist()
