"""Whole runs of `bench` and `check`, on a small plan."""

import ctypes
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from benching import SMALL, FakeArray, fake_outstanding, fake_setting, values, write_trace
from places import ROOT
from reports import fields

from pykernels.cli import main
from pykernels.cli.bench import native, plan, traces
from pykernels.cli.bench.plan import MIB
from pykernels.cli.bench.report import Report
from pykernels.cli.bench.session import Session
from pykernels.cli.check import run as check

pytestmark = pytest.mark.usefixtures("small_plan")

GPU_ROUTES = ["upload", "download", "pinned-upload", "pinned-download", "device-to-device"]
ALLOC_TABLES = ["alloc", "alloc/threads", "alloc/flat"]


def replace_our_copy(monkeypatch, copy):
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    monkeypatch.setattr(Session, "ours", native.Copier("pykernels", function(copy)))


def bench(capsys, *arguments):
    assert main(["bench", "--json", "-", *arguments]) == 0
    return Report.loads(capsys.readouterr().out)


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


def test_allocation_is_raced_against_the_driver_and_gives_everything_back(fake_gpu, capsys):
    tables = bench(capsys, "--only", "alloc").tables
    assert [table.key for table in tables] == [*ALLOC_TABLES, "alloc/pinned"]
    assert list(values(tables[0])) == ["our stream", "unregistered stream", "legacy stream"]
    assert list(values(tables[1])) == ["our stream", "unregistered stream"]
    assert tables[2].contenders() == ["pykernels", "driver", "cuCtxSynchronize alone"]
    assert all(row.versus("baseline") and row.versus("limit") for row in tables[2].rows)
    for table in (*tables[:2], tables[3]):
        assert all([f.name for f in row.figures] == ["pykernels", "driver"] for row in table.rows)
    assert fake_outstanding() == 0


def test_a_quick_run_leaves_out_the_slow_allocation_cases(monkeypatch, capsys):
    monkeypatch.setattr(plan, "QUICK", replace(SMALL, thorough=False))
    tables = bench(capsys, "--quick", "--only", "alloc").tables
    assert [table.key for table in tables] == ALLOC_TABLES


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
