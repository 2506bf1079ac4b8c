"""The kind and the device of the library's last error, and what Python makes of them."""

from functools import partial

import numpy as np
import pytest

import pykernels as pk
from pykernels._interop import torch_cache


def details():
    return pk.lib.pk_last_error_kind(), pk.lib.pk_last_error_device()


def test_only_a_bad_index_has_that_kind():
    with pytest.raises(IndexError):
        pk.gather(np.empty(1), np.zeros(3), [3])
    assert details() == (pk.lib.PK_FAILURE_INDEX, -1)
    with pytest.raises(ValueError) as other:
        pk.copy(np.empty(2), np.zeros(3))
    assert details() == (pk.lib.PK_FAILURE_OTHER, -1) and not isinstance(other.value, IndexError)


@pytest.mark.parametrize("allocate", [partial(pk.empty, dtype="u1"), pk.Workspace])
def test_a_full_device_is_named_and_torch_is_asked_about_it(allocate, monkeypatch):
    monkeypatch.setattr(torch_cache, "describe", lambda device: f" Asked about {device}.")
    with pytest.raises(pk.OutOfMemoryError, match=r"Asked about 0\.$"):
        allocate(1 << 50)


def test_a_full_host_pool_names_no_device():
    with pytest.raises(pk.OutOfMemoryError):
        pk.empty(64 << 20, "u1", pool=pk.Pool("pageable", limit="8 MiB"))
    assert details() == (pk.lib.PK_FAILURE_MEMORY, -1)


def test_a_suspended_pool_has_its_own_kind():
    with pk.Pool() as pool:
        pool.suspend()
        with pytest.raises(RuntimeError):
            pk.empty(1, "u1", pool=pool)
        assert details() == (pk.lib.PK_FAILURE_SUSPENDED, -1)
