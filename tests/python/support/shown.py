"""Running a manual's examples.

An example is a whole program. A comment after a `print` or a `printf` is the line that it writes.
"""

import importlib.util
import re
import sys

import pytest
from adapters import build, flags, run
from manual import PAGES, blocks
from toolchains import require_package, require_programs

import pykernels as pk

IMPORT = re.compile(r"^(?:from|import) ([\w.]+)", re.M)
SHOWN = re.compile(r"^ *printf?\(.*\);?  (?:#|//) (.*)", re.M)
FRAMEWORKS = {"torch", "cupy", "jax", "numba"}
INTEROP = {"cuda.core", "distributed", "mpi4py"}
NEED_A_GPU = FRAMEWORKS - {"torch"} | {"cuda.core"}


def examples(language, pages=PAGES):
    found = [block for block in blocks(pages) if block.language == language]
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


def check_python(example, request):
    folder = request.getfixturevalue("tmp_path")
    request.getfixturevalue("monkeypatch").chdir(folder)
    modules = set(IMPORT.findall(example.text))
    require(modules)
    script = folder / "example.py"
    script.write_text(example.text)
    if "mpi4py" in modules:
        output = request.getfixturevalue("mpiexec")(2, "-m", "mpi4py", script)
    else:
        output = run(sys.executable, script)
    assert output.splitlines() == SHOWN.findall(example.text)


def check_c(example, folder):
    require_programs("cc")
    source = folder / "main.c"
    source.write_text(example.text)
    program = build("cc", source, folder / "example", "-std=c99", "-pedantic", "-Wextra", *flags())
    assert run(program).splitlines() == SHOWN.findall(example.text)
