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
    ones = torch.zeros(COUNT, device=DEVICE).fill_(1)
    ones.min(), ones.half().min()
    torch.cuda.synchronize()


@pytest.mark.parametrize("way", ["in a batch", "by rows", "as a buffer"])
def test_a_read_of_a_tensor_follows_torchs_current_stream(way):
    source, target = torch.zeros(2, COUNT, device=DEVICE), np.zeros((2, COUNT), "f4")
    buffer, stream = pk.as_buffer(source), pk.Stream()
    read = {
        "in a batch": lambda: pk.copy_many([target], [source], stream=stream),
        "by rows": lambda: pk.gather(target, source, [1, 0], stream=stream),
        "as a buffer": lambda: pk.copy(target, buffer, stream=stream),
    }[way]
    read()  # it sets up the staging
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(CYCLES)
        source.fill_(7)
        read()
    assert (target == 7).all()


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


def test_a_batch_is_not_reused_under_the_stream_that_took_it():
    batches = iter(pkt.prefetch([torch.full((COUNT,), float(step)) for step in range(3)]))
    next(batches)  # by now all three are allocated, in the default stream
    with torch.cuda.stream(torch.cuda.Stream()):
        batch = next(batches)
        batch.min()  # so that the next needs no memory from the driver, which may wait
        torch.cuda._sleep(CYCLES)
        least = batch.min()
    del batch
    others = [torch.zeros(COUNT, device=DEVICE) for _ in range(8)]
    torch.cuda.synchronize()
    assert least == 1 and not others[0].any()
