"""The waits for torch's streams, which only tensors on a GPU reach."""

import numpy as np
import pytest
from tensors import DEVICE, HAS_GPU, pkt, torch

import pykernels as pk

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="needs torch on a GPU")]

COUNT = 1 << 20
CYCLES = 100_000_000  # about 50 ms


@pytest.fixture(autouse=True)
def kernels_are_loaded():
    """The first launch of a kernel may wait for the device, which would hide a missing wait."""
    pk.warm_up()
    torch.cuda._sleep(1)
    torch.zeros(COUNT, device=DEVICE).fill_(1).half().min()
    torch.cuda.synchronize()


def test_a_batch_of_tensors_follows_torchs_current_stream():
    sources = [torch.zeros(COUNT, device=DEVICE) for _ in range(2)]
    targets, stream = [np.zeros(COUNT, "f4") for _ in sources], pk.Stream()
    pk.copy_many(targets, sources, stream=stream)  # it sets up the staging
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(CYCLES)
        for source in sources:
            source.fill_(7)
        pk.copy_many(targets, sources, stream=stream)
    assert all((target == 7).all() for target in targets)


def test_a_move_that_blocks_leaves_nothing_in_the_stream():
    host = torch.ones(8 * COUNT)
    for _ in range(20):
        moved = pkt.to(host, DEVICE)
        assert torch.cuda.current_stream().query()
    assert moved.min() == 1


def test_a_batch_that_was_cast_in_one_stream_is_ready_in_the_one_that_takes_it():
    def loader():
        for step in range(1, 7):
            torch.cuda._sleep(CYCLES // 5)
            yield torch.full((COUNT,), float(step), device=DEVICE)

    streams, least = [torch.cuda.Stream() for _ in range(3)], []
    batches = iter(pkt.prefetch(loader(), dtype=torch.float16))
    for step in range(6):
        with torch.cuda.stream(streams[step % 3]):
            least.append(next(batches).min())
    torch.cuda.synchronize()
    assert list(map(int, least)) == list(range(1, 7))
