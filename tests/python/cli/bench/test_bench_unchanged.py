"""The `run` section's turns and checks, over the stand-in driver."""

import os
from dataclasses import replace

import pytest
from preloading import environment, once

from pykernels.cli.bench import plan, servers
from pykernels.cli.bench.session import Session
from pykernels.cli.bench.unchanged import tables
from pykernels.cli.common.errors import WrongBytesError

pytestmark = once


@pytest.fixture
def session(monkeypatch):
    small = replace(plan.QUICK, min_rounds=2, row_seconds=0).within(8 * plan.MIB)
    session = Session.open(0, small, lambda _: None)
    monkeypatch.setattr(os, "environ", environment(LD_PRELOAD=None, PYKERNELS_REPORT=None))
    monkeypatch.setattr(tables.importlib.util, "find_spec", lambda name: name == "numpy" or None)
    return session


def test_each_case_has_both_figures_and_missing_libraries_a_note(session):
    (table,) = tables.with_and_without(session)
    assert [row.nbytes for row in table.rows] == [4 * plan.MIB] * 3 + [4096] * 2 + [
        4 * plan.MIB
    ] * 2
    for row in table.rows:
        assert [(f.name, len(f.samples)) for f in row.figures] == [("pykernels", 4), ("without", 4)]
    assert "torch is not installed, so it is left out." in session.notes


def test_a_wrong_result_ends_the_run(session, monkeypatch):
    receive = servers.Server.receive
    monkeypatch.setattr(servers.Server, "receive", lambda s: receive(s) | {"right": False})
    with pytest.raises(WrongBytesError, match="cuMemcpy"):
        list(tables.with_and_without(session))
