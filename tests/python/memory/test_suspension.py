"""Pool.suspend and resume. tests/cpp/suspend has the ordering and the failures."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import pykernels as pk

DATA = np.random.default_rng(0).random(500_000)


def test_one_pool_keeps_its_contents_while_another_drops_them():
    weights, cache = pk.Pool(), pk.Pool()
    kept, dropped = pk.to_device(DATA, pool=weights), pk.to_device(DATA, pool=cache)
    pointer, reserved = kept.pointer, weights.stats().reserved
    assert [weights.suspend(), weights.suspend(), cache.suspend(keep=False)] == [
        reserved,
        0,
        reserved,
    ]
    assert (weights.memory_info(), "suspended" in repr(weights)) == ((0, 0), True)
    weights.resume()
    assert (weights.suspended, cache.suspended, kept.pointer) == (False, True, pointer)
    assert np.array_equal(kept.to_numpy(), DATA)
    cache.resume()
    assert not dropped.to_numpy().any()


@pytest.mark.parametrize(
    "use",
    [
        lambda buffer, pool: pk.empty(1, "u1", pool=pool),
        lambda buffer, _: buffer.to_numpy(),
        lambda buffer, _: buffer[1:].fill(0),
        lambda buffer, _: pk.copy_async(buffer, DATA),
        lambda buffer, _: pk.gather(np.empty(1), buffer, [0]),
        lambda buffer, _: buffer.__dlpack__(),
        lambda buffer, _: buffer.__dlpack__(stream=-1),
        lambda buffer, _: buffer.struct,
        lambda buffer, _: pickle.dumps(buffer),
        lambda buffer, _: str(buffer),
    ],
)
def test_any_use_meanwhile_says_why_it_fails(use):
    with pk.Pool() as pool:
        buffer = pk.to_device(DATA, pool=pool)
        pool.suspend()
        with pytest.raises(pk.Error, match="suspended") as caught:
            use(buffer, pool)
        assert (caught.value.status, "shape=" in repr(buffer)) == (pk.lib.PK_ERROR_SUSPENDED, True)


def test_a_process_may_exit_with_its_default_pool_suspended(run_python):
    source = """
        import pykernels as pk
        kept = pk.zeros(1 << 20, "u1")
        print(pk.default_pool().suspend() > 0)
    """
    assert run_python(source) == "True\n"


@pytest.mark.backend("cpu")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_may_resume_its_copy():
    pool = pk.Pool()
    buffer = pk.to_device(DATA, pool=pool)
    pool.suspend()
    if (child := os.fork()) == 0:
        try:
            pool.resume()
            os._exit(0 if np.array_equal(buffer.to_numpy(), DATA) else 1)
        finally:
            os._exit(2)
    assert (os.waitpid(child, 0)[1], pool.suspended) == (0, True)


def test_a_pool_keeps_the_size_that_it_was_given():
    with pk.Pool(initial=64 << 20, grow=False) as pool:
        buffer, reserved = pk.to_device(DATA, pool=pool), pool.stats().reserved
        pool.suspend()
        pool.resume()
        assert pool.stats().reserved == reserved
        assert np.array_equal(buffer.to_numpy(), DATA)


@pytest.mark.parametrize("end", [pk.Pool.close, id], ids=["closed", "dropped"])
def test_contents_outlast_a_pool_that_ends_meanwhile(end):
    pool = pk.Pool()
    buffer = pk.to_device(DATA, pool=pool)
    pool.suspend()
    end(pool)
    del pool
    assert np.array_equal(buffer.to_numpy(), DATA)


@pytest.mark.backend("sim")
def test_contents_outlast_a_pool_that_cannot_be_resumed_as_it_ends(machine):
    pool = pk.Pool()
    buffer = pk.to_device(DATA, pool=pool)
    pool.suspend()
    with machine.failing():
        with pytest.raises(pk.Error):
            pool.close()
        assert pool.suspended
        with pytest.warns(RuntimeWarning, match="cannot be resumed now"):
            del pool
    pk.default_pool().trim()
    assert np.array_equal(buffer.to_numpy(), DATA)


@pytest.mark.backend("sim")
def test_a_process_that_exits_uploads_no_suspended_pool(run_python):
    source = """
        import ctypes, os
        import pykernels as pk

        class Witness:
            count, write = ctypes.CDLL(pk.library_path()).pk_sim_count, os.write

            def __init__(self):
                self.pool = pk.Pool()
                self.kept = pk.zeros(1 << 20, "u1", pool=self.pool)
                self.pool.suspend()

            def __del__(self):
                copies = self.count(2)
                self.pool.__del__()
                self.pool._close()
                self.write(1, b"%d" % (self.count(2) - copies))

        witness = Witness()
    """
    assert run_python(source) == "0"


@contextmanager
def as_default(pool):
    earlier = pk.default_pool()
    pk.set_default_pool(pool)
    try:
        yield pool
    finally:
        pk.set_default_pool(earlier)


def assert_refused_on_any_thread(pool):
    with ThreadPoolExecutor(1) as thread:
        for suspend in pool.suspend, lambda: thread.submit(pool.suspend).result():
            with pytest.raises(RuntimeError, match="Leave that scope first"):
                suspend()
    assert not pool.suspended


@pytest.mark.parametrize("arena", ["none", "own", "lent"])
def test_it_is_refused_under_an_open_workspace(arena):
    with as_default(pk.Pool()) as default, pk.Pool() as other:
        pool, bystander = (other, default) if arena == "lent" else (default, other)
        memory = pk.empty(4096, "u1", pool=pool) if arena == "lent" else None
        with (workspace := pk.Workspace(4096 * (arena == "own"), device_memory=memory)):
            with workspace:
                pass
            assert_refused_on_any_thread(pool)
            assert pk.full(4, 7, "u1").to_numpy().tolist() == [7] * 4
            bystander.suspend()
        assert pool.suspend() > 0


def test_a_workspace_whose_arena_is_suspended_cannot_be_entered():
    with as_default(pk.Pool()) as pool:
        workspace = pk.Workspace(4096)
        pool.suspend()
        with pytest.raises(RuntimeError, match="suspended"), workspace:
            pass
        with pk.Workspace() as without_one:
            assert without_one.empty(4, "u1", space="pinned").size == 4
        pool.resume()
        with workspace:
            assert pk.full(4, 7, "u1").to_numpy().tolist() == [7] * 4
        assert (workspace.stats().device_spilled, pool.suspend() > 0) == (0, True)


def test_it_is_refused_in_a_use_pool_scope():
    pkt = pytest.importorskip("pykernels.torch")
    with pk.Pool() as pool:
        with pkt.use_pool(pool):
            with pytest.raises(KeyError), pkt.use_pool(pool):
                raise KeyError
            assert_refused_on_any_thread(pool)
        pool.suspend()
        with pytest.raises(RuntimeError, match="suspended"), pkt.use_pool(pool):
            pass


def test_torchs_matmuls_may_use_a_pools_workspaces_only_while_it_serves_torch(monkeypatch):
    pkt = pytest.importorskip("pykernels.torch")
    parked = {}
    monkeypatch.setattr("pykernels._interop.torch_cache.parking", [parked.__setitem__])
    with pkt.use_pool(pool := pk.Pool()):
        with pkt.use_pool(pool):
            pass
        assert not parked[pool]
    assert parked[pool]
    with as_default(pool):
        pool.suspend()
        assert parked[pool]
        pool.resume()
        assert not parked[pool]


@pytest.mark.backend("cpu")
def test_files_refuse_a_suspended_tensor_that_torch_would_cast_or_rearrange(tmp_path):
    torch = pytest.importorskip("torch")
    import pykernels.torch as pkt

    pkt.save({"a": torch.ones(4, 8).half()}, path := tmp_path / "a.safetensors")
    with pk.Pool() as pool:
        tensor = torch.from_dlpack(pk.zeros((4, 8), "f4", pool=pool))
        pool.suspend()
        with pytest.raises(pk.Error, match="suspended"):
            pkt.save({"a": tensor.t()}, path)
        with pytest.raises(pk.Error, match="suspended"):
            pkt.load(path, out={"a": tensor})
