"""Whole runs of `python -m benchmarks`, on a small plan."""

import ctypes
import os
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from benching import FakeArray, fake_outstanding, values
from places import ROOT

import pykernels as pk
from benchmarks.__main__ import main
from benchmarks.arrays import by_hand, files
from pykernels.cli.bench.plan import MIB
from pykernels.cli.bench.report import Report

pytestmark = pytest.mark.usefixtures("small_plan")

DIRECTIONS = ["upload", "download-into", "download"]
ARRAY_SECTIONS = "layouts,casts,batches,transpose,widths,overlap,memmap"
ARRAY_TABLES = [
    *(f"layouts/{direction}" for direction in DIRECTIONS),
    *("layouts/transposed", "casts", "batches/list", "batches/rows", "transpose"),
    *(f"{kind}/{direction}" for kind in ("widths", "small") for direction in DIRECTIONS),
    *("overlap", "memmap"),
]


def bench(capsys, *arguments):
    assert main(["--json", "-", *arguments]) == 0
    return Report.loads(capsys.readouterr().out)


@pytest.mark.backend("cpu")
def test_a_full_run_measures_every_case_and_fits_80_columns(capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)  # its sections have tests of their own
    monkeypatch.setenv("SWEEP_ROWS", "pk_workspace,to_numpy")  # as has the sweep
    assert main(["--json", str(tmp_path / "out.json")]) == 0
    out, err = capsys.readouterr()
    report = Report.loads((tmp_path / "out.json").read_text())
    assert {table.key for table in report.tables} == {
        *(f"host-to-host{stress}" for stress in ("", "/asleep", "/busy", "/one-core")),
        *("to_device", "to_numpy", "copy", "extra-memory"),
        *ARRAY_TABLES,
        *("alloc", "alloc/threads", "alloc/flat", "alloc/live-blocks"),
        *("sweep", "workspace", "empty", "traces/reserved", "traces/time", "traces/limit"),
    }
    assert "torch is not installed, so 'files' is left out." in report.notes
    assert all(table.rows and table.title in out for table in report.tables)
    assert out.startswith(f"Backend {pk.backend()}, device 0: ")
    assert max(map(len, out.splitlines())) <= 80
    assert "] host: " in err
    assert "\x1b" not in out + err
    assert not [note for note in report.notes if "failed" in note]


