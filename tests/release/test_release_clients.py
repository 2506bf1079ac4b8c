"""What was written for a release works with the installed package.

Each release has a folder here, named by its version:

    include/, abi.txt   its installed headers, and its list of what is public
    SHA256SUMS          of those and of its stored samples, which never change
    *.c                 clients of those headers; one with an adapter's name is linked to it
    *.py                programs, whose functions named check_* run in a fresh interpreter
"""

import ast
import hashlib
import importlib.util
import os
import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from abi_list import compare, from_text
from make_abi import installed_entries

import pykernels as pk

HERE = Path(__file__).resolve().parent
RELEASES = sorted(path for path in HERE.glob("[0-9]*") if path.is_dir())
HANG_SECONDS = 300

OPTIONAL_PACKAGES = {"with_dask.py": "distributed", "with_cuda_core.py": "cuda.core"}
# Only cuda.core and pickle call these.
CALLED_BY_OTHERS = {"deallocate", "load_buffer"}
RUN_CHECKS = """
import runpy, sys
names = runpy.run_path(sys.argv[1])
checks = [value for name, value in names.items() if name.startswith("check_")]
assert checks
for check in checks:
    check()
print(len(checks))
"""


def each(name, paths):
    return pytest.mark.parametrize(name, paths, ids=lambda path: str(path.relative_to(HERE)))


def files(pattern):
    return [path for release in RELEASES for path in sorted(release.glob(pattern))]


def run(*command, cwd=None):
    """The programs expect default settings, and the clients the backend's name."""
    settings = {k: v for k, v in os.environ.items() if not k.startswith("PYKERNELS_")}
    settings |= {"PYKERNELS_BACKEND": pk.backend(), "PYTHONOPTIMIZE": ""}
    result = subprocess.run(
        command, cwd=cwd, env=settings, capture_output=True, text=True, timeout=HANG_SECONDS
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def released(release):
    return from_text((release / "abi.txt").read_text())


def names_in(release, section):
    names = [name for where, name in released(release) if re.fullmatch(section, where)]
    assert names
    return names


def library_of(client):
    adapter = f"libpykernels_{client.stem}.so"
    is_adapter = any(section == adapter for section, _ in released(client.parent))
    return adapter if is_adapter else "libpykernels.so"


@cache
def link_flags(*adapter):
    return shlex.split(run(sys.executable, "-P", "-m", "pykernels", "config", "--libs", *adapter))


def require_package(name):
    parts = name.split(".")
    if not all(importlib.util.find_spec(".".join(parts[: n + 1])) for n in range(len(parts))):
        stop = pytest.fail if os.environ.get("REQUIRE_TOOLCHAINS") == "1" else pytest.skip
        stop(f"needs the package {name}")


@pytest.fixture(scope="module")
def installed():
    return installed_entries()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Compile a client against its release's headers alone, and link it to today's library."""

    @cache
    def build(client):
        program = tmp_path_factory.mktemp(client.stem) / client.stem
        adapter = [] if library_of(client) == "libpykernels.so" else [client.stem]
        # RUNPATH lets LD_LIBRARY_PATH put the sim build of the library under the program.
        options = "-std=gnu99", "-Wall", "-Werror", "-Wl,--enable-new-dtags"
        include = client.with_name("include")
        run("cc", *options, "-I", include, client, "-o", program, *link_flags(*adapter))
        return program

    return build


@each("release", RELEASES)
def test_the_frozen_files_are_unchanged(release):
    lines = (release / "SHA256SUMS").read_text().splitlines()
    sums = {release / name: digest for digest, name in map(str.split, lines)}
    assert {release / "abi.txt", *release.glob("include/**/*.h")} <= sums.keys()
    assert {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in sums} == sums


@each("release", RELEASES)
def test_nothing_that_was_public_is_removed_or_changed(release, installed):
    assert compare(released(release), installed).breaks == []


@each("release", RELEASES)
def test_pk_lib_has_every_released_function_and_constant(release):
    entries = [name.split() for name in names_in(release, r".*\.h")]
    names = {name for kind, name in entries if kind in ("function", "enum", "macro")}
    assert names - set(dir(pk.lib)) == set()


@each("client", files("*.c"))
def test_a_c_client_gets_the_released_results(client, built):
    assert run(built(client)) == ""


@each("release", RELEASES)
def test_the_c_clients_use_every_released_function(release, built):
    used = {
        (library_of(client), f"export {line.split()[-1]}")
        for client in release.glob("*.c")
        for line in run("nm", "--dynamic", "--undefined-only", built(client)).splitlines()
    }
    exported = {key for key in released(release) if key[0].endswith(".so")}
    assert exported and exported - used == set()


@each("program", files("*.py"))
def test_a_python_program_gets_the_released_results(program, tmp_path):
    if package := OPTIONAL_PACKAGES.get(program.name):
        require_package(package)
    checks_run = run(sys.executable, "-P", "-c", RUN_CHECKS, program, cwd=tmp_path)
    assert int(checks_run) == program.read_text().count("\ndef check_")


@each("release", RELEASES)
def test_the_python_programs_use_every_released_name_keyword_and_flag(release):
    def name_of(node):
        return getattr(node, "attr", None) or getattr(node, "id", None)

    used = set(CALLED_BY_OTHERS)
    for program in release.glob("*.py"):
        for node in ast.walk(ast.parse(program.read_text())):
            used.add(node.value if isinstance(node, ast.Constant) else name_of(node))
            if isinstance(node, ast.Call):
                used |= {f"{name_of(node.func)}({keyword.arg}=)" for keyword in node.keywords}

    # Syntax calls the special methods, and the list itself holds bases and enum values.
    python = [name.rpartition(".")[2] for name in names_in(release, "import .*") if " " not in name]
    words = [name.split()[-1] for name in names_in(release, "command line")]
    wanted = {name for name in python + words if not (name.isupper() or name.endswith("__"))}
    assert wanted - used == set()
