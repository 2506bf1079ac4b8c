"""pk.load, against the formats' own libraries."""

import json
import math
import os
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import save_file

import pykernels as pk
from pykernels._files import transfer

rng = np.random.default_rng(0)
STATE = {
    "weight": rng.random((64, 600), "f4"),
    "steps": np.arange(7),
    "scalar": np.array(2.5, "f2"),
    "nothing": np.zeros((0, 3), "u1"),
}


def assert_same(loaded, expected):
    assert loaded.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(loaded[name].to_numpy(), array, strict=True)


@pytest.fixture
def path(tmp_path):
    save_file(STATE, tmp_path / "model.safetensors", {"format": "np"})
    return tmp_path / "model.safetensors"


def test_each_tensor_gets_a_block_of_its_own(path, space):
    pool = pk.Pool(space)
    loaded = pk.load(path, pool=pool)
    assert_same(loaded, STATE)
    del loaded["weight"]
    assert sorted(block.nbytes for block in pool.blocks()) == [2, 56]


@pytest.mark.parametrize("form", [str, bytes, lambda path: path.parent])
def test_a_path_is_text_bytes_or_a_folder(path, form):
    assert_same(pk.load(form(path), space="pageable"), STATE)


def test_dtype_casts_only_floating_arrays(path):
    floats = {name: STATE[name].astype(ml_dtypes.bfloat16) for name in ("weight", "scalar")}
    assert_same(pk.load(path, dtype="bfloat16"), STATE | floats)


def test_select_reads_only_what_is_asked_for(path, monkeypatch):
    read, real = [], transfer.Ranges._transfer
    monkeypatch.setattr(
        transfer.Ranges,
        "_transfer",
        lambda self, rows: read.append(np.ravel(rows)[2::3].sum()) or real(self, rows),
    )
    assert_same(pk.load(path, select=iter(["steps"])), {"steps": STATE["steps"]})
    part = pk.load(path, select={"weight": np.s_[:, 300:], "scalar": ...})
    assert_same(part, {"weight": STATE["weight"][:, 300:], "scalar": STATE["scalar"]})
    assert read == [56, 64 * 300 * 4 + 2]


@settings(max_examples=150)
@given(st.data(), st.sampled_from(["<f4", ">i2", "c16"]), st.booleans(), st.booleans())
def test_any_part_of_any_npy_file(tmp_path, monkeypatch, space, data, dtype, fortran, cast):
    monkeypatch.setattr(transfer, "SCRATCH_BYTES", 3000)
    monkeypatch.setattr(transfer, "TEMPORARY_BYTES", 3000)
    monkeypatch.setattr(transfer, "MOST_RANGES", 100)
    shape = data.draw(st.sampled_from([(), (5,), (0, 2), (3, 700), (700, 3), (4, 5, 300)]))
    array = np.array(rng.random(shape) * 999, dtype, order="F" if fortran else "C")
    np.save(tmp_path / "a.npy", array)
    index = data.draw(
        arrays.basic_indices(shape, allow_newaxis=True).filter(lambda i: i is not None)
    )
    loaded = pk.load(tmp_path / "a.npy", select=index, dtype="f8" if cast else None, space=space)
    wanted = "f8" if cast and dtype == "<f4" else array.dtype.newbyteorder("=")
    np.testing.assert_array_equal(loaded.to_numpy(), np.array(array[index], wanted), strict=True)


@pytest.mark.parametrize("dtype", ["?", "M8[s]", "S5", "U3", [("x", "<f4"), ("y", ">i2", (2,))]])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_of_every_version_and_kind(tmp_path, dtype, version):
    array = np.arange(6).astype(dtype)
    with open(tmp_path / "no suffix", "wb") as file:
        np.lib.format.write_array(file, array, version)
        file.write(b"trailing bytes are allowed")
    assert pk.load(tmp_path / "no suffix").to_numpy().tobytes() == array.tobytes()


def test_npy_with_field_names_beyond_latin_1_goes_both_ways(tmp_path):
    array = np.array([(1.5, 2)], [("温度", "f4"), ("é\\😀", "i2")])
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array(file, array, (3, 0))
    pk.save(tmp_path / "b.npy", pk.load(tmp_path / "a.npy"))
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), array, strict=True)


def test_npy_from_python_2_and_safetensors_that_are_unaligned(tmp_path):
    header = b"{'descr': '<i2', 'fortran_order': False, 'shape': (2L,), }\n"
    (tmp_path / "old").write_bytes(b"\x93NUMPY\1\0%c\0%s\1\0\2\0" % (len(header), header))
    assert pk.load(tmp_path / "old").to_numpy().tolist() == [1, 2]
    # Its length, 0x280, begins as a pickle does.
    entry = {"x": {"dtype": "I32", "shape": [1], "data_offsets": [0, 4], "new": 1}}
    for length in 91, 0x280:
        header = json.dumps(entry | {"__metadata__": None}).encode().ljust(length)
        (tmp_path / "odd").write_bytes(len(header).to_bytes(8, "little") + header + b"\7\0\0\0")
        assert pk.load(tmp_path / "odd")["x"].item() == 7


