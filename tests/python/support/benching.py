"""Fixtures for whole runs of a benchmark, on a small plan and a fake driver."""

import contextlib
import ctypes
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from places import CLIENTS

import pykernels as pk
from pykernels.cli.bench import driver, plan, traces
from pykernels.cli.bench.plan import MIB
from pykernels.cli.check import link
from pykernels.cli.check import run as check

SMALL = plan.Plan(8 * MIB, (1, 4096, 4 * MIB), min_rounds=1, row_seconds=0, batch_seconds=1e-4)


def write_trace(path, sizes):
    """All are live at once, and the last is never freed."""
    allocations = [f"alloc,{n},{size}\n" for n, size in enumerate(sizes)]
    frees = [f"free,{n},{size}\n" for n, size in enumerate(sizes[:-1])]
    path.write_text("".join(["op,id,bytes\n", *allocations, *frees]))
    return path


@pytest.fixture
def small_plan(monkeypatch, tmp_path_factory):
    if pk.backend() == "sim":
        pytest.skip("only the library can read the sim backend's device memory back")
    monkeypatch.setattr(plan, "FULL", SMALL)
    monkeypatch.setattr(plan, "QUICK", SMALL)
    monkeypatch.setattr(check, "PLAN", SMALL)
    trace = write_trace(tmp_path_factory.mktemp("traces") / "small.csv", [64 * MIB, 36 * MIB])
    monkeypatch.setattr(traces, "checkout_traces", lambda: [trace])


@pytest.fixture(scope="module")
def fake_driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "fake.so"
    source = CLIENTS / "bench_fake_driver.c"
    subprocess.run(
        [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", library, source], check=True
    )
    return str(library)


@pytest.fixture
def fake_gpu(request, monkeypatch):
    """The cpu backend under the name of cuda, with no peers."""
    if pk.backend() != "cpu":
        pytest.skip("the fake driver works only over the cpu backend")
    monkeypatch.setattr(driver, "LIBRARY", request.getfixturevalue("fake_driver"))
    monkeypatch.setattr(link, "NVML_LIBRARY", driver.LIBRARY)
    monkeypatch.setattr(pk, "backend", lambda: "cuda")
    for peer in ("torch", "cupy", "jax", "rmm"):
        monkeypatch.setitem(sys.modules, peer, None)


@contextlib.contextmanager
def fake_setting(name, value):
    variable = ctypes.c_size_t.in_dll(ctypes.CDLL(driver.LIBRARY), name)
    before, variable.value = variable.value, value
    try:
        yield
    finally:
        variable.value = before


def fake_outstanding():
    return ctypes.c_long.in_dll(ctypes.CDLL(driver.LIBRARY), "fake_outstanding").value


@pytest.fixture
def gpu(request):
    """A real one if there is any."""
    if pk.backend() != "cuda":
        request.getfixturevalue("fake_gpu")


def values(table):
    return {row.case: [figure.value for figure in row.figures] for row in table.rows}


class FakeArray:
    """The parts of a CuPy array that the benchmark uses."""

    def __init__(self, array):
        self.array, self.data = array, SimpleNamespace(ptr=array.ctypes.data)

    def __getitem__(self, index):
        return FakeArray(self.array[index])

    def get(self):
        raise RuntimeError("out of\nmemory")
