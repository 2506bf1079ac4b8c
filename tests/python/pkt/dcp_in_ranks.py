"""Two gloo ranks save DTensors through pkt.Stager, and change them while torch writes."""

import os
import sys
import threading

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import pykernels.torch as pkt


class HeldUp(dcp.FileSystemWriter):
    gate = threading.Event()

    def write_data(self, plan, planner):
        assert self.gate.wait(60)
        return super().write_data(plan, planner)


def main(folder, rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    whole = torch.arange(35.0).view(7, 5)
    cuts = {
        "rows": (whole, Shard(0)),
        "columns": (whole.bfloat16(), Shard(1)),
        "copies": (whole, Replicate()),
        "empty on one rank": (whole[:1], Shard(0)),
    }
    model = {name: distribute_tensor(t.clone(), mesh, [how]) for name, (t, how) in cuts.items()}
    state = {"model": model, "plain": torch.ones(3), "schedule": {"step": 4}}
    writer = HeldUp(f"{folder}/checkpoint")
    future = dcp.async_save(state, storage_writer=writer, async_stager=pkt.Stager())
    for tensor in *model.values(), state["plain"]:
        tensor.zero_()
    state["schedule"]["step"] = 5
    HeldUp.gate.set()
    future.result()
    dcp.load(state, checkpoint_id=f"{folder}/checkpoint")
    assert all(torch.equal(model[name].full_tensor(), t) for name, (t, _) in cuts.items())
    assert (state["plain"].tolist(), state["schedule"]) == ([1, 1, 1], {"step": 4})
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    main(sys.argv[1], int(sys.argv[2]))
