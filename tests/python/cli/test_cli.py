"""The command line: info, config, and how errors are shown."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from places import ROOT

import pykernels as pk
from pykernels.cli import main


def command(*arguments, **settings):
    return subprocess.run(
        [sys.executable, "-m", "pykernels", *arguments],
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
    )


def test_info_names_the_backend_the_library_and_a_device(capsys):
    assert main(["info"]) == 0
    facts = {line[:14].strip(): line[14:] for line in capsys.readouterr().out.splitlines()}
    assert facts["backend"] == pk.backend()
    assert facts["library"] == str(pk.library_path())
    assert "free of" in facts["device 0"]


def test_info_shows_a_setting_that_is_not_text(capsys, monkeypatch):
    monkeypatch.setitem(os.environb, b"PYKERNELS_NOTE", b"caf\xe9")
    assert main(["info"]) == 0
    assert r"PYKERNELS_NOTE=caf\xe9" in capsys.readouterr().out


def test_info_flags_only_the_variables_that_the_manual_lacks(capsys, monkeypatch):
    pk.backend(), pk.zeros(1)  # the library has read its settings
    manual = (ROOT / "docs/reference/settings.md").read_text()
    for name in [*re.findall(r"`(PYKERNELS_\w+)`", manual), "PYKERNELS_THREAD"]:
        monkeypatch.setenv(name, os.environ.get(name, ""))
    assert main(["info"]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "no effect" in line]
    assert re.findall(r"PYKERNELS_\w+", line) == ["PYKERNELS_THREAD", "PYKERNELS_THREADS"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"OMPI_COMM_WORLD_RANK": "0"}, "--bind-to none"),
        ({}, "only one core"),
        ({"PYKERNELS_THREADS": "1"}, "PYKERNELS_THREADS is 1"),
        ({"PYKERNELS_THREADS": "2"}, None),
    ],
)
def test_info_says_why_a_process_on_one_core_gains_nothing(run_python, settings, cause):
    out = run_python(f"""
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os.environ.update({{"PYKERNELS_THREADS": ""}} | {settings})
        from pykernels.cli import main
        main(["info"])
    """)
    assert cause in out if cause else "one thread" not in out


def test_config_points_at_the_installed_files(capsys):
    assert main(["config", "--cflags", "--libs"]) == 0
    include, search, rpath, link = shlex.split(capsys.readouterr().out)
    assert Path(include.removeprefix("-I"), "pykernels/flat.h").is_file()
    assert Path(search.removeprefix("-L"), "libpykernels.so").is_file()
    assert (rpath, link) == (f"-Wl,-rpath,{search[2:]}", "-lpykernels")
    for option, pattern in ("--pkgconfig-dir", "pykernels.pc"), ("--cmake-dir", "*onfig.cmake"):
        assert main(["config", option]) == 0
        assert list(Path(capsys.readouterr().out.strip()).glob(pattern))


@pytest.mark.parametrize("adapter", ["cp2k", "cudalight"])
def test_config_links_an_adapter_ahead_of_the_library(adapter, capsys):
    assert main(["config", "--libs", adapter]) == 0
    search, _, *links = shlex.split(capsys.readouterr().out)
    assert links == [f"-lpykernels_{adapter}", "-lpykernels"]
    assert Path(search.removeprefix("-L"), f"libpykernels_{adapter}.so").is_file()


def test_config_does_not_choose_a_backend():
    result = command("config", PYKERNELS_BACKEND="nonsense")
    assert (result.returncode, result.stderr) == (0, "")
    assert "-lpykernels" in result.stdout


@pytest.mark.parametrize(
    ("name", "arguments"), [("PYKERNELS_BACKEND", ["bench"]), ("PYKERNELS_THREADS", ["info"])]
)
def test_a_bad_setting_is_one_line_that_names_it(name, arguments):
    result = command(*arguments, **{"PYKERNELS_BACKEND": "cpu", name: "nonsense"})
    (line,) = result.stderr.splitlines()
    assert name in line
    assert (result.returncode, result.stdout) == (2, "")


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("", "command"),
        ("frobnicate", "frobnicate"),
        ("config --libs bench", "cp2k, cudalight"),
        ("bench --device -1", "-1"),
        ("bench --device all", "all"),
        ("bench --device 99999999999", "no device 99999999999"),
        ("bench --only host,nothing", "'nothing'"),
        ("bench --plot picture.bmp", ".png"),
        ("bench --json same.png --plot ./same.png", "same file"),
        ("bench --json .", "does not name a file"),
        ("bench --json missing/out.json", "missing/out.json"),
        ("bench --trace", "--trace"),
        ("replay", "TRACE"),
        ("replay missing.csv", "missing.csv"),
        ("replay .", "directory"),
        ("replay t.csv --limit plenty", "plenty"),
        ("replay t.csv --limit=-1", "-1"),
        ("replay t.csv --passes 0", "'0'"),
        ("replay t.csv --space managed", "managed"),
        ("replay t.csv --plot picture.bmp", ".png"),
        ("replay t.csv --json same.png --plot ./same.png", "same file"),
        ("replay t.csv --json ./t.csv", "same file as the trace"),
        ("replay t.csv --json missing/out.json", "missing/out.json"),
        ("check --json missing/out.json", "missing/out.json"),
        ("check --min-gbps fast", "fast"),
        ("check --min-gbps nan", "nan"),
        ("check --min-gbps=-3", "-3"),
    ],
)
def test_a_bad_argument_is_one_line_and_nothing_is_measured(
    arguments, mention, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    (line,) = err.splitlines()
    assert mention in line
    assert out == ""
    assert list(tmp_path.iterdir()) == []


def test_a_plot_without_matplotlib_says_how_to_install_it(capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert main(["bench", "--plot", str(tmp_path / "out.png")]) == 2
    out, err = capsys.readouterr()
    assert "pip install matplotlib" in err
    assert out == ""


@pytest.mark.parametrize("name", ["info", "config", "bench", "check", "replay", "run"])
def test_each_command_has_help(name, capsys):
    with pytest.raises(SystemExit) as stop:
        main([name, "--help"])
    assert stop.value.code == 0
    assert f"usage: pykernels {name}" in capsys.readouterr().out


def test_bench_gets_every_trace_named(monkeypatch):
    given = {}
    monkeypatch.setattr("pykernels.cli.bench.command.bench", given.update)
    assert main(["bench", "--trace", "a.csv", "--trace", "b.csv.gz"]) == 0
    assert given["traces"] == [Path("a.csv"), Path("b.csv.gz")]


@pytest.mark.parametrize(
    "arguments", [["check"], ["bench", "--only", "pinned"], ["replay", "t.csv", "--on-device"]]
)
def test_asking_for_a_gpu_without_one_has_its_own_exit_code(arguments):
    result = command(*arguments, PYKERNELS_BACKEND="cpu")
    assert result.returncode == 3
    assert "GPU" in result.stderr
