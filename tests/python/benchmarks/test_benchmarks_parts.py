"""The methods of the sections, piece by piece."""

import mmap
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from places import ROOT

from benchmarks.arrays.contest import knockout
from benchmarks.arrays.stock import Stock
from benchmarks.copies import spinners
from benchmarks.copies.host_memory import peak_resident_bytes
from pykernels.cli.bench import plan, reference
from pykernels.cli.bench.plan import MIB
from pykernels.cli.bench.race import Contender, Sample


@pytest.mark.parametrize(("scale", "rounds_of_slow"), [(1, 1), (1e-6, 3)])
def test_a_knockout_drops_only_baselines_that_are_far_behind_and_costly(scale, rounds_of_slow):
    times = [("ours", 9), ("baseline", 1), ("baseline", 2), ("baseline", 4), ("limit", 0.1)]
    contenders = [Contender("name", role, lambda _, t=t: Sample(t * scale)) for role, t in times]
    figures = knockout(contenders, replace(plan.FULL, row_seconds=0))
    assert [len(figure.samples) for figure in figures] == [3, 3, 3, rounds_of_slow, 3]
    assert [figure.value for figure in figures] == [t * scale for _, t in times]


@pytest.mark.parametrize(("source", "result"), [("f8", "f4"), ("f4", "f2"), ("f2", "f2")])
def test_the_stock_is_varied_and_stays_finite_when_narrowed(source, result):
    stock = Stock(8 * MIB, reference.plain_memcpy())
    view = stock.source((700, 900), source).T
    expected = stock.expect(view, result)
    assert np.array_equal(expected, view.astype(result))
    assert np.isfinite(expected).all()
    assert len(np.unique(expected)) > 10_000


def test_resident_memory_that_work_takes_is_seen():
    before = peak_resident_bytes(lambda: None)
    with mmap.mmap(-1, 64 * MIB) as memory:
        growth = peak_resident_bytes(lambda: np.frombuffer(memory, np.uint8).fill(1)) - before
    assert 56 * MIB < growth < 72 * MIB


def test_every_core_gets_a_spinner_that_is_gone_afterwards():
    cores = os.sched_getaffinity(0)
    with spinners.every_core_busy() as pids:
        assert [os.sched_getaffinity(pid) for pid in pids] == [{core} for core in cores]
        assert os.sched_getaffinity(0) == cores
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)


def test_spinners_end_when_their_parent_is_killed():
    # They inherit the pipe, so it closes only when the last has gone.
    script = f"""
import os, signal, sys
sys.path.append({str(ROOT)!r})
from benchmarks.copies import spinners
with spinners.every_core_busy():
    os.kill(os.getpid(), signal.SIGKILL)
"""
    result = subprocess.run([sys.executable, "-c", script], stderr=subprocess.PIPE, timeout=60)
    assert result.returncode == -signal.SIGKILL
