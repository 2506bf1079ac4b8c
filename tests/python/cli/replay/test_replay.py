"""`pykernels replay`."""

import gzip
import json
import os
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from places import DATA

import pykernels as pk
from pykernels.cli import main
from pykernels.cli.common import system
from pykernels.cli.common.trace.reader import read_trace
from pykernels.cli.replay.player import play
from pykernels.cli.replay.series import MAX_POINTS, Series

RECORDING = DATA / "recording-v1.csv"
JOBS = [
    "bert_serve",
    "gpt2_train_varlen",
    "llama_checkpointed",
    "llama_generate",
    "resnet50_train_multiscale",
    "sort_filter_join",
]
MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture
def replay(capsys):
    def replay(*arguments, exit_code=0):
        assert main(["replay", *map(str, arguments), "--json", "-"]) == exit_code
        return json.loads(capsys.readouterr().out)

    return replay


def write_trace(folder, *rows):
    path = folder / "job.csv"
    path.write_text("\n".join(["op,id,bytes", *rows, ""]))
    return path


def test_the_summary_names_the_pool_and_charts_live_against_reserved(capsys):
    assert main(["replay", str(RECORDING)]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("recording-v1, replayed in a dry pool")
    assert re.search(r"peak live +96.0 MiB \(100,663,596 bytes\)", out)
    for label in "peak reserved", "reserved / live", "pages moved", "driver allocations":
        assert re.search(rf"{label} +\d", out)
    assert re.search(r"\|.*#.*\.", out)
    assert "Only device 0 memory is replayed" in out
    assert err == ""


def test_the_json_keeps_every_field_of_version_1(replay):
    def shape(value):
        return {k: shape(v) for k, v in value.items()} if isinstance(value, dict) else type(value)

    sample = json.loads((DATA / "replay-report-v1.json").read_text())
    report = replay(RECORDING, "--limit", "90 MiB", exit_code=6)
    report["trace"] = {name: report["trace"][name] for name in sample["trace"]}  # it has grown
    assert shape(report) == shape(sample)
    for key in "format", "version", "trace", "pool", "limit", "peak_live":
        assert report[key] == sample[key]


def test_the_series_of_a_long_run_is_bounded_and_has_the_peaks(replay):
    report = replay(DATA / "traces/sort_filter_join.csv.gz", "--passes", 3)
    series = report["series"]
    assert series["events"] == 3 * report["trace"]["events"]
    assert MAX_POINTS // 2 <= len(series["live"]) <= MAX_POINTS
    assert max(series["live"]) == report["peak_live"] == 6797719335
    assert max(series["reserved"]) == report["peak_reserved"]
    assert all(np.less_equal(series["live"], series["reserved"]))
    assert report["ratio"] == report["peak_reserved"] / report["peak_live"]
    assert report["pages_moved"] > 0


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=5))
def test_each_point_is_the_highest_of_its_events(lengths):
    values = np.random.default_rng(0).integers(1 << 40, size=sum(lengths))
    series = Series()
    for part in np.split(values, np.cumsum(lengths)):
        series.extend(part, 2 * part)
    step = series.events_per_point
    expected = [values[start : start + step].max() for start in range(0, len(values), step)]
    assert series.live.tolist() == expected == (series.reserved // 2).tolist()


def test_blocks_left_live_are_freed_between_passes(replay, tmp_path):
    trace = write_trace(tmp_path, f"alloc,1,{GIB}")
    report = replay(trace, "--passes", 5, "--limit", "1.5 GiB")
    assert (report["limit"], report["series"]["live"]) == (3 * GIB // 2, [GIB] * 5)


def test_a_percentage_is_of_the_device_or_else_of_the_host(replay, tmp_path):
    report = replay(write_trace(tmp_path, "alloc,1,8"), "--limit", "50%")
    assert report["limit"] == pytest.approx(system.select_device(0).total_bytes / 2)


@pytest.mark.parametrize("before", [[], [f"alloc,1,{40 * MIB}"]])
def test_a_trace_that_does_not_fit_names_the_line_and_writes_its_outputs(before, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    trace = write_trace(tmp_path, *before, "", f"alloc,2,{80 * MIB}", "alloc,3,8")
    saved, image = tmp_path / "out.json", tmp_path / "out.png"
    options = ["--limit", "64M", "--json", str(saved), "--plot", str(image)]
    assert main(["replay", str(trace), *options]) == 6
    report = json.loads(saved.read_text())
    failure = report["failure"]
    assert (failure["line"], failure["nbytes"]) == (3 + len(before), 80 * MIB)
    assert "limit" in failure["message"]
    assert f"at line {failure['line']}: {failure['message']}" in capsys.readouterr().err
    assert report["series"]["events"] == len(before)
    assert image.read_bytes().startswith(b"\x89PNG")


def test_a_report_keeps_the_attributes_of_the_file_that_it_replaces(tmp_path):
    """An ACL is one of them, and to lose it could widen access."""
    saved = tmp_path / "out.json"
    saved.touch()
    try:
        os.setxattr(saved, "user.team", b"ours")
    except OSError:
        pytest.skip("needs a file system with extended attributes")
    assert main(["replay", str(RECORDING), "--json", str(saved)]) == 0
    assert json.loads(saved.read_text())["format"] == "pykernels-replay"
    assert os.getxattr(saved, "user.team") == b"ours"


def test_a_trace_of_empty_blocks_has_no_ratio(replay, tmp_path):
    report = replay(write_trace(tmp_path, "alloc,1,0", "free,1,0"))
    assert (report["peak_live"], report["peak_reserved"], report["ratio"]) == (0, 0, None)


def replay_with_few_addresses(run_python, *arguments):
    """What it prints, and then its exit code, with 32 MiB more than Python has at the start."""
    source = f"""
        import contextlib, resource, sys
        import charset_normalizer
        from pykernels.cli.common.system import read_field
        from pykernels.cli.dispatch import dispatch
        now = int(read_field("/proc/self/status", r"^VmSize:\\s*(\\d+)")) << 10
        resource.setrlimit(resource.RLIMIT_AS, (now + (32 << 20), resource.RLIM_INFINITY))
        with contextlib.redirect_stderr(sys.stdout):
            print(dispatch(["replay", *{list(map(str, arguments))!r}]))
    """
    said, _, exit_code = run_python(source).rstrip().rpartition("\n")
    return said, int(exit_code)


def test_a_limit_on_addresses_does_not_change_the_report(run_python, replay, tmp_path):
    rows = [f"alloc,{number},{(number + 1) * GIB}" for number in range(8)]
    trace = write_trace(tmp_path, *rows, "free,1,0", "free,3,0", "free,5,0", f"alloc,9,{11 * GIB}")
    said, exit_code = replay_with_few_addresses(run_python, trace, "--limit=80GiB", "--json=-")
    assert (json.loads(said), exit_code) == (replay(trace, "--limit=80GiB"), 0)


def test_a_trace_is_not_blamed_if_the_pools_records_do_not_fit(run_python, tmp_path):
    trace = write_trace(tmp_path, f"alloc,1,{16 << 40}")
    said, exit_code = replay_with_few_addresses(run_python, trace)
    assert ("too little memory" in said, exit_code) == (True, 5)


def test_a_good_snapshot_is_not_blamed_if_it_does_not_fit_in_memory(run_python, tmp_path):
    path = tmp_path / "snapshot.pickle"
    path.write_bytes(gzip.compress(pickle.dumps({"segments": [], "notes": "x" * (64 * MIB)}), 1))
    said, exit_code = replay_with_few_addresses(run_python, path)
    assert (said.endswith(f"too little memory to read {path}."), exit_code) == (True, 5)


def test_80_gb_replay_without_memory_or_the_driver(run_python, tmp_path):
    trace = write_trace(tmp_path, *(f"alloc,{number},{10**9}" for number in range(80)))
    source = f"""
        from pykernels.cli.common.system import read_field
        from pykernels.cli import main
        def peak_kib():
            return int(read_field("/proc/self/status", r"^VmHWM:\\s*(\\d+)"))
        before = peak_kib()
        assert main(["replay", {str(trace)!r}, "--limit", "81 GB", "--passes", "2"]) == 0
        assert peak_kib() - before < 64 << 10
        assert read_field("/proc/self/maps", "(libcuda[.]so)") is None
    """
    # Where there is no GPU, starting this backend is an error.
    assert "(80,000,000,000 bytes)" in run_python(source, PYKERNELS_BACKEND="cuda")


@pytest.mark.parametrize("job", JOBS)
def test_a_real_job_finishes_within_5_percent_of_its_live_peak(job):
    trace = read_trace(DATA / "traces" / f"{job}.csv.gz")
    limit = int(1.05 * trace.peak_live)
    result = play(trace, gpu=None, limit=limit, passes=3)
    assert result.failure is None
    assert trace.peak_live == result.peak_live <= result.peak_reserved <= limit


def test_a_recorded_program_replays_to_its_own_live_peak(run_python, replay, tmp_path):
    recording = tmp_path / "run.csv"
    source = """
        import random
        import pykernels as pk
        random.seed(1)
        host = pk.empty(12345, "uint8", space="pinned")
        live, peak = [], 0
        for _ in range(300):
            live.append(pk.empty(random.randrange(1, 1 << 21), "uint8"))
            peak = max(peak, sum(buffer.nbytes for buffer in live))
            if len(live) > 8:
                live.pop(random.randrange(len(live))).free()
        print(peak)
    """
    peak = int(run_python(source, PYKERNELS_TRACE=str(recording)))
    assert recording.read_text().split()[0] == RECORDING.read_text().split()[0]
    report = replay(recording)
    assert (report["peak_live"], report["trace"]["allocations"]) == (peak, 300)
    assert replay(recording, "--space", "pinned")["peak_live"] == 12345


@pytest.mark.parametrize("source", ["pass", "import pykernels as pk; pk.default_pool()"])
def test_a_program_that_allocated_nothing_of_ours_is_told_how_to_record(
    source, run_python, capsys, tmp_path
):
    run_python(source, PYKERNELS_TRACE=str(recording := tmp_path / "run.csv"))
    assert main(["replay", str(recording)]) == 2
    assert "pykernels.integrations.install" in capsys.readouterr().err


@pytest.mark.gpu
def test_both_ways_of_recording_torch_give_its_tensors(run_python, replay, tmp_path):
    pytest.importorskip("torch")
    recording, snapshot = tmp_path / "run.csv", tmp_path / "run.pickle"
    job = "[torch.empty(n << 20, dtype=torch.uint8, device='cuda') for n in (3, 5)]"
    install = "import pykernels as pk; pk.integrations.install('torch')"
    run_python(f"import torch; {install}; {job}", PYKERNELS_TRACE=str(recording))
    start, end = "memory._record_memory_history()", f"memory._dump_snapshot('{snapshot}')"
    run_python(f"import torch; from torch.cuda import memory; {start}; {job}; {end}")
    assert [replay(trace)["peak_live"] for trace in (recording, snapshot)] == [8 * MIB] * 2


@pytest.mark.backend("cuda", "sim")
def test_a_real_pool_holds_what_the_dry_one_predicts(replay):
    dry, real = replay(RECORDING, "--passes", 2), replay(RECORDING, "--passes", 2, "--on-device")
    pk.synchronize()
    assert (real["pool"], real["device_name"]) == ("device", system.select_device(0).name)
    assert real["series"] == dry["series"]
