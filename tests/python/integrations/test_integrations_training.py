"""The benchmark's transformer for 20 steps, in a fresh process for each allocator."""

import math

import pytest
from toolchains import require_package

import pykernels as pk
from benchmarks.with_torch import trainers, training
from pykernels.cli.common import system

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def passes():
    require_package("torch")
    pk.default_pool().trim()
    batch = training.batch_for(system.select_device(0).free_bytes)
    with trainers.started(0) as team:
        return trainers.train_together(team, batch)


def test_the_losses_are_those_under_torchs_allocator(passes):
    assert len(passes["pykernels"].losses) == 20
    assert 0 < min(passes["pykernels"].losses) < max(passes["pykernels"].losses) < math.inf
    assert passes["pykernels"].losses == passes["torch"].losses


def test_the_peak_is_no_higher_than_with_expandable_segments(passes):
    assert 0 < passes["pykernels"].peak_reserved <= passes["expandable"].peak_reserved
