"""The command line, the PYKERNELS_* variables, and the reports and traces that they store."""

import contextlib
import csv
import importlib.metadata
import importlib.util
import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pykernels as pk
from pykernels.cli import main

DATA = Path(__file__).resolve().parents[2] / "data"
RECORDING = DATA / "recording-v1.csv"
CAN_PLOT = importlib.util.find_spec("matplotlib") is not None
MIB = 1 << 20

# Measuring a GPU takes long, and nothing here depends on one. The backend is chosen at first use.
os.environ["PYKERNELS_BACKEND"] = "cpu"


def command(*arguments, exit_code=0):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
        try:
            found = main(list(map(str, arguments)))
        except SystemExit as end:
            found = end.code
    assert found == exit_code, (arguments, found)
    output.seek(0)
    return output.read()


def python(*arguments, **settings):
    return subprocess.check_output(
        [sys.executable, "-P", *arguments], env=os.environ | settings, text=True
    )


def fields(value, path=""):
    """The path and type of everything in a JSON value that is not null."""
    if isinstance(value, dict):
        return {found for key in value for found in fields(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {(path, list)} | {found for item in value for found in fields(item, f"{path}[]")}
    return set() if value is None else {(path, float if type(value) is int else type(value))}


def check_the_script_and_the_module_are_one_command():
    (script,) = importlib.metadata.entry_points(group="console_scripts", name="pykernels")
    assert script.load() is main
    version = importlib.metadata.version("pykernels")
    assert python("-m", "pykernels", "--version") == command("--version") == f"{version}\n"


def check_each_command_has_help():
    for name in "info", "config", "bench", "check", "replay":
        assert name in command("--help") and name in command("-h")
        assert f"pykernels {name}" in command(name, "--help") == command(name, "-h")
    command("another", exit_code=2)


def check_info_and_config_name_what_is_installed():
    assert str(pk.library_path()) in command("info")
    (include,) = shlex.split(command("config", "--cflags"))
    assert Path(include.removeprefix("-I"), "pykernels/flat.h").is_file()
    assert shlex.split(command("config", "--libs", "cp2k"))[-2:] == [
        "-lpykernels_cp2k",
        "-lpykernels",
    ]
    for name in "pykernels", "pykernels-cp2k", "pykernels-cudalight":
        assert Path(command("config", "--pkgconfig-dir").strip(), f"{name}.pc").is_file()
    assert Path(command("config", "--cmake-dir").strip(), "pykernelsConfig.cmake").is_file()


def check_what_needs_a_gpu_exits_with_3():
    command("check", "--device", "all", "--min-gbps", 20, "--json", "check.json", exit_code=3)
    command("replay", RECORDING, "--on-device", exit_code=3)
    plot = ["--plot", "bench.png"] if CAN_PLOT else []
    command("bench", "--only", "pageable,pinned", "--trace", RECORDING, *plot, exit_code=3)


def check_each_memory_of_the_stored_trace_replays():
    for choice, peak in [
        (["--space", "device", "--device", 0], 96 * MIB + 300),
        (["--device", 1], 1000),
        (["--space", "pinned"], 4096),
        (["--space", "pageable"], 65536),
    ]:
        report = json.loads(command("replay", RECORDING, *choice, "--passes", 2, "--json", "-"))
        assert (report["peak_live"], report["passes"], report["failure"]) == (peak, 2, None)


def check_a_replay_report_has_the_fields_of_the_stored_one():
    stored = json.loads((DATA / "replay-report-v1.json").read_text())
    plot = ["--plot", "replay.svg"] if CAN_PLOT else []
    command("replay", RECORDING, "--limit", "90 MiB", "--json", "replay.json", *plot, exit_code=6)
    report = json.loads(Path("replay.json").read_text())
    assert fields(stored) - fields(report) == set()
    assert (report["format"], report["version"]) == (stored["format"], stored["version"])
    for key in "line", "in_pass", "nbytes":
        assert report["failure"][key] == stored["failure"][key]
    assert report["series"]["live"] == stored["series"]["live"]
    assert not CAN_PLOT or "<svg" in Path("replay.svg").read_text()


def check_a_benchmark_report_has_the_fields_of_the_stored_one():
    stored = json.loads((DATA / "bench-report-v1.json").read_text())
    report = json.loads(command("bench", "--quick", "--device", 0, "--only", "host", "--json", "-"))
    assert fields(stored) - fields(report) == set()
    assert (report["format"], report["version"]) == (stored["format"], stored["version"])
    assert report["tables"][0]["key"] == stored["tables"][0]["key"]


def check_the_variables_set_up_the_pools_the_threads_and_a_trace():
    source = """if True:
        import json, pykernels as pk
        threads = pk.ffi.new("int*")
        assert pk.lib.pk_thread_count(threads) == 0
        pools = [pk.default_pool(space) for space in ("device", "pinned", "pageable")]
        found = [(pool.kind, pool.limit, pool.stats().reserved) for pool in pools]
        pk.empty(4096, "u1", space="pinned").free()
        print(json.dumps([pk.backend(), threads[0], found]))
    """
    settings = {
        "PYKERNELS_THREADS": "3",
        "PYKERNELS_DEVICE_LIMIT": "16 MiB",
        "PYKERNELS_PINNED_LIMIT": "32 MiB",
        "PYKERNELS_PAGEABLE_LIMIT": str(64 * MIB),
        "PYKERNELS_DEVICE_INITIAL": "2 MiB",
        "PYKERNELS_PINNED_INITIAL": "4 MiB",
        "PYKERNELS_PAGEABLE_INITIAL": "6144k",
        "PYKERNELS_TRACE": "trace.csv",
    }
    pools = [["caching", limit * MIB, held * MIB] for limit, held in ((16, 2), (32, 4), (64, 6))]
    assert json.loads(python("-c", source, **settings)) == ["cpu", 3, pools]
    with RECORDING.open() as stored, open("trace.csv") as written:
        row, (allocated, freed) = next(csv.DictReader(stored)), csv.DictReader(written)
    assert (allocated | {"id": row["id"]}).items() >= row.items()
    assert (freed["op"], freed["id"]) == ("free", allocated["id"])
    assert json.loads(python("-c", source, PYKERNELS_POOL="direct"))[2] == [["direct", None, 0]] * 3
