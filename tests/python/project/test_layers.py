"""The folders of csrc include each other only in the order of the architecture page's table."""

import os
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from manual import ROOT

CSRC = ROOT / "csrc"
ROWS = re.findall(r"^\| (`[\w/]+/`[^|]*)\|", (ROOT / "docs/dev/architecture.md").read_text(), re.M)
RANKS = {
    Path(folder): rank for rank, row in enumerate(ROWS) for folder in re.findall(r"`(.+?)/`", row)
}
CLIENTS = {"adapters", "python", "bench"}
SOURCES = [
    path.relative_to(CSRC) for path in CSRC.rglob("*") if path.suffix in (".c", ".cpp", ".cu", ".h")
]

INCLUDE = re.compile(r"""^\s*#\s*include\s*([<"].*?[>"])""", re.M)
CUDA_HEADER = re.compile(r"(cuda|nv|driver_types|vector_types).*\.h")
GENERATED = "kernels.ptx.inc"


def find(name, source):
    """The included file, relative to csrc, or None if it is not the project's."""
    for folder in (CSRC / source).parent, CSRC, CSRC / "include":
        if (folder / name).is_file():
            return Path(os.path.relpath(folder / name, CSRC))
    return None


def spellings(source):
    return INCLUDE.findall((CSRC / source).read_text())


def headers_of(source):
    return {find(spelling[1:-1], source) for spelling in spellings(source)} - {None}


def layer(path):
    """Its folder in the table, which lists the subfolders of only `copy` and `pool`."""
    return Path(path.parts[0]) if path.parts[0] not in ("copy", "pool") else path.parent


def may_include(source, spelling):
    name = spelling[1:-1]
    header = find(name, source)
    if header is None:
        if CUDA_HEADER.fullmatch(name) or name == GENERATED:
            return source.parent in (Path("backend/cuda"), Path("adapters/preload"))
        return spelling.startswith("<")
    if header.parent == source.parent or header.parts[0] == "include":
        return True
    ours, theirs = layer(source), layer(header)
    if theirs != header.parent:  # one backend, or one adapter
        return source.parent == theirs == Path("backend")
    if source.parts[0] in CLIENTS or theirs not in RANKS:
        return False
    return RANKS[theirs] <= RANKS[ours]


def test_every_folder_has_a_place_in_the_order():
    assert {layer(path) for path in SOURCES} == RANKS.keys()


def test_every_include_keeps_the_order():
    includes = [(path, spelling) for path in SOURCES for spelling in spellings(path)]
    assert (Path("backend/cuda/driver.h"), "<cuda.h>") in includes
    assert [f"{path}: {name}" for path, name in includes if not may_include(path, name)] == []


def test_no_modules_of_the_library_include_each_other_in_a_circle():
    """A module is a header and the source file of its name. A backend is one class in many."""
    needs = {}
    for path in SOURCES:
        if path.parts[0] not in CLIENTS and layer(path) == path.parent:
            module = path.with_suffix("")
            headers = {header.with_suffix("") for header in headers_of(path)}
            needs.setdefault(module, set()).update(headers - {module})
    order = list(TopologicalSorter(needs).static_order())
    assert order.index(Path("pool/books/books")) < order.index(Path("pool/pools/pool"))


def test_placement_reaches_no_backend_even_through_other_headers():
    reached = {path for path in SOURCES if path.parts[0] == "heap"}
    while more := {header for path in reached for header in headers_of(path)} - reached:
        reached |= more
    assert Path("base/free_list.h") in reached
    assert [path for path in reached if path.parts[0] == "backend"] == []


@pytest.mark.parametrize(
    ("source", "spelling"),
    [
        ("base/new.cpp", '"pool/pools/pool.h"'),
        ("base/new.cpp", '"../pool/pools/pool.h"'),
        ("base/new.cpp", "<pool/pools/pool.h>"),
        ("heap/new.cpp", '"pool/books/block.h"'),
        ("pool/calls/new.cpp", '"workspace/arena.h"'),
        ("pool/books/new.cpp", '"pool/lifetime/hold.h"'),
        ("pool/backing/new.cpp", '"pool/pools/pool.h"'),
        ("copy/layout/new.cpp", '"copy/host/walk.h"'),
        ("copy/order/new.cpp", '"copy/paths/many.h"'),
        ("pool/calls/new.cpp", "<cuda.h>"),
        ("pool/calls/new.cpp", '"backend/cuda/driver.h"'),
        ("pool/calls/new.cpp", '"../../../tests/sim/sim.h"'),
        ("pool/calls/new.cpp", '"sim/sim.h"'),
        ("backend/cpu/new.cpp", '"backend/cuda/driver.h"'),
        ("include/pykernels.h", "<cuda_runtime.h>"),
        ("include/pykernels.h", '"base/error.h"'),
        ("python/new.cpp", '"api/boundary.h"'),
        ("bench/new.cpp", '"base/bytes.h"'),
        ("adapters/cp2k/new.cpp", '"adapters/torch/c10.h"'),
    ],
)
def test_an_include_against_the_order_is_noticed(source, spelling):
    assert not may_include(Path(source), spelling)
