"""Whole runs of `bench` and `check`, on a small plan."""

import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from places import CLIENTS, ROOT
from reports import fields

import pykernels as pk
from pykernels.cli import main
from pykernels.cli.bench import driver, native, plan, traces, training
from pykernels.cli.bench.arrays import by_hand, contest, files
from pykernels.cli.bench.plan import MIB
from pykernels.cli.bench.report import Report
from pykernels.cli.bench.session import Session
from pykernels.cli.check import link
from pykernels.cli.check import run as check

SMALL = plan.Plan(8 * MIB, (1, 4096, 4 * MIB), min_rounds=1, row_seconds=0, batch_seconds=1e-4)
GPU_ROUTES = ["upload", "download", "pinned-upload", "pinned-download", "device-to-device"]
ALLOC_TABLES = ["alloc", "alloc/threads", "alloc/flat", "alloc/live-blocks", "alloc/growth"]
PINNED_TABLES = ["alloc/pinned", "alloc/pinned-reserved"]
DIRECTIONS = ["upload", "download-into", "download"]
ARRAY_SECTIONS = "layouts,casts,batches,transpose,widths,overlap,memmap"
ARRAY_TABLES = [
    *(f"layouts/{direction}" for direction in DIRECTIONS),
    *("layouts/transposed", "casts", "batches/list", "batches/rows", "transpose"),
    *(f"{kind}/{direction}" for kind in ("widths", "small") for direction in DIRECTIONS),
    *("overlap", "memmap"),
]


def write_trace(path, sizes):
    """All are live at once, and the last is never freed."""
    allocations = [f"alloc,{n},{size}\n" for n, size in enumerate(sizes)]
    frees = [f"free,{n},{size}\n" for n, size in enumerate(sizes[:-1])]
    path.write_text("".join(["op,id,bytes\n", *allocations, *frees]))
    return path


@pytest.fixture(autouse=True)
def small_plan(monkeypatch, tmp_path_factory):
    if pk.backend() == "sim":
        pytest.skip("only the library can read the sim backend's device memory back")
    monkeypatch.setattr(plan, "FULL", SMALL)
    monkeypatch.setattr(plan, "QUICK", SMALL)
    monkeypatch.setattr(check, "PLAN", SMALL)
    monkeypatch.setattr(training, "torch_is_installed", lambda: False)  # it has tests of its own
    trace = write_trace(tmp_path_factory.mktemp("traces") / "small.csv", [64 * MIB, 36 * MIB])
    monkeypatch.setattr(traces, "checkout_traces", lambda: [trace])


