"""Moves by pykernels.torch and by torch, on a GPU or as copies on the host in its place."""

import pytest

import pykernels as pk

torch = pytest.importorskip("torch")

import pykernels.torch as pkt  # noqa: E402

HAS_GPU = pk.backend() == "cuda" and torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if HAS_GPU else "cpu")

__all__ = ["DEVICE", "HAS_GPU", "Graph", "assert_alike", "noise", "pkt", "torch"]


class Graph:
    """A batch with its own `to`, which keeps a part on the host."""

    def __init__(self, x, sizes):
        self.x, self.sizes = x, sizes

    def to(self, device):
        return Graph(self.x.to(device), self.sizes)


def noise(shape, dtype, seed=0):
    """Random bits, and so NaNs, infinities and subnormals too."""
    generator = torch.Generator().manual_seed(seed)
    limit = 2 if dtype == torch.bool else 256
    bits = torch.randint(limit, (*shape, dtype.itemsize), dtype=torch.uint8, generator=generator)
    return bits.view(dtype).squeeze(-1)


def bits_of(tensor):
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.itemsize > 1:
        tensor = torch.where(tensor.isnan(), torch.nan, tensor)  # a cast may give any NaN
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).view(-1).view(torch.uint8)


def assert_alike(ours, theirs):
    for fact in "__class__", "device", "dtype", "shape", "requires_grad", "is_leaf":
        assert getattr(ours, fact) == getattr(theirs, fact), fact
    assert ours.stride() == theirs.stride() or not ours.numel()
    assert torch.equal(bits_of(ours), bits_of(theirs))
