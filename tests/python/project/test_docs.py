"""Every Python, C and console example in the manual runs as it stands, and prints what it shows.

An example is a whole program. A comment after a `print` or a `printf` is the line that it writes.
"""

import importlib.util
import re
import shlex
import sys

import pytest
from adapters import build, flags, run
from manual import ROOT, blocks
from toolchains import require_package, require_programs

import pykernels as pk

IMPORT = re.compile(r"^(?:from|import) ([\w.]+)", re.M)
SHOWN = re.compile(r"^ *printf?\(.*\);?  (?:#|//) (.*)", re.M)
FRAMEWORKS = {"torch", "cupy", "jax", "numba"}
INTEROP = {"cuda.core", "distributed", "mpi4py"}
NEED_A_GPU = FRAMEWORKS - {"torch"} | {"cuda.core"}


def examples(language):
    found = [block for block in blocks() if block.language == language]
    assert found
    return pytest.mark.parametrize("example", found, ids=lambda block: block.place)


def require(modules):
    if "torch" in modules and pk.backend() == "sim":
        pytest.skip("torch cannot reach the sim backend's memory")
    if (needy := modules & NEED_A_GPU) and pk.backend() != "cuda":
        pytest.skip(f"needs a real GPU for {' and '.join(sorted(needy))}")
    for name in modules & FRAMEWORKS:
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"needs the package {name}")
    for name in modules & INTEROP:
        require_package(name)


@pytest.fixture(scope="module")
def c_flags():
    require_programs("cc")
    return ["-std=c99", "-pedantic", "-Wextra", *flags()]


def test_no_example_is_missed_for_the_name_of_its_language():
    known = {"python", "c", "console", "sh", "json", "text"}
    assert [block.place for block in blocks() if block.language not in known] == []


@examples("python")
def test_python_example_prints_what_it_shows(example, tmp_path, request, monkeypatch):
    monkeypatch.chdir(tmp_path)
    modules = set(IMPORT.findall(example.text))
    require(modules)
    script = tmp_path / "example.py"
    script.write_text(example.text)
    if "mpi4py" in modules:
        output = request.getfixturevalue("mpiexec")(2, "-m", "mpi4py", script)
    else:
        output = run(sys.executable, script)
    assert output.splitlines() == SHOWN.findall(example.text)


@examples("c")
def test_c_example_prints_what_it_shows(example, c_flags, tmp_path):
    source = tmp_path / "main.c"
    source.write_text(example.text)
    output = run(build("cc", source, tmp_path / "example", *c_flags))
    assert output.splitlines() == SHOWN.findall(example.text)


@examples("console")
def test_command_prints_what_it_shows(example):
    command, _, shown = example.text.partition("\n")
    prompt, program, *words = shlex.split(command)
    assert (prompt, program) == ("$", "pykernels")
    arguments = [ROOT / word if "/" in word else word for word in words]
    assert run(sys.executable, "-P", "-m", program, *arguments) == shown
