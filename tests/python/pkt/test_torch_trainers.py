"""Under Lightning and accelerate, each rank and epoch of pkt.prefetch is the plain loader's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from fresh import HANG_SECONDS
from toolchains import require_package

pytestmark = pytest.mark.backend("cpu")

RESHUFFLED = "sampler_added", "own_sampler", "made_in_a_hook", "fabric", "accelerate_outside"


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    for name in "torch", "lightning", "accelerate", "torchdata":
        require_package(name)
    folder = tmp_path_factory.mktemp("ranks")
    done = subprocess.run(
        [sys.executable, "-W", "ignore", Path(__file__).with_name("trainers_in_ranks.py"), folder],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=2 * HANG_SECONDS,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def samples(steps, epoch):
    return [sample for its_epoch, _, batch in steps if its_epoch == epoch for sample in batch]


@pytest.mark.parametrize("case", [*RESHUFFLED, "resumed"])
def test_each_rank_gets_the_plain_loaders_share_cast_as_asked(ranks, case):
    for rank in ranks:
        expected = [[epoch, "torch.float64", batch] for epoch, _, batch in rank[case]["plain"]]
        assert rank[case]["ours"] == expected
    for epoch in range(2):
        shares = [samples(rank[case]["ours"], epoch) for rank in ranks]
        assert sorted(shares[0] + shares[1]) == list(range(24))


@pytest.mark.parametrize("case", RESHUFFLED)
def test_each_epoch_has_a_new_order(ranks, case):
    steps = ranks[0][case]["ours"]
    assert samples(steps, 0) != samples(steps, 1)


@pytest.mark.parametrize("case", ["predicted", "accelerate_inside"])
def test_predictions_metrics_and_optimizer_steps_are_the_plain_loaders(ranks, case):
    for rank in ranks:
        assert len(rank[case]["ours"]) == 4
        assert rank[case]["ours"] == rank[case]["plain"]
