"""Rows of extreme widths cost no driver call for each row, and no host temporary."""

import tracemalloc

import numpy as np
import pytest
from machines import SIM_COPIES, SIM_KERNELS, Sim

import pykernels as pk

NBYTES = 2**20
MOST_CALLS = 8


def driver_calls():
    return sum(map(Sim().count, (SIM_COPIES, SIM_KERNELS))) if pk.backend() == "sim" else 0


@pytest.mark.parametrize("host_space", ["pinned", "pageable"])
@pytest.mark.parametrize("shape", [(2, NBYTES // 2), (NBYTES // 4, 4)], ids=["wide", "tall"])
def test_an_array_less_one_column_crosses_in_a_few_calls(shape, host_space):
    values = np.random.default_rng(0).integers(1, 256, shape, "u1")
    host = np.asarray(pk.full(shape, values, space=host_space))
    buffer, back = pk.empty(host[:, :-1].shape, "u1"), pk.zeros(shape, "u1", space=host_space)
    for dst, src in [(buffer, host[:, :-1]), (back[:, :-1], buffer)]:
        calls = driver_calls()
        tracemalloc.start()
        try:
            pk.copy(dst, src)
            assert tracemalloc.get_traced_memory()[1] < NBYTES // 4
        finally:
            tracemalloc.stop()
        assert driver_calls() - calls <= MOST_CALLS
    values[:, -1] = 0
    assert np.array_equal(back, values)
