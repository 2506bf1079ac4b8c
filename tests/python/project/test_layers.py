"""The folders of csrc include each other only in the order of the table in docs/architecture.md."""

import os
import re
from pathlib import Path

import pytest
from manual import ROOT

CSRC = ROOT / "csrc"
ROWS = re.findall(r"^\| (`\w+/`[^|]*)\|", (ROOT / "docs/architecture.md").read_text(), re.M)
RANKS = {folder: rank for rank, row in enumerate(ROWS) for folder in re.findall(r"`(\w+)/`", row)}
CLIENTS = {"adapters", "python", "bench"}
SOURCES = [path for path in CSRC.rglob("*") if path.suffix in (".c", ".cpp", ".cu", ".h")]

INCLUDE = re.compile(r"""^\s*#\s*include\s*([<"].*?[>"])""", re.M)
CUDA_HEADER = re.compile(r"(cuda|nv|driver_types|vector_types).*\.h")
GENERATED = "kernels.ptx.inc"


def find(name, source):
    """The included file, relative to csrc, or None if it is not the project's."""
    for folder in (CSRC / source).parent, CSRC, CSRC / "include":
        if (folder / name).is_file():
            return Path(os.path.relpath(folder / name, CSRC))
    return None


def part(path):
    """Each adapter is a library of its own."""
    return path.parts[: 2 if path.parts[0] == "adapters" else 1]


def may_include(source, spelling):
    name = spelling[1:-1]
    header = find(name, source)
    if header is None:
        if CUDA_HEADER.fullmatch(name) or name == GENERATED:
            return source.is_relative_to("backend/cuda")
        return spelling.startswith("<")
    ours, theirs = source.parts[0], header.parts[0]
    if theirs == "backend" and len(header.parts) > 2:
        return source.parent in (header.parent, Path("backend"))
    if part(source) == part(header) or theirs == "include":
        return True
    return ours not in CLIENTS and theirs in RANKS and RANKS[theirs] < RANKS[ours]


def test_every_folder_has_a_place_in_the_order():
    assert {path.relative_to(CSRC).parts[0] for path in SOURCES} == RANKS.keys()


def test_every_include_keeps_the_order():
    includes = [
        (path.relative_to(CSRC), spelling)
        for path in SOURCES
        for spelling in INCLUDE.findall(path.read_text())
    ]
    assert (Path("backend/cuda/driver.h"), "<cuda.h>") in includes
    assert [f"{path}: {name}" for path, name in includes if not may_include(path, name)] == []


@pytest.mark.parametrize(
    ("source", "spelling"),
    [
        ("base/new.cpp", '"pool/pool.h"'),
        ("base/new.cpp", '"../pool/pool.h"'),
        ("base/new.cpp", "<pool/pool.h>"),
        ("pool/new.cpp", "<cuda.h>"),
        ("pool/new.cpp", '"backend/cuda/driver.h"'),
        ("pool/new.cpp", '"../../tests/sim/sim.h"'),
        ("pool/new.cpp", '"sim/sim.h"'),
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
