"""The sections whose contenders are processes or torch, at a small size on the host."""

import contextlib
from types import SimpleNamespace

import pytest
from toolchains import require_package

import pykernels as pk
from benchmarks.arrays import paging
from benchmarks.checkpoints.tables import load_and_save, scale_for
from benchmarks.copies import cores
from benchmarks.with_torch import suspension
from pykernels.cli.bench import plan, servers
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import WrongBytesError

pytestmark = pytest.mark.backend("cpu")


@pytest.fixture
def session():
    small = plan.Plan(8 * plan.MIB, (4 * plan.MIB,), min_rounds=1, row_seconds=0, batch_seconds=0)
    return Session.open(0, small, lambda _: None)


def test_cores_gives_each_team_a_time_and_a_cpu_time(session):
    (table,) = cores.four_processes(session)
    assert (table.contenders(), len(table.rows)) == (["pykernels", "set by hand"], 1)
    assert all(f.value > 0 and f.cpu_seconds > 0 for row in table.rows for f in row.figures)


def test_scatter_is_raced_against_torch_and_checked(session, monkeypatch):
    require_package("torch")
    (table,) = paging.swap_out(session)
    assert table.contenders() == ["pykernels", "torch through pinned"]
    monkeypatch.setattr(pk, "scatter", lambda *_, **__: None)
    with pytest.raises(WrongBytesError):
        list(paging.swap_out(session))


def test_files_are_loaded_and_saved_beside_safetensors(session):
    require_package("torch")
    require_package("safetensors")
    loads, saves, *_ = load_and_save(session)
    assert loads.contenders() == saves.contenders() == ["pykernels", "safetensors"]
    assert len(loads.rows) == 3


@pytest.mark.parametrize("free_gib, scale", [(139, 1), (77, 1), (42, 0.5), (4, 1 / 256)])
def test_files_shrink_until_all_seven_loaders_fit_on_the_device(free_gib, scale):
    assert scale_for(int(free_gib * plan.GIB)) == pytest.approx(scale)


def test_memory_held_after_a_suspension_has_no_ratios(session, monkeypatch):
    def started(name, *_):
        answers = {"fill": None, "time": 0.5, "check": (True, len(name))}
        ask = SimpleNamespace(name=name, ask=lambda method, *_: answers[method])
        return contextlib.nullcontext(ask)

    monkeypatch.setattr(servers, "started", started)
    monkeypatch.setattr(servers, "together", lambda *_: None)
    times, held = suspension.measure(session)
    assert [row.versus("limit") for row in times.rows] == [1, 1]
    assert held.contenders() == ["pykernels", "pinned by hand"]
    assert {row.versus(role) for row in held.rows for role in ("baseline", "limit")} == {None}
