"""The package's modules import each other only in the order of the architecture page's table.

Imports inside functions count, and so do those that only annotations use.
"""

import ast
import graphlib
import importlib.util
import re

import pytest
from places import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("pykernels/**/*.py")
}
MODULES = {*FILES, "pykernels._native", "pykernels._cffi"}
CHAPTER = (ROOT / "docs/dev/architecture.md").read_text().split("## The package")[1]
ROWS = re.findall(r"^\| (`[^|]*)\|", CHAPTER.split("\n## ")[0], re.M)
RANKS = {part: rank for rank, row in enumerate(ROWS) for part in re.findall(r"`(\w+)`", row)}
COMMANDS = ["info", "config", "bench", "check", "replay", "run"]


def imported_by(source, package):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        if not isinstance(node, ast.ImportFrom):
            continue
        origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        members = (f"{origin}.{alias.name}" for alias in node.names)
        names |= {member if member in MODULES else origin for member in members}
    return {name for name in names if is_in(name, "pykernels")}


def is_in(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def part_of(module):
    return f"{module}.__init__".split(".")[1]


@pytest.fixture(scope="module")
def graph():
    found = {
        name: imported_by(path.read_text(), ".".join(path.parent.relative_to(ROOT).parts))
        for name, path in FILES.items()
    }
    native = "".join(path.read_text() for path in ROOT.glob("csrc/python/**/*.cpp"))
    found["pykernels._native"] = set(re.findall(r'"(pykernels\.[\w.]+)"', native)) & FILES.keys()
    # MemoryBuffer.share and SharedHandle.open are annotated with each other's class.
    found["pykernels._sharing"].remove("pykernels._buffer.memory_buffer")
    return found


def reached_from(graph, *starts):
    reached, waiting = set(), list(starts)
    while waiting:
        new = graph.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached


def test_every_kind_of_import_is_seen():
    source = """
import os, pykernels._memory.pools
from .. import _native, Pool
from .._errors import Error
if TYPE_CHECKING:
    from .._buffer import create
def later():
    from . import dask
"""
    inner = {
        f"pykernels.{name}"
        for name in ("_memory.pools", "_native", "_errors", "_buffer.create", "integrations.dask")
    }
    assert imported_by(source, "pykernels.integrations") == {"pykernels", *inner}


def test_every_import_names_a_module_that_exists(graph):
    assert reached_from(graph, *graph) - MODULES == set()


def test_there_is_no_cycle(graph):
    assert "pykernels._errors" in graph["pykernels._native"]
    graphlib.TopologicalSorter(graph).prepare()


def test_every_part_has_a_place_in_the_order():
    assert {part_of(name) for name in MODULES} == RANKS.keys()


def test_every_import_keeps_the_order(graph):
    pairs = [(name, imported) for name in graph for imported in graph[name]]
    assert [(a, b) for a, b in pairs if RANKS[part_of(b)] > RANKS[part_of(a)]] == []


def test_only_the_torch_package_and_the_commands_import_torch():
    pattern = re.compile(r"^\s*(import|from) torch\b", re.M)
    importers = {part_of(name) for name, path in FILES.items() if pattern.search(path.read_text())}
    assert importers - {"cli"} == {"torch"}


@pytest.mark.parametrize("part", ["common", *COMMANDS])
def test_commands_share_code_only_through_common(graph, part):
    inside = [name for name in graph if is_in(name, f"pykernels.cli.{part}")]
    assert inside
    # A check is a short run of the benchmark.
    allowed = {part, "bench"} if part == "check" else {part}
    others = [f"pykernels.cli.{command}" for command in COMMANDS if command not in allowed]
    assert [name for name in reached_from(graph, *inside) if is_in(name, *others)] == []


def test_the_cli_package_loads_no_command_until_it_is_run(run_python):
    source = """
        import sys, pykernels.cli
        print([name for name in sys.modules if name.startswith("pykernels.cli.")])
    """
    assert run_python(source) == "[]\n"
