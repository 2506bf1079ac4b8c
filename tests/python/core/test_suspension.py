"""Pool.suspend and resume. tests/cpp/suspend has the ordering and the failures."""

import os
import pickle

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


def test_a_buffer_of_a_pool_that_was_closed_meanwhile_says_so():
    with pk.Pool() as pool:
        buffer = pk.to_device(DATA, pool=pool)
        pool.suspend()
    with pytest.raises(pk.Error, match="closed while it was suspended"):
        buffer.to_numpy()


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
