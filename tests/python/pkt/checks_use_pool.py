"""What test_torch_pools.py runs on a GPU, with torch's own allocator in place."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from matmuls import LONG, assert_matmuls_work, matmuls

import pykernels as pk
import pykernels.torch as pkt
from pykernels.torch._allocator import stats as _torch_stats

MIB = 1 << 20


def start():
    pass


def empty(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def is_in(tensor, pool):
    return any(0 <= tensor.data_ptr() - block.pointer < block.nbytes for block in pool.blocks())


def check_the_innermost_scope_wins_and_a_pool_may_be_entered_twice():
    outer, inner = pk.Pool(), pk.Pool()
    with pkt.use_pool(outer):
        first = empty(MIB)
        with pkt.use_pool(inner):
            second = empty(MIB)
            with pkt.use_pool(outer):
                third = empty(MIB)
        fourth = empty(40 * MIB)
    tensors = first, second, third, fourth, empty(MIB)
    assert [is_in(tensor, outer) for tensor in tensors] == [True, False, True, True, False]
    assert is_in(second, inner)


def check_threads_have_their_own_scopes():
    pool = pk.Pool()

    def make():
        with pkt.use_pool(pool):
            return empty(MIB)

    with pkt.use_pool(pool), ThreadPoolExecutor(1) as thread:
        assert is_in(thread.submit(make).result(), pool)
        assert not is_in(thread.submit(empty, MIB).result(), pool)


def check_gradients_and_moved_modules_are_in_the_pool():
    pool = pk.Pool()
    with pkt.use_pool(pool):
        layer = pkt.to(torch.nn.Linear(1024, 1024), "cuda")
        layer(torch.ones(8, 1024, device="cuda")).sum().backward()
    assert is_in(layer.weight, pool) and is_in(layer.weight.grad, pool)


def check_a_loop_of_scopes_reuses_its_memory():
    pool = pk.Pool()
    for _ in range(50):
        with pkt.use_pool(pool):
            kept = empty(32 * MIB)
    assert is_in(kept, pool) and pool.stats().used == 64 * MIB


def check_trim_takes_back_idle_segments_even_inside_another_scope():
    pool, other = pk.Pool(), pk.Pool()
    with pkt.use_pool(pool):
        kept = empty(32 * MIB).fill_(3)
        empty(64 * MIB)
    with pkt.use_pool(other):
        pool.trim()
    assert (pool.stats().used, kept.max().item()) == (32 * MIB, 3)
    del kept
    pool.trim()
    assert pool.stats().reserved == 0


def check_a_pool_may_be_collected_or_closed_during_a_scope():
    pools = [pk.Pool(), pk.Pool()]
    tensors = []
    for pool in pools:
        with pkt.use_pool(pool):
            tensors.append(empty(MIB).fill_(5))
    with pkt.use_pool(pk.Pool()):
        pool.close()
        del pools, pool
        gc.collect()
        with pkt.use_pool(pk.Pool()):
            assert [tensor.max().item() for tensor in tensors] == [5, 5]


def check_out_of_memory_is_torchs_error_with_our_account():
    with pytest.raises(torch.OutOfMemoryError) as caught, pkt.use_pool(pk.Pool(limit="64 MiB")):
        [empty(24 * MIB) for _ in range(3)]
    assert "2 blocks of 24.00 MiB" in caught.value.__notes__[0]


def check_torchs_idle_segments_are_offered_to_us():
    pool = pk.Pool(limit="64 MiB")
    with pkt.use_pool(pool):
        empty(48 * MIB)
    ours = pk.empty(48 * MIB, "u1", pool=pool)
    assert [block.pointer for block in pool.blocks()] == [ours.pointer]
    kept = empty(8 * MIB)
    with pytest.raises(pk.OutOfMemoryError, match=r"torch has [\d,]+ MiB in tensors"):
        pk.empty(kept.nbytes << 20, "u1")


def check_a_graph_replays():
    with pkt.use_pool(pk.Pool()):
        source, graph = torch.ones(MIB, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = source * 2
    source.fill_(4)
    graph.replay()
    assert (result == 8).all()


def check_tensors_and_a_graph_outlast_a_suspension_that_saves_no_idle_segment():
    pool, graph = pk.Pool(), torch.cuda.CUDAGraph()
    with pkt.use_pool(pool):
        source, dropped = torch.rand(8 * MIB, device="cuda"), empty(64 * MIB)
        empty(512 * MIB)
    expected = source.cpu() * 2
    with torch.cuda.graph(graph):
        result = source * 2
        with pytest.raises(pk.Error, match="captures"):
            pool.suspend()
    assert (pool.suspend() >= 96 * MIB, pool.stats().used) == (True, 96 * MIB)
    with pytest.raises(pk.Error, match="suspended"), pkt.use_pool(pool):
        pass
    del dropped
    pool.resume()
    graph.replay()
    assert (torch.equal(result.cpu(), expected), pool.stats().used) == (True, 32 * MIB)


def check_a_first_matmul_leaves_no_workspace_in_the_pool():
    with torch.cuda.stream(torch.cuda.Stream()):
        with pkt.use_pool(pool := pk.Pool()):
            asleep = torch.nn.Linear(512, 512, device="cuda", dtype=torch.half)
            asleep(asleep.weight @ asleep.weight)
        pool.trim()
        assert pool.stats().used <= 2 * MIB
        pool.suspend()
        ones = torch.ones(16, 1 << 16, device="cuda")
        assert torch.addmm(ones[0, :16], ones, ones.T).unique().tolist() == [(1 << 16) + 1]


def check_a_suspension_is_refused_in_a_scope_on_any_thread():
    with pkt.use_pool(pool := pk.Pool()), ThreadPoolExecutor(1) as thread:
        kept = empty(256).fill_(3)
        for suspend in pool.suspend, lambda: thread.submit(pool.suspend).result():
            with pytest.raises(RuntimeError, match="Leave that scope first"):
                suspend()
        assert (kept + 1).max().item() == 4


def check_tensors_outlast_a_pool_that_is_closed_while_suspended():
    with pk.Pool() as pool:
        with pkt.use_pool(pool):
            kept = empty(MIB).fill_(3)
        pool.suspend()
    assert kept.max().item() == 3


def check_matmuls_work_while_a_pool_with_cublas_workspaces_is_suspended():
    def clear_before(pool):
        torch._C._cuda_clearCublasWorkspaces()  # as torch.compile does
        with pkt.use_pool(pool):
            assert_matmuls_work()

    def clear_inside(pool):
        with pkt.use_pool(pool):
            torch._C._cuda_clearCublasWorkspaces()
            assert_matmuls_work()

    with ThreadPoolExecutor(1) as thread:
        for run in (lambda call, *a: call(*a)), (lambda call, *a: thread.submit(call, *a).result()):
            for fill in clear_before, clear_inside:
                run(fill, pool := pk.Pool())
                pool.suspend()
                run(assert_matmuls_work)
                pool.close()


def check_graphs_replay_while_another_models_pool_is_suspended():
    stream, models = torch.cuda.Stream(), []
    torch._C._cuda_clearCublasWorkspaces()
    for _ in range(2):
        graph = torch.cuda.CUDAGraph()
        with pkt.use_pool(pool := pk.Pool()), torch.cuda.stream(stream):
            ones = torch.ones(16, LONG, device="cuda")
            matmuls(ones)  # puts this stream's workspaces in the pool
            with torch.cuda.graph(graph, stream=stream):
                result = matmuls(ones) + torch.rand(16, 16, device="cuda").floor()
        models.append((pool, graph, ones, result))
    for pool, *_ in models:
        pool.suspend()
    for pool, graph, _, result in models:
        pool.resume()
        graph.replay()
        assert result.unique().tolist() == [2 * LONG + 1]
        pool.suspend()
    with torch.cuda.stream(stream):
        assert_matmuls_work()


def check_turns_on_a_side_stream_make_one_workspace():
    pool, stream, used = pk.Pool(), torch.cuda.Stream(), []
    torch._C._cuda_clearCublasWorkspaces()
    for _ in range(3):
        with pkt.use_pool(pool), torch.cuda.stream(stream):
            assert_matmuls_work()
        pool.suspend()
        used.append(pool.stats().used)
        pool.resume()
    assert 0 < used[0] == used[-1]


def check_our_statistics_have_torchs_keys():
    assert set(torch.cuda.memory_stats_as_nested_dict()) <= set(_torch_stats.statistics(0))


def check_cudnn_benchmark():
    conv, images = torch.nn.Conv2d(8, 8, 3), torch.rand(4, 8, 32, 32)
    expected = conv(images)
    with pkt.use_pool(pk.Pool()), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        assert torch.allclose(conv.cuda()(images.cuda()).cpu(), expected, atol=1e-2)
