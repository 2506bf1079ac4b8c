"""Our reads and writes follow torch's kernels on memory that it shares with us."""

from types import SimpleNamespace

import numpy as np
import pytest

import pykernels as pk

COUNT = 1 << 20
CYCLES = 100_000_000  # about 50 ms

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    # The first launch of a kernel may wait for the device, which would hide a missing wait.
    pk.warm_up()
    torch.cuda._sleep(1)
    torch.zeros(COUNT, device="cuda").fill_(1)
    return torch


@pytest.fixture
def buffer(torch):
    buffer = pk.zeros(COUNT, "f4")
    buffer.to_numpy()
    torch.cuda.synchronize()
    return buffer


def fill_late(torch, tensor, stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(CYCLES)
        tensor.fill_(7)
    assert not stream.query()


def under_the_stream(torch, buffer, stream):
    with torch.cuda.stream(stream):
        return torch.from_dlpack(buffer)


def by_the_interface(torch, buffer, _):
    return torch.as_tensor(buffer, device="cuda")


ADOPTIONS = {
    "under the side stream": under_the_stream,
    "under the default stream": lambda torch, buffer, _: torch.from_dlpack(buffer),
    "without ordering": lambda torch, buffer, _: torch.from_dlpack(buffer.__dlpack__(stream=-1)),
    "by the interface": by_the_interface,
}


@pytest.mark.parametrize("dropped", [False, True])
@pytest.mark.parametrize("adopt", ADOPTIONS)
def test_to_numpy_sees_what_a_side_stream_writes(torch, buffer, adopt, dropped):
    side = torch.cuda.Stream()
    tensor = ADOPTIONS[adopt](torch, buffer, side)
    assert tensor.data_ptr() == buffer.pointer
    fill_late(torch, tensor, side)
    if dropped:
        del tensor
    assert (buffer.to_numpy() == 7).all()


def test_save_sees_what_a_side_stream_writes(torch, buffer, tmp_path):
    side = torch.cuda.Stream()
    fill_late(torch, under_the_stream(torch, buffer, side), side)
    pk.save(tmp_path / "a.npy", buffer)
    assert (np.load(tmp_path / "a.npy") == 7).all()


def test_a_fill_comes_after_what_a_side_stream_writes(torch, buffer):
    side = torch.cuda.Stream()
    tensor = under_the_stream(torch, buffer, side)
    fill_late(torch, tensor, side)
    buffer.fill(9)
    torch.cuda.synchronize()
    assert (tensor.cpu() == 9).all()


def test_a_second_consumer_sees_what_the_first_writes(torch, buffer):
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    fill_late(torch, under_the_stream(torch, buffer, first), first)
    with torch.cuda.stream(second):
        assert (torch.from_dlpack(buffer).cpu() == 7).all()


def alias(torch, pointer):
    """A tensor over bare memory, of which we are told nothing."""
    interface = {"version": 2, "data": (pointer, False), "shape": (COUNT,), "typestr": "<f4"}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")


def test_to_numpy_sees_the_work_on_a_buffers_integer_handle(torch):
    side = torch.cuda.Stream()
    buffer = pk.zeros(COUNT, "f4", stream=side.cuda_stream)
    torch.cuda.synchronize()
    fill_late(torch, alias(torch, buffer.pointer), side)
    assert (buffer.to_numpy() == 7).all()


def test_a_kernel_given_the_pointer_sees_an_asynchronous_upload(torch, buffer):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(CYCLES)
    transfer = pk.copy_async(buffer, np.full(COUNT, 7, "f4"), stream=side)
    assert not transfer.done()
    assert (alias(torch, buffer.pointer).cpu() == 7).all()


def test_torch_captures_our_copy_into_a_buffer_that_it_shares(torch, buffer):
    source, tensor, graph = (
        pk.full(COUNT, 7, "f4"),
        torch.from_dlpack(buffer),
        torch.cuda.CUDAGraph(),
    )
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        pk.copy(buffer, source, stream=torch.cuda.current_stream())
        torch.from_dlpack(buffer).add_(1)
    graph.replay()
    assert (buffer.to_numpy() == 8).all()
    assert (tensor.cpu() == 8).all()