@pytest.mark.backend("cpu")
def test_from_the_checkout_it_measures_the_installed_package():
    source = """if True:
        import runpy, sys
        try:
            runpy.run_module("benchmarks", run_name="__main__")
        finally:
            print(sys.modules["pykernels"].__file__)
    """
    result = subprocess.run(
        [sys.executable, "-c", source, "--help"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "one-core" in result.stdout and result.stdout.splitlines()[-1] == pk.__file__


def test_with_no_peers_the_array_sections_measure_ours_alone(fake_gpu, capsys):
    report = bench(capsys, "--only", ARRAY_SECTIONS)
    assert [table.key for table in report.tables] == ARRAY_TABLES
    others = {table.key: table.contenders()[1:] for table in report.tables}
    assert {key: names for key, names in others.items() if names} == {
        "transpose": ["plain copy"],
        "overlap": ["serial"],
        "memmap": ["by-hand"],
    }
    notes = [note.split()[0] for note in report.notes if "stays in the page cache" not in note]
    assert notes == ["torch", "cupy"]


@pytest.mark.parametrize(
    ("section", "function"),
    [("layouts", "copy"), ("transpose", "copy"), ("batches", "gather"), ("overlap", "copy_async")],
)
def test_an_array_copy_that_works_only_once_fails_loudly(
    section, function, gpu, monkeypatch, capsys
):
    def once(dst, *arguments, **options):
        if (type(dst), dst.shape) not in transfers:
            transfers[type(dst), dst.shape] = real(dst, *arguments, **options)
        return transfers[type(dst), dst.shape]

    real, transfers = getattr(pk, function), {}
    monkeypatch.setattr(pk, function, once)
    assert main(["--only", section]) == 4
    assert "WRONG BYTES from " in capsys.readouterr().err


def test_a_download_that_writes_between_the_elements_fails_loudly(gpu, monkeypatch, capsys):
    def spill(dst, src, real=pk.copy):
        real(dst, src)
        ctypes.memset(dst.ctypes.data + dst[0].nbytes, 0, 4)

    monkeypatch.setattr(pk, "copy", spill)
    assert main(["--only", "layouts"]) == 4
    assert "WRONG BYTES from pykernels (copy), a[:, :half]" in capsys.readouterr().err


def test_a_peer_that_is_wrong_or_fails_in_a_row_is_left_out_of_it(fake_gpu, monkeypatch, capsys):
    def asarray(array):
        if array.dtype == np.uint8:
            raise RuntimeError("no bytes")
        wrong = array.dtype == np.float32
        return SimpleNamespace(astype=lambda dtype, order: convert(array, dtype, wrong))

    def convert(array, dtype, wrong):
        result = (-array if wrong else array).astype(dtype)
        fields = {name: getattr(result, name) for name in ("shape", "dtype", "flags")}
        return SimpleNamespace(owner=result, data=FakeArray(result).data, **fields)

    cuda = SimpleNamespace(Device=lambda _: SimpleNamespace(use=int))
    cupy = SimpleNamespace(__version__="1.0", cuda=cuda, asarray=asarray, empty=None)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    report = bench(capsys, "--only", "casts")
    methods = [[figure.method for figure in row.figures] for row in report.tables[0].rows]
    assert methods == [["to_device", "asarray, astype"], ["to_device"], ["to_device"]]
    assert "is left out: WRONG BYTES from CuPy" in report.notes[-2]
    assert report.notes[-1] == "CuPy (asarray, astype) failed, and is left out: no bytes"


def test_with_no_room_for_the_file_memmap_is_a_note(fake_gpu, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=MIB))
    report = bench(capsys, "--only", "overlap,memmap")
    assert [table.key for table in report.tables] == ["overlap"]
    assert report.notes[-1].startswith("memmap leaves out")


def test_reading_by_hand_sends_every_chunk_and_gives_its_buffers_back(
    fake_gpu, monkeypatch, capsys
):
    monkeypatch.setattr(by_hand, "CHUNK_BYTES", 100_001)
    report = bench(capsys, "--only", "memmap")
    assert all(row.best("baseline").name == "by-hand" for row in report.tables[0].rows)
    assert not [note for note in report.notes if "failed" in note]
    assert fake_outstanding() == 0


def test_every_upload_of_the_cold_row_starts_with_nothing_cached(monkeypatch, capsys):
    def to_device(array, real=pk.to_device):
        cached.setdefault(array.nbytes, set()).add(files._any_cached(array))
        return real(array)

    cached = {}
    monkeypatch.setattr(pk, "to_device", to_device)
    report = bench(capsys, "--only", "memmap")
    if any("stays in the page cache" in note for note in report.notes):
        pytest.skip("needs a TMPDIR on a disk")
    assert list(values(report.tables[0])) == ["8 MiB, warm", "1 MiB, cold"]
    assert cached == {8 * MIB: {True}, MIB: {False}}


def test_a_file_that_stays_cached_gets_a_note_and_no_cold_row(fake_gpu, monkeypatch, capsys):
    monkeypatch.setattr(os, "posix_fadvise", lambda *_: None)
    report = bench(capsys, "--only", "memmap")
    assert list(values(report.tables[0])) == ["8 MiB, warm"]
    assert "stays in the page cache" in report.notes[-1]


def test_python_allocation_bounds_the_time_of_a_peer_that_drops_the_gil(
    fake_gpu, monkeypatch, capsys
):
    class Tensor(FakeArray):
        def __init__(self, nbytes, *, dtype, device):
            super().__init__(np.empty(nbytes, dtype))
            time.sleep(0.001)

        def data_ptr(self):
            return self.data.ptr

    torch = SimpleNamespace(
        __version__="1.0",
        uint8=np.uint8,
        empty=Tensor,
        Tensor=Tensor,
        device=lambda *_: None,
        cuda=SimpleNamespace(set_device=id),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    (table,) = bench(capsys, "--only", "python-alloc").tables
    assert list(values(table)) == ["4 KiB", "4 MiB", "4 KiB, busy thread"]
    assert table.contenders() == ["pykernels", "torch.empty"]
    assert all(theirs >= 0.001 for _, theirs in values(table).values())
