"""pkt.Stager, under torch.distributed.checkpoint."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from fresh import HANG_SECONDS
from tensors import DEVICE, pkt, torch

dcp = pytest.importorskip("torch.distributed.checkpoint")

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def test_it_is_a_stager_and_gives_a_deep_copy_on_the_host():
    base = torch.arange(12.0, device=DEVICE).view(3, 4)
    state = {"views": [base.T, base[1]], "p": torch.nn.Parameter(base + 1), "seen": {1}}
    staged = pkt.Stager().stage(state)
    expected = [view.tolist() for view in state["views"]]
    base.zero_(), state["seen"].add(2)
    assert isinstance(pkt.Stager(), dcp.staging.AsyncStager)
    assert [view.tolist() for view in staged["views"]] == expected
    assert staged["seen"] == {1} and staged["p"].is_cpu and staged["p"][0, 0] == 1
    assert staged["views"][1].untyped_storage().nbytes() == 16


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_writer_sees_the_staged_values():
    staged = pkt.Stager().stage({"x": torch.ones(3, device=DEVICE)})
    if (child := os.fork()) == 0:
        os._exit(staged["x"].tolist() != [1, 1, 1])
    assert os.waitpid(child, 0)[1] == 0


def test_a_kind_of_tensor_that_we_do_not_know_is_copied_by_torch():
    class Marked(torch.Tensor):
        pass

    tensor = torch.ones(2, device=DEVICE).as_subclass(Marked)
    staged = pkt.Stager().stage({"x": tensor})["x"]
    tensor.zero_()
    assert staged.tolist() == [1, 1] and staged.is_cpu


def test_two_saves_through_one_stager_each_keep_their_own_values(tmp_path):
    stager, model = pkt.Stager(), torch.nn.Linear(300, 300, device=DEVICE)
    futures = []
    for step in 1, 2:
        torch.nn.init.constant_(model.weight, step)
        options = {"checkpoint_id": tmp_path / str(step), "async_stager": stager}
        futures.append(dcp.async_save({"model": model}, **options))
    for step, future in enumerate(futures, 1):
        future.result()
        dcp.load({"model": model}, checkpoint_id=tmp_path / str(step))
        assert model.weight.unique().tolist() == [step]


@pytest.mark.backend("cpu")
def test_dtensors_on_two_ranks(tmp_path):
    command = [sys.executable, "-P", Path(__file__).with_name("dcp_in_ranks.py"), tmp_path]
    ranks = [subprocess.Popen([*command, rank]) for rank in "01"]
    try:
        assert [rank.wait(HANG_SECONDS) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.gpu
def test_a_dtensor_on_a_card(tmp_path, run_python):
    source = f"""
        import warnings; warnings.simplefilter("ignore")
        import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.tensor import DTensor, Shard
        import pykernels.torch as pkt

        torch.cuda.set_device(0)
        dist.init_process_group("gloo", "file://{tmp_path}/store", rank=0, world_size=1)
        whole = torch.rand(1000, 1000, device="cuda")
        mesh = init_device_mesh("cuda", (1,))
        state = {{"w": DTensor.from_local(whole.clone(), mesh, [Shard(0)])}}
        future = dcp.async_save(state, checkpoint_id="{tmp_path}/out", async_stager=pkt.Stager())
        state["w"].zero_()
        future.result()
        dcp.load(state, checkpoint_id="{tmp_path}/out")
        print(torch.equal(state["w"].to_local(), whole))
        dist.destroy_process_group()
    """
    assert run_python(source, GLOO_SOCKET_IFNAME="lo", TORCH_CPP_LOG_LEVEL="ERROR").endswith(
        "True\n"
    )
