"""The package's modules import each other in one direction.

Imports inside functions count. Those under `if TYPE_CHECKING` do not, as they never run.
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
COMMANDS = ["info", "config", "bench", "check", "replay", "run"]


def statements(node):
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield from statements(child)


def imported_by(source, package):
    names = set()
    for node in statements(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
            continue
        origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        members = (f"{origin}.{alias.name}" for alias in node.names)
        names |= {member if member in MODULES else origin for member in members}
    return {name for name in names if is_in(name, "pykernels")}


def is_in(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


@pytest.fixture(scope="module")
def graph():
    found = {
        name: imported_by(path.read_text(), ".".join(path.parent.relative_to(ROOT).parts))
        for name, path in FILES.items()
    }
    native = "".join(path.read_text() for path in ROOT.glob("csrc/python/**/*.cpp"))
    found["pykernels._native"] = set(re.findall(r'"(pykernels\.[\w.]+)"', native)) & FILES.keys()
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
        f"pykernels.{name}" for name in ("_memory.pools", "_native", "_errors", "integrations.dask")
    }
    assert imported_by(source, "pykernels.integrations") == {"pykernels", *inner}


def test_every_import_names_a_module_that_exists(graph):
    assert reached_from(graph, *graph) - MODULES == set()


def test_there_is_no_cycle(graph):
    assert "pykernels._errors" in graph["pykernels._native"]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_core_imports_neither_commands_nor_integrations(graph):
    upper = "pykernels.cli", "pykernels.integrations", "pykernels.torch"
    # The package itself offers the integrations, and __main__ is the command.
    core = {name for name in graph if not is_in(name, *upper)} - {"pykernels", "pykernels.__main__"}
    assert [name for name in reached_from(graph, *core) if is_in(name, *upper)] == []


def test_the_package_and_its_integrations_import_no_command(graph):
    starts = ["pykernels", *(name for name in graph if is_in(name, "pykernels.integrations"))]
    assert [name for name in reached_from(graph, *starts) if is_in(name, "pykernels.cli")] == []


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
