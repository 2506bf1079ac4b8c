"""Each example builds and runs by the very commands in examples/README.md, in a copy of its folder.

A missing toolchain is a skip, or with REQUIRE_TOOLCHAINS=1 a failure.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from places import ROOT
from toolchains import require_programs

import pykernels as pk

EXAMPLES = ROOT / "examples"
TOOLCHAINS = {
    "c-1": ["cc", "pkg-config"],
    "c-2": ["cc", "cmake"],
    "cuda-1": ["nvcc", "cmake"],
    "python-1": [],
    "rust-1": ["rustc"],
    "fortran-1": ["gfortran"],
    "csharp-1": ["mcs", "mono"],
}
SUCCESS = re.compile(
    r"^4194304 bytes went there and back\.\nRefused with code 1: .*runs past.*\n\Z", re.M
)
HANG_SECONDS = 300

pytestmark = pytest.mark.backend("cpu", "cuda")


def read_recipes():
    """The README's shell blocks, named by their folder and their place in its section."""
    text = (EXAMPLES / "README.md").read_text()
    return {
        f"{folder}-{number}": script
        for folder, section in re.findall(
            r"^## \[.*?\]\((\w+)\)(.*?)(?=^## |\Z)", text, re.M | re.S
        )
        for number, script in enumerate(re.findall(r"```sh\n(.*?)```", section, re.S), 1)
    }


@pytest.fixture
def environment(tmp_path):
    """With this interpreter and its package as `python3` and `pykernels`, however installed."""
    commands = tmp_path / "bin"
    commands.mkdir()
    for name, arguments in {"python3": "", "pykernels": "-m pykernels"}.items():
        command = commands / name
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        command.chmod(0o755)
    path = [commands, *os.get_exec_path(), Path(sys.executable).parent]  # a venv may hold CMake
    settings = {"PATH": os.pathsep.join(map(str, path))}
    if folders := os.environ.get("PYTHONPATH"):
        settings["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders.split(os.pathsep)))
    return os.environ | settings


def shell(script, folder, environment):
    return subprocess.run(
        ["bash", "-euc", script],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )


def test_every_example_has_commands_and_a_test():
    folders = {path.name for path in EXAMPLES.iterdir() if path.is_dir()}
    assert read_recipes().keys() == TOOLCHAINS.keys()
    assert {name.split("-")[0] for name in TOOLCHAINS} == folders


@pytest.mark.parametrize("name", TOOLCHAINS)
def test_example_makes_a_round_trip_and_reports_failures(name, environment, tmp_path):
    require_programs(*TOOLCHAINS[name], path=environment["PATH"])
    *build, run = read_recipes()[name].splitlines()
    folder = shutil.copytree(
        EXAMPLES / name.split("-")[0], tmp_path / "example", ignore=shutil.ignore_patterns("build")
    )

    result = shell("\n".join([*build, run]), folder, environment)
    if name.startswith("cuda") and pk.backend() != "cuda":
        assert result.stderr.endswith("error: This example needs a GPU.\n"), result.stderr
    else:
        assert result.returncode == 0, result.stdout + result.stderr
        assert SUCCESS.search(result.stdout), result.stdout

    variables = [line for line in build if re.match(r"\w+=", line)]
    result = shell("\n".join([*variables, f"PYKERNELS_BACKEND=abacus {run}"]), folder, environment)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search(r"^error: .*abacus", result.stderr, re.M), result.stderr