def test_out_is_filled_in_place_in_any_memory_and_layout(path):
    wide = pk.zeros((64, 1200), "f8")
    out = {"weight": wide[:, ::2], "steps": np.zeros(7, "i8"), "scalar": pk.zeros((), "f2")}
    assert pk.load(path, select=list(out), out=out) is out
    assert np.array_equal(wide.to_numpy()[:, ::2], STATE["weight"])
    assert not wide.to_numpy()[:, 1::2].any()
    assert (out["steps"].tolist(), out["scalar"].item()) == (list(range(7)), 2.5)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"extra": np.zeros(1)}, "fills .'extra'"),
        ({"steps": None}, "no place for .'steps'"),
        ({"weight": np.zeros((1, 600), "f4")}, "shape"),
        ({"weight": np.zeros((64, 600), "i4")}, "weight.*cast"),
        ({"steps": np.broadcast_to(0, 7)}, "read-only"),
    ],
)
def test_an_out_that_does_not_fit_is_left_alone(path, change, words):
    out = {name: np.zeros_like(array) for name, array in STATE.items()} | change
    out = {name: array for name, array in out.items() if array is not None}
    with pytest.raises(pk.Error, match=words):
        pk.load(path, out=out)
    assert not any(array.any() for array in out.values())


@pytest.mark.parametrize(
    "options",
    [{"select": ["nope"]}, {"select": "weight"}, {"select": {"steps": 9}}, {"dtype": "i4"}],
)
def test_bad_arguments_are_named(path, options):
    with pytest.raises(pk.Error, match=r"nope|`select`|steps|`dtype`"):
        pk.load(path, **options)


def test_it_follows_the_streams_work_on_out(path, machine):
    out, stream = pk.zeros(7, "i8"), machine.stream()
    pk.synchronize()
    machine.delay(stream)
    machine.fill(out.pointer, 9, out.nbytes, stream)
    pk.load(path, select=["steps"], out={"steps": out}, stream=stream)
    machine.drain()
    assert out.to_numpy().tolist() == list(range(7))


def test_progress_shows_a_bar_on_stderr(path, capsys, monkeypatch):
    monkeypatch.setattr(transfer, "_BYTES_BETWEEN_NEWS", 10_000)
    assert_same(pk.load(path, progress=True), STATE)
    out, err = capsys.readouterr()
    assert (out, "model.safetensors" in err, "153.7/153.7" in err) == ("", True, True)


def test_a_bar_in_a_terminal_leaves_the_programs_output_alone(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    before = sys.stdout, sys.stderr
    with transfer.progress_bar(True, "x", 1):
        assert (sys.stdout, sys.stderr) == before


@pytest.mark.parametrize("space", ["device", "pageable"])
def test_ctrl_c_ends_a_long_transfer(run_python, space):
    source = f"""
        import os, signal, numpy as np, pykernels as pk
        from pykernels._files.transfer import Ranges
        buffer = pk.empty(1 << 26, "u1", space={space!r})
        # 16 TB, which would outlast the test's patience.
        ranges = Ranges(pk.lib.pk_write_many, os.open(os.devnull, os.O_WRONLY), "", int, None)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            offsets = range(0, 250_000 << 26, 1 << 26)
            ranges.add_each([buffer.pointer] * 250_000, offsets, [1 << 26] * 250_000)
            ranges.flush()
        except KeyboardInterrupt:
            print("heard")
    """
    assert run_python(source) == "heard\n"


@pytest.mark.parametrize("failure", ["cut", "unreadable", "interrupted"])
def test_a_load_into_out_that_fails_part_way_says_so(path, monkeypatch, failure):
    def transfer_or_fail(self, rows, real=transfer.Ranges._transfer):
        if failure == "interrupted":
            raise KeyboardInterrupt
        if failure == "cut":
            os.truncate(path, 9)
        else:
            self._fd = -1
        real(self, rows)

    monkeypatch.setattr(transfer.Ranges, "_transfer", transfer_or_fail)
    kind = {"cut": ValueError, "unreadable": OSError, "interrupted": KeyboardInterrupt}[failure]
    with pytest.raises(kind, match="part-way, so `out` may hold a mix of old and new"):
        pk.load(path, out={name: np.zeros_like(array) for name, array in STATE.items()})


@pytest.mark.backend("cpu")
@pytest.mark.parametrize(
    ("code", "shape", "options"),
    [
        ("U8", [600_000, 1100], {"select": {"a": np.s_[:, 0]}}),
        ("F8_E4M3", [20 << 20], {"dtype": "f4"}),
        ("F32", [20 << 20], {"dtype": "float8_e5m2"}),
    ],
)
def test_a_column_or_a_float8_cast_stays_within_64_mib(tmp_path, code, shape, options):
    nbytes = math.prod(shape) * (4 if code == "F32" else 1)
    header = json.dumps({"a": {"dtype": code, "shape": shape, "data_offsets": [0, nbytes]}})
    with open(tmp_path / "sparse", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        file.truncate(8 + len(header) + nbytes)
    tracemalloc.start()
    try:
        pk.load(tmp_path / "sparse", space="pageable", **options)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(), (0,), (10,), (1, 0, 100), (2, 3, 4)])
@pytest.mark.parametrize("dtype", ["?", ">u2", "<f8", "<c16", "longdouble"])
def test_the_usual_npy_header_is_read_without_numpy_compiling_it(
    tmp_path, monkeypatch, shape, dtype
):
    array = np.array(rng.random(shape) * 9, dtype, order="F")
    np.save(tmp_path / "a.npy", array)
    monkeypatch.setattr(np.lib.format, "read_array_header_1_0", None)
    info = pk.inspect(tmp_path / "a.npy").arrays[""]
    assert (info.dtype, info.shape) == (array.dtype, shape)
    np.testing.assert_array_equal(pk.load(tmp_path / "a.npy").to_numpy(), array)
