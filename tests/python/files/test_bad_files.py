"""A bad file gets an error that names it and the cause, and leaves nothing allocated."""

import gzip
import io
import json
import os
import pickle

import numpy as np
import pytest
import safetensors
from fuzzing import is_one_short_line, mutated
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save

import pykernels as pk
from pykernels._files import transfer
from pykernels._files.formats import safetensors as our_parser

GOOD = save({"a": np.arange(6, dtype="f4").reshape(2, 3), "b": np.ones(2, "u1")}, {"k": "v"})

HUGE = 2**59


def npy(array, **options):
    np.save(file := io.BytesIO(), array, **options)
    return file.getvalue()


def with_header(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="U8", shape=(4,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def npy_of_shape(shape):
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


BAD = [
    (b"", "empty"),
    (GOOD[:5], "cut off"),
    (GOOD[:40], "cut off within its header"),
    (GOOD[:-1], "cut off: it has"),
    (GOOD + b"x", "1 bytes after"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
    (pickle.dumps({"a": [1] * 9}), "a pickle"),
    (b"PK\3\4" + bytes(30), "torch.save"),
    (b"<!DOCTYPE html><html>", "web page"),
    (gzip.compress(GOOD), "gzip"),
    (b"just some words in a file", "neither"),
    ((10**8 + 1).to_bytes(8, "little") + b"{", "the most is 100,000,000"),
    (with_header(b'{"a":\xff}'), "not JSON"),
    (with_header(b'{"a":' + b"[" * 10**5), "not JSON"),
    (with_header({"__metadata__": {"k": 1}}), "metadata"),
    (with_header({"a": 7}), "'a' lacks"),
    (with_header({"a": entry("F128")}), "unknown dtype"),
    (with_header({"a": entry(shape=[-4])}), "shape"),
    (with_header({"a": entry(shape=[2**40, 2**40])}), "overflows"),
    (with_header({"a": entry(shape=[0, 2**62, 4], offsets=[0, 0])}), "overflows"),
    (
        with_header(
            {f"{i}": entry(shape=[HUGE], offsets=[i * HUGE, i * HUGE + HUGE]) for i in range(17)}
        ),
        "sum",
    ),
    (with_header({"a": entry(shape=[1] * 65)}), "dimensions"),
    (with_header({"a": entry(offsets=[0, 5])}, bytes(5)), "needs 4 bytes"),
    (with_header({"a": entry(offsets=[1, 5])}, bytes(5)), "hole"),
    (with_header({"a": entry(), "b": entry(offsets=[2, 6])}, bytes(6)), "overlaps"),
    (with_header({"a": entry(shape=[2**50], offsets=[0, 2**50])}), "cut off"),
    (with_header({"a": entry("F6_E2M3", offsets=[0, 3])}, bytes(3)), "F6_E2M3"),
    (with_header({"a": entry("F4", [3])}), "whole bytes"),
    (npy(np.ones(9))[:-1], "cut off"),
    (npy(np.ones(9))[:30], "cut off"),
    (npy(np.array([{}]), allow_pickle=True), "Python objects"),
    (npy_of_shape((-1,)), "shape"),
    (npy_of_shape((2**40, 2**40)), "overflows"),
    (b"\x93NUMPY\2\0\xff\xff\xff\xff", "the most is 10,000"),
    (b"\x93NUMPY\x09\0", "version"),
    (b"\x93NUMPY\3\0\2\0\0\0{\xff", "damaged"),
]


@pytest.mark.parametrize(("contents", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_the_error_names_the_file_and_the_cause(tmp_path, contents, cause):
    (tmp_path / "model.safetensors").write_bytes(contents)
    with pytest.raises(pk.Error, match=rf"model\.safetensors'.*{cause}"):
        pk.load(tmp_path / "model.safetensors")


def test_a_system_error_is_also_the_builtin_and_a_pipe_does_not_hang(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        pk.load(tmp_path / "missing.npy")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (isinstance(error, pk.Error), error.filename) == (True, str(tmp_path / "missing.npy"))
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(pk.Error, match="not a regular file"):
        pk.load(tmp_path / "pipe")


def test_a_late_failure_leaves_no_block_or_descriptor_even_while_the_error_is_kept(
    tmp_path, monkeypatch
):
    path, pool, flush = tmp_path / "shrinks", pk.Pool(), transfer.Ranges.flush
    path.write_bytes(GOOD)
    monkeypatch.setattr(transfer.Ranges, "flush", lambda self: os.truncate(path, 9) or flush(self))
    open_before = os.listdir("/proc/self/fd")
    with pytest.raises(pk.Error, match="cut short") as caught:
        pk.load(path, pool=pool)
    assert (pool.blocks(), os.listdir("/proc/self/fd")) == ([], open_before), caught


PIECES = st.sampled_from([*(bytes([c]) for c in b"0129-.e\"[]{},:\0\xff ()'L"), b"null", b"9" * 20])


@pytest.mark.backend("cpu")
@settings(max_examples=1500)
@given(mutated(st.just(GOOD[8:-26]), PIECES))
def test_a_damaged_header_is_refused_or_read_as_safetensors_reads_it(tmp_path, header):
    (path := tmp_path / "fuzz").write_bytes(contents := with_header(header, GOOD[-26:]))
    try:
        theirs = {name: bytes(t["data"]) for name, t in safetensors.deserialize(contents)}
    except safetensors.SafetensorError:
        theirs = None
    try:
        ours = {name: buffer.to_numpy().tobytes() for name, buffer in pk.load(path).items()}
    except pk.Error as error:
        assert is_one_short_line(error) and theirs is None
    else:
        assert ours == theirs or b"".join(ours.values()) == GOOD[-26:]


@pytest.mark.backend("cpu")
@settings(max_examples=1500)
@given(mutated(st.just(GOOD[8:-26]), PIECES))
def test_a_header_means_the_same_however_it_is_spaced(header):
    def outcome(text):
        try:
            return our_parser._parse(text, 8)
        except (ValueError, our_parser._Malformed):
            return None

    if (text := header.decode(errors="replace")).startswith("{"):
        assert outcome(text) == outcome(f" {text}")


@pytest.mark.backend("cpu")
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=700)
@given(mutated(st.sampled_from([GOOD, npy(np.arange(6, dtype="i2").reshape(2, 3))]), PIECES))
def test_any_damage_is_refused_or_read_as_numpy_reads_it(tmp_path, contents):
    (path := tmp_path / "fuzz").write_bytes(contents)
    try:
        loaded = pk.load(path)
    except pk.Error as error:
        assert is_one_short_line(error)
    else:
        assert isinstance(loaded, dict) or loaded.to_numpy().tolist() == np.load(path).tolist()