@pytest.fixture(scope="module")
def fake_driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "fake.so"
    source = CLIENTS / "bench_fake_driver.c"
    subprocess.run(
        [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", library, source], check=True
    )
    return str(library)


@pytest.fixture
def fake_gpu(request, monkeypatch):
    """The cpu backend under the name of cuda, with no peers."""
    if pk.backend() != "cpu":
        pytest.skip("the fake driver works only over the cpu backend")
    monkeypatch.setattr(driver, "LIBRARY", request.getfixturevalue("fake_driver"))
    monkeypatch.setattr(link, "NVML_LIBRARY", driver.LIBRARY)
    monkeypatch.setattr(pk, "backend", lambda: "cuda")
    for peer in ("torch", "cupy", "jax", "rmm"):
        monkeypatch.setitem(sys.modules, peer, None)


@contextlib.contextmanager
def fake_setting(name, value):
    variable = ctypes.c_size_t.in_dll(ctypes.CDLL(driver.LIBRARY), name)
    before, variable.value = variable.value, value
    try:
        yield
    finally:
        variable.value = before


def fake_outstanding():
    return ctypes.c_long.in_dll(ctypes.CDLL(driver.LIBRARY), "fake_outstanding").value


@pytest.fixture
def gpu(request):
    """A real one if there is any."""
    if pk.backend() != "cuda":
        request.getfixturevalue("fake_gpu")


def replace_our_copy(monkeypatch, copy):
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    monkeypatch.setattr(Session, "ours", native.Copier("pykernels", function(copy)))


def bench(capsys, *arguments):
    assert main(["bench", "--json", "-", *arguments]) == 0
    return Report.loads(capsys.readouterr().out)


def test_a_full_run_measures_every_case_and_fits_80_columns(capsys, tmp_path):
    assert main(["bench", "--json", str(tmp_path / "out.json")]) == 0
    out, err = capsys.readouterr()
    report = Report.loads((tmp_path / "out.json").read_text())
    on_gpu = pk.backend() == "cuda"
    routes = [*GPU_ROUTES, "host-to-host"] if on_gpu else ["host-to-host"]
    assert {table.key for table in report.tables} == {
        *(route + stress for route in routes for stress in ("", "/busy", "/one-core")),
        *(f"{route}/asleep" for route in routes[:2]),
        *("to_device", "to_numpy", "copy", "extra-memory"),
        *ARRAY_TABLES,
        *ALLOC_TABLES,
        *(PINNED_TABLES if on_gpu else []),
        *("workspace", "empty", "traces/reserved", "traces/time", "traces/limit"),
    }
    assert all(table.rows and table.title in out for table in report.tables)
    assert out.startswith(f"Backend {pk.backend()}, device 0: ")
    assert max(map(len, out.splitlines())) <= 80
    assert "] host: " in err
    assert "\x1b" not in out + err
    assert not [note for note in report.notes if "failed" in note]


def test_on_a_gpu_ours_stands_beside_the_driver_and_the_pinned_limit(gpu, capsys):
    tables = bench(capsys, "--only", "pageable,pinned", "--only", "device").tables
    assert [table.key for table in tables] == GPU_ROUTES
    assert tables[0].contenders() == ["pykernels", "driver", "pinned"]
    assert [row.nbytes for row in tables[0].rows] == list(SMALL.sizes)
    assert all(row.versus("baseline") and row.versus("limit") for row in tables[1].rows)


def test_the_plot_is_a_png(tmp_path):
    pytest.importorskip("matplotlib")
    assert main(["bench", "--only", "host,traces", "--plot", str(tmp_path / "out.png")]) == 0
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("section", ["host", "pageable", "device"])
def test_a_copy_that_drops_its_tail_fails_loudly_and_spares_the_old_file(
    section, fake_gpu, monkeypatch, capsys, tmp_path
):
    def all_but_the_tail(dst, src, nbytes):
        ctypes.memmove(dst, src, nbytes - 8 if nbytes > MIB else nbytes)
        return 0

    replace_our_copy(monkeypatch, all_but_the_tail)
    old = tmp_path / "out.json"
    old.write_text("old")
    assert main(["bench", "--only", section, "--json", str(old)]) == 4
    assert "WRONG BYTES from pykernels" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_failed_section_is_an_error_that_keeps_the_other_results(fake_gpu, monkeypatch, capsys):
    replace_our_copy(monkeypatch, lambda *_: 719)
    assert main(["bench", "--only", "host,python", "--json", "-"]) == 5
    out, err = capsys.readouterr()
    report = Report.loads(out)
    assert [table.key for table in report.tables] == ["to_device", "to_numpy", "copy"]
    assert "error 719" in report.failures[0]
    assert report.failures[0] in err


class FakeArray:
    """The parts of a CuPy array that the benchmark uses."""

    def __init__(self, array):
        self.array, self.data = array, SimpleNamespace(ptr=array.ctypes.data)

    def __getitem__(self, index):
        return FakeArray(self.array[index])

    def get(self):
        raise RuntimeError("out of\nmemory")


def test_missing_and_broken_peers_are_noted_and_the_rest_compared(fake_gpu, monkeypatch, capsys):
    cupy = SimpleNamespace(
        __version__="1.0",
        uint8=np.uint8,
        cuda=SimpleNamespace(Device=lambda _: SimpleNamespace(use=int, synchronize=int)),
        empty=lambda *arguments: FakeArray(np.empty(*arguments)),
        asarray=lambda array: FakeArray(array.copy()),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    report = bench(capsys, "--only", "python")
    assert report.notes == [
        "torch is not installed, so it is left out.",
        "Compared with CuPy 1.0.",
        "CuPy .get failed, and is left out: out of memory",
    ]
    assert report.tables[0].contenders() == ["pykernels", "CuPy asarray"]
    assert report.tables[1].contenders() == ["pykernels"]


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
    assert notes == ["torch", "cupy", "jax"]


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
    assert main(["bench", "--only", section]) == 4
    assert "WRONG BYTES from " in capsys.readouterr().err


def test_a_download_that_writes_between_the_elements_fails_loudly(gpu, monkeypatch, capsys):
    def spill(dst, src, real=pk.copy):
        real(dst, src)
        ctypes.memset(dst.ctypes.data + dst[0].nbytes, 0, 4)

    monkeypatch.setattr(pk, "copy", spill)
    assert main(["bench", "--only", "layouts"]) == 4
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


@pytest.mark.parametrize(("chosen", "seen"), [(None, "false"), ("true", "true")])
def test_jax_preallocates_only_if_the_user_chose_so(chosen, seen, fake_gpu, monkeypatch, capsys):
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": chosen} if chosen else {}
    monkeypatch.setattr(contest, "os", SimpleNamespace(environ=environment))
    bench(capsys, "--only", "casts")
    assert environment == {"XLA_PYTHON_CLIENT_PREALLOCATE": seen}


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


def values(table):
    return {row.case: [figure.value for figure in row.figures] for row in table.rows}


def test_allocation_is_raced_against_the_driver_and_gives_everything_back(fake_gpu, capsys):
    tables = bench(capsys, "--only", "alloc").tables
    assert [table.key for table in tables] == ALLOC_TABLES + PINNED_TABLES
    assert list(values(tables[0])) == ["our stream", "unregistered stream", "legacy stream"]
    assert list(values(tables[1])) == ["our stream", "unregistered stream"]
    assert tables[2].contenders() == ["pykernels", "driver", "cuCtxSynchronize alone"]
    assert all(row.versus("baseline") and row.versus("limit") for row in tables[2].rows)
    for table in (*tables[:2], tables[5]):
        assert all([f.name for f in row.figures] == ["pykernels", "driver"] for row in table.rows)
    assert values(tables[6]) == {"8 MiB + 4 KiB": [10 * MIB / (8 * MIB + 4096)]}
    assert fake_outstanding() == 0


def test_a_quick_run_leaves_out_the_slow_allocation_cases(monkeypatch, capsys):
    monkeypatch.setattr(plan, "QUICK", replace(SMALL, thorough=False))
    tables = bench(capsys, "--quick", "--only", "alloc").tables
    assert [table.key for table in tables] == ALLOC_TABLES[:3]


@pytest.mark.parametrize("section", ["alloc", "traces"])
def test_an_allocator_that_hands_out_one_block_twice_fails_loudly(section, fake_gpu, capsys):
    with fake_setting("fake_only_block", 4096):
        assert main(["bench", "--only", section]) == 4
    assert "WRONG BLOCKS from driver" in capsys.readouterr().err
    assert fake_outstanding() == 0


def test_traces_show_each_pool_s_peak_and_a_geometric_mean(fake_gpu, capsys, tmp_path):
    a = write_trace(tmp_path / "a.csv", [48 * MIB, 0, 16 * MIB])
    b = write_trace(tmp_path / "b.csv", [3 * MIB])
    report = bench(capsys, "--only", "traces", "--trace", str(a), "--trace", str(b))
    reserved, times = map(values, report.tables)
    assert list(reserved) == list(times) == ["a", "b", "geometric mean"]
    assert [theirs for _, theirs in reserved.values()] == pytest.approx([2, 2, 2])
    (ours_a, _), (ours_b, _), (mean, _) = reserved.values()
    assert 1 <= ours_a < ours_b
    assert mean == pytest.approx((ours_a * ours_b) ** 0.5)
    assert fake_outstanding() == 0


def test_the_smallest_limit_is_the_first_step_that_holds_whole_pages(gpu, capsys, tmp_path):
    sizes = {"even": 100 * MIB, "odd": 21 * MIB, "tiny": MIB // 4}
    paths = [write_trace(tmp_path / f"{name}.csv", [size]) for name, size in sizes.items()]
    (table,) = bench(capsys, "--only", "limits", *(f"--trace={path}" for path in paths)).tables
    assert values(table) == {"even": [1.01], "odd": [1.05], "tiny": [8]}


def test_a_limit_that_fails_on_the_device_is_stepped_up(fake_gpu, monkeypatch, capsys):
    def finishes(session, script, limit, *, dry):
        tried.append((round(limit / script.peak_live, 2), dry))
        return limit > script.peak_live * (1.015 if dry else 1.025)

    tried = []
    monkeypatch.setattr(traces, "_finishes", finishes)
    assert values(bench(capsys, "--only", "limits").tables[0]) == {"small": [1.03]}
    assert tried == [(1.01, True), (1.02, True), (1.02, False), (1.03, False)]


def test_traces_that_do_not_fit_are_noted_and_the_rest_replayed(fake_gpu, capsys, tmp_path):
    sizes = {"huge": 1 << 45, "large": 8 * MIB, "fits": MIB}
    paths = [write_trace(tmp_path / f"{name}.csv", [size]) for name, size in sizes.items()]
    with fake_setting("fake_largest_block", 4 * MIB):
        report = bench(capsys, "--only", "traces", *(f"--trace={path}" for path in paths))
    assert list(values(report.tables[0])) == ["fits", "geometric mean"]
    assert [note.partition(",")[0] for note in report.notes] == ["Trace huge", "Trace large"]
    assert fake_outstanding() == 0


def test_with_no_trace_there_is_a_note(monkeypatch, capsys):
    monkeypatch.setattr(traces, "checkout_traces", list)
    assert main(["bench", "--only", "traces,limits"]) == 0
    assert capsys.readouterr().out.count("--trace FILE") == 1


def test_a_bad_trace_is_refused_before_anything_is_measured(capsys, tmp_path):
    (path := tmp_path / "bad.csv").write_text("op,id,bytes\nfree,1,8\n")
    assert main(["bench", "--trace", str(path)]) == 2
    assert not capsys.readouterr().out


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


@pytest.mark.parametrize(("floor", "exit_code"), [("0.00001", 0), ("1e6", 1)])
def test_check_passes_or_fails_by_the_floor(floor, exit_code, gpu, capsys, tmp_path):
    path = tmp_path / "out.json"
    assert main(["check", "--min-gbps", floor, "--json", str(path)]) == exit_code
    assert ("FAIL" if exit_code else "PASS") in capsys.readouterr().out
    result = json.loads(path.read_text())
    assert (result["format"], result["passed"]) == ("pykernels-check", not exit_code)
    assert list(result["devices"][0]["gbps"]) == GPU_ROUTES[:4]


def test_check_s_report_has_the_fields_of_a_stored_one(fake_gpu, capsys):
    stored = json.loads((ROOT / "tests/release/0.2.0/check-report.json").read_text())
    assert main(["check", "--min-gbps", "1e6", "--json", "-"]) == 1
    assert fields(stored) <= fields(json.loads(capsys.readouterr().out))


def test_check_shows_the_link_and_warns_if_it_is_degraded(fake_gpu, capsys):
    assert main(["check"]) == 0
    out = capsys.readouterr().out
    assert "generation 4 (maximum 5), width x8 (maximum x16)\nWarning" in out


def test_check_goes_on_after_a_bad_card_and_reports_the_worst(fake_gpu, monkeypatch, capsys):
    def open_device(index, *arguments, real=Session.open):
        session = real(0, *arguments)
        return session if index else replace(session, reference=native.Copier("driver", idle))

    idle = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
    monkeypatch.setattr(Session, "open", open_device)
    monkeypatch.setattr(check.system, "device_count", lambda: 2)
    assert main(["check", "--device", "all", "--min-gbps", "1e6", "--json", "-"]) == 4
    assert [d["exit_code"] for d in json.loads(capsys.readouterr().out)["devices"]] == [4, 1]
