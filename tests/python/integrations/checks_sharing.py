"""What test_integrations_sharing.py runs on a GPU."""

import cupy
import torch

import pykernels as pk


def start():
    pk.integrations.install("torch", "cupy")


def check_each_takes_60_percent_of_the_card_in_turn():
    nbytes = torch.cuda.mem_get_info()[1] * 6 // 10
    tensor = torch.empty(nbytes, dtype=torch.uint8, device="cuda").fill_(1)
    assert tensor[-1].item() == 1
    del tensor
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.empty(nbytes, "u1")
        array.data.memset_async(2, nbytes)
        assert array[:1].get() == array[-1:].get() == 2
        del array
    assert torch.empty(nbytes, dtype=torch.uint8, device="cuda")[-1].fill_(3).item() == 3
    assert nbytes <= pk.default_pool().stats().peak_reserved < 1.05 * nbytes


def check_an_array_passes_between_them_without_a_copy():
    tensor = torch.arange(5, device="cuda")
    array = cupy.from_dlpack(tensor)
    assert (array.data.ptr, array.get().tolist()) == (tensor.data_ptr(), [0, 1, 2, 3, 4])
