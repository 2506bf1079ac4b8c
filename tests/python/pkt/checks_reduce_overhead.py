"""A check of its own, since compiling takes long."""

import torch
import torch._inductor.config

import pykernels as pk
import pykernels.torch as pkt


def start():
    torch._inductor.config.compile_threads = 1


def check_reduce_overhead_records_and_replays():
    from torch._inductor.cudagraph_trees import get_manager

    step = torch.compile(lambda x: x.sin() * 2, mode="reduce-overhead")
    with pkt.use_pool(pk.Pool()):
        for _ in range(4):
            x = torch.rand(999, device="cuda")
            assert torch.allclose(step(x), x.sin() * 2, atol=1e-5)
    assert get_manager(0, create_if_none_exists=False).roots
