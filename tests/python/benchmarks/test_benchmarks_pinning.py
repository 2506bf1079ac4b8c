"""The `pinning` section, on a small plan."""

import pytest
from toolchains import require_package

from benchmarks.pinning import tables
from pykernels.cli.bench.plan import MIB, Plan
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import WrongBytesError

# It stands for the programs, which need a GPU. Under `pykernels run` it is four times as fast.
SCRIPTED = """
import os

class Worker:
    def __init__(self, device): pass
    def __getattr__(self, case):
        ours = bool(os.environ["LD_PRELOAD"])
        return lambda *_: (1 if ours else 4, ours and case == os.environ.get("DIFFERS"))
"""


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr(tables, "STARTS", 1)
    return Session.open(0, Plan(128 * MIB, (64 * MIB,), 1, 0, 0), lambda _: None)


@pytest.fixture
def scripted(monkeypatch, tmp_path):
    (tmp_path / "scripted.py").write_text(SCRIPTED)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(tables, "WORKER", "scripted:Worker")


@pytest.mark.backend("cpu")
def test_each_case_is_measured_against_its_own_baseline_or_limit(session, scripted):
    start, in_place, programs = tables.measure(session)
    assert [row.versus("limit") > 0 for row in start.rows + in_place.rows] == [True] * 3
    assert [row.versus("baseline") for row in programs.rows] == [4] * 7


@pytest.mark.backend("cpu")
def test_a_result_that_differs_under_us_is_an_error(session, scripted, monkeypatch):
    monkeypatch.setenv("DIFFERS", "register")
    with pytest.raises(WrongBytesError, match="cudaHostRegister"):
        tables.unchanged_programs(session)


@pytest.mark.gpu
def test_the_programs_run_and_agree(session):
    require_package("torch")
    require_package("cupy")
    assert len(tables.unchanged_programs(session).rows) == 7
