"""Matmuls that need torch's cuBLAS and cuBLASLt workspaces, on a GPU."""

import torch

LONG = 1 << 16


def matmuls(ones):
    """A long inner dimension is split, and the parts are summed in the workspace."""
    return ones @ ones.T + torch.addmm(ones[0, :16], ones, ones.T)


def assert_matmuls_work():
    assert matmuls(torch.ones(16, LONG, device="cuda")).unique().tolist() == [2 * LONG + 1]
