"""What we replace or call among torch's private bindings. These fail when torch changes them."""

import inspect
import re

import pytest
from tensors import pkt, torch

import pykernels as pk
from pykernels.torch._allocator import stats as _torch_stats

MIB = 1 << 20


@pytest.fixture
def pool(monkeypatch):
    """The default pool, under torch's Python code as if it had started CUDA with our plug-in."""
    for name, function in _torch_stats.bindings(torch).items():
        monkeypatch.setattr(torch._C, name, function, raising=False)
    for module in torch.cuda, torch.cuda.memory:
        monkeypatch.setattr(module, "is_initialized", lambda: True)
    earlier, fresh = pk.default_pool(), pk.Pool()
    pk.set_default_pool(fresh)
    yield fresh
    pk.set_default_pool(earlier)


def test_torch_calls_just_the_bindings_that_we_replace():
    source = inspect.getsource(torch.cuda.memory) + inspect.getsource(torch.accelerator.memory)
    pattern = r"torch\._C\.(_(?:cuda|accelerator)_\w*(?:Stats|AllocatorInitialized))\("
    called = {name for name in re.findall(pattern, source) if "host" not in name.lower()}
    assert called | {"_accelerator_emptyCache"} == set(_torch_stats.bindings(torch))
    assert "torch._C._accelerator_emptyCache()" in source


def test_a_scope_of_torchs_gives_up_its_reference_as_we_do():
    assert "_cuda_releasePool(device_index, pool.id)" in inspect.getsource(torch.cuda.use_mem_pool)


@pytest.mark.parametrize("module", [torch.cuda, torch.accelerator], ids=["cuda", "accelerator"])
def test_statistics_and_resets_are_the_pools(pool, module):
    kept = pk.empty(MIB, "u1")
    pk.empty(40 * MIB, "u1")
    assert (module.memory_allocated(0), module.max_memory_allocated(0)) == (kept.nbytes, 41 * MIB)
    assert module.memory_reserved(0) == module.max_memory_reserved(0) == pool.stats().reserved
    stats = module.memory_stats(0)
    assert (stats["allocated_bytes.all.freed"], stats["allocation.all.allocated"]) == (40 * MIB, 2)
    module.reset_peak_memory_stats(0)
    module.reset_accumulated_memory_stats(0)
    assert module.max_memory_allocated(0) == MIB
    assert module.memory_stats(0)["allocated_bytes.all.allocated"] == 0


def test_the_summary_finds_every_key(pool):
    with pk.empty(MIB, "u1"):
        assert re.search(r"Allocated memory +\| +1024 KiB", torch.cuda.memory_summary(0))


@pytest.mark.parametrize("make", [lambda: None, lambda: pk.Pool("pinned")])
def test_use_pool_takes_only_a_device_pool(make):
    with pytest.raises(pk.Error, match="ool"), pkt.use_pool(make()):
        pass


def test_use_pool_refuses_a_closed_pool_and_leaves_host_tensors_alone():
    with pk.Pool() as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        with pkt.use_pool(pool):
            assert (torch.ones(3).sum(), pool.stats().used) == (3, 0)
    with pytest.raises(ValueError, match="closed"), pkt.use_pool(pool):
        pass
