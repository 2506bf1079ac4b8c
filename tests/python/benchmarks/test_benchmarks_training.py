"""The training section's turns and checks, with trainers that need no torch."""

import contextlib
from dataclasses import replace

import pytest
from places import ROOT
from toolchains import require_package

from benchmarks.with_torch import trainers, training
from pykernels.cli.bench import plan
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import CommandError, WrongBytesError

pytestmark = pytest.mark.backend("cpu")

COSTS = {"pykernels": 2, "torch": 3, "expandable": 5}


class FakeTrainer:
    def __init__(self, allocator):
        self.allocator, self.batches, self.wrong_from = allocator, [], None

    def begin(self, batch):
        self.batches.append(batch)

    def finish(self):
        cost = COSTS[self.allocator] * self.batches[-1]
        loss = 0 if len(self.batches) == self.wrong_from else len(self.batches)
        return trainers.Pass([loss], cost, 100 * cost)


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr(training, "batch_for", lambda _: 4)
    monkeypatch.setattr(training, "SECONDS", 0)
    return Session.open(0, replace(plan.QUICK, min_rounds=2), lambda _: None)


@pytest.fixture
def team(monkeypatch):
    team = [FakeTrainer(allocator) for allocator in trainers.ALLOCATORS]
    monkeypatch.setattr(trainers, "started", lambda _: contextlib.nullcontext(team))
    return team


def test_each_allocator_does_the_same_work_and_gets_its_own_figures(session, team):
    times, peaks = training.transformer(session)
    assert team[0].batches == team[1].batches == team[2].batches == [1] * 4 + [4] * 4
    assert [row.case for row in times.rows] == ["batch of 1", "batch of 4"]
    assert {figure.name: figure.value for figure in times.rows[0].figures} == COSTS
    assert [figure.value for figure in peaks.rows[1].figures] == [800, 1200, 2000]
    assert times.rows[1].versus("baseline") == 1.5


@pytest.mark.parametrize("number", [1, 8])
def test_one_different_loss_ends_the_run(session, team, number):
    team[0].wrong_from = number
    with pytest.raises(WrongBytesError, match="other losses under 'pykernels'"):
        list(training.transformer(session))


def test_a_trainer_that_dies_gives_its_last_words(session, monkeypatch, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('this torch is broken')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CommandError, match=r"status 1.*this torch is broken"):
        list(training.transformer(session))


def test_the_batch_shrinks_with_the_free_memory():
    assert [training.batch_for(gib * plan.GIB) for gib in (2, 16, 80)] == [1, 8, 32]


def test_the_torch_section_checks_and_times_each_case(run_python):
    require_package("torch")
    source = f"""
        import sys, warnings
        from dataclasses import replace
        sys.path.append({str(ROOT)!r})
        from benchmarks.with_torch import tensors
        from pykernels.cli.bench import plan, session
        warnings.simplefilter("ignore")  # of more workers than cores
        tensors.BATCH_SHAPE = (64, 64)
        small = replace(plan.QUICK, min_rounds=1, row_seconds=0).within(16 << 20)
        (table,) = tensors.measure(session.Session.open(0, small, lambda _: None))
        print(len(table.rows) >= 5, *set(len(row.figures) for row in table.rows))
    """
    assert run_python(source) == "True 2\n"
