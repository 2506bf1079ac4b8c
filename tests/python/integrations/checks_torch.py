"""What test_integrations_torch.py runs on a GPU. Graphs come last, as a failure there lasts."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from machines import Gpu, eventually, is_live
from matmuls import assert_matmuls_work

import pykernels as pk
import pykernels.torch as pkt

MIB = 1 << 20


def start():
    pk.integrations.install("torch")
    torch.zeros(1, device="cuda")


def empty(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def stats():
    return pk.default_pool().stats()


@contextmanager
def stalled(handle):
    machine = Gpu()
    torch.cuda.empty_cache()
    # Growth may wait for the device, so there is room for the check beforehand.
    empty(64 * MIB)
    pk.synchronize()
    machine.stall(handle)
    try:
        yield
    finally:
        machine.close()


def warm_up(step):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    torch.cuda.synchronize()


def check_tensors_come_from_the_default_pool_and_no_workspace():
    pk.integrations.install("torch")
    with pk.Workspace(device_bytes=MIB):
        tensor = torch.arange(1000, device="cuda")
    assert tensor.data_ptr() in [block.pointer for block in pk.default_pool().blocks()]
    assert tensor.sum().item() == 499500
    pointer = tensor.data_ptr()
    del tensor
    assert not is_live(pointer)


def check_empty_tensors_work():
    first, second = empty(0), empty(0)
    first.record_stream(torch.cuda.Stream())
    assert torch.cat([first, second]).tolist() == []
    assert first.resize_(3).fill_(1).tolist() == [1, 1, 1]


def check_out_of_memory_is_torchs_own_error():
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        empty(1 << 40)
    assert empty(4).fill_(2).tolist() == [2] * 4


def check_empty_cache_gives_memory_back():
    empty(256 * MIB)
    before = stats().reserved
    torch.cuda.empty_cache()
    assert stats().reserved <= before - 224 * MIB


def check_torchs_statistics_are_the_pools():
    for module in torch.cuda, torch.accelerator:
        empty(64 * MIB)
        assert module.max_memory_allocated() >= module.memory_allocated() + 64 * MIB
        module.reset_peak_memory_stats()
        assert module.max_memory_allocated() == module.memory_allocated() == stats().used
        before = module.memory_reserved()
        module.empty_cache()
        assert module.memory_reserved() == stats().reserved < before
    assert "Allocated memory" in torch.cuda.memory_summary()


def check_use_pool_chooses_another_pool_and_the_statistics_count_it():
    with pk.Pool() as pool:
        with pkt.use_pool(pool):
            before = torch.cuda.memory_allocated()  # the first scope makes cuBLAS's workspaces
            inside = empty(MIB)
        outside = empty(MIB)
        assert [block.pointer for block in pool.blocks()] == [inside.data_ptr()]
        assert torch.cuda.memory_allocated() == before + inside.nbytes + outside.nbytes
    torch.cuda.empty_cache()


def check_a_block_is_reused_only_on_its_own_stream():
    stream = torch.cuda.Stream()
    with stalled(stream.cuda_stream):
        with torch.cuda.stream(stream):
            first = empty(2 * MIB).data_ptr()
            assert empty(2 * MIB).data_ptr() == first
        assert empty(2 * MIB).data_ptr() != first


def check_a_block_serves_another_stream_only_after_its_undeclared_readers():
    home, reader, third = (torch.cuda.Stream() for _ in range(3))
    for nbytes in 4096, 2 * MIB, 64 * MIB:
        torch.cuda.empty_cache()
        result = empty(nbytes).fill_(0)
        with torch.cuda.stream(home):
            tensor = empty(nbytes).fill_(1)
        torch.cuda.synchronize()
        with torch.cuda.stream(reader):
            torch.cuda._sleep(400_000_000)
            result.copy_(tensor)
        del tensor
        home.synchronize()
        with torch.cuda.stream(third):
            others = [empty(nbytes).fill_(2) for _ in range(3)]
        torch.cuda.synchronize()
        assert (result.max().item(), others[0].min().item()) == (1, 2), nbytes


def check_streams_that_take_turns_share_their_memory():
    torch.cuda.empty_cache()
    before = stats().reserved
    for _ in range(16):
        with torch.cuda.stream(torch.cuda.Stream()):
            empty(128 * MIB).fill_(1)
        torch.cuda.synchronize()
    assert stats().reserved <= before + 4 * 128 * MIB


def check_matmuls_work_while_a_pool_with_cublas_workspaces_is_suspended():
    with pkt.use_pool(pool := pk.Pool()):
        torch._C._cuda_clearCublasWorkspaces()
        assert_matmuls_work()
        with pytest.raises(RuntimeError, match="Leave that scope first"):
            pool.suspend()
    pool.suspend()
    assert_matmuls_work()
    pool.resume()
    pk.default_pool().suspend()
    try:
        with pkt.use_pool(pool):
            assert_matmuls_work()
    finally:
        pk.default_pool().resume()
    torch._C._cuda_clearCublasWorkspaces()
    pool.close()


def check_record_stream_delays_reuse():
    side = torch.cuda.Stream()
    with stalled(side.cuda_stream):
        tensor = empty(2 * MIB)
        first = tensor.data_ptr()
        tensor.record_stream(side)
        del tensor
        assert empty(2 * MIB).data_ptr() != first


def check_a_tensor_outlives_its_external_stream_and_dies_on_another_thread():
    machine = Gpu()
    with torch.cuda.stream(torch.cuda.ExternalStream(machine.stream())):
        tensors = [empty(64 * MIB).fill_(1)]
    machine.close()
    before = stats().reserved
    with ThreadPoolExecutor(1) as thread:
        thread.submit(tensors.clear).result()
    torch.cuda.empty_cache()
    assert stats().reserved <= before - 32 * MIB


def check_a_long_capture_reuses_its_temporaries_and_gives_them_back():
    source = torch.zeros(4 * MIB, device="cuda")
    warm_up(lambda: source + 1)
    graph, before = torch.cuda.CUDAGraph(), stats().used
    with torch.cuda.graph(graph):
        value = source
        for _ in range(100):
            value = value + 1
    assert stats().used - before <= 4 * source.nbytes
    torch.cuda.empty_cache()
    bystanders = [torch.full_like(source, -1) for _ in range(4)]
    source.fill_(5)
    graph.replay()
    assert (value == 105).all()
    assert all((bystander == -1).all() for bystander in bystanders)
    del graph, value, bystanders
    gc.collect()
    torch.cuda.synchronize()
    assert eventually(lambda: stats().used <= before + MIB)


def check_tensors_and_a_graph_outlast_a_suspension():
    source, graph = torch.rand(MIB, device="cuda"), torch.cuda.CUDAGraph()
    expected = (source.cpu() + 1) * 2
    with torch.cuda.graph(graph):
        result = (source + 1) * 2
    pk.default_pool().suspend()
    with pytest.raises(RuntimeError, match="suspended"):
        empty(1)
    assert torch.cuda.memory_reserved() == 0
    pk.default_pool().resume()
    graph.replay()
    assert torch.equal(result.cpu(), expected)


def check_graphs_share_a_pool():
    source = torch.ones(4 * MIB, device="cuda")
    warm_up(lambda: source * 2 + 1)
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        middle = (source + 1) * 2 + 1
    before = stats().used
    with torch.cuda.graph(second, pool=first.pool()):
        result = middle * 2
    assert stats().used - before < source.nbytes
    first.replay()
    del first
    torch.cuda.empty_cache()
    bystanders = [torch.full_like(source, -1) for _ in range(3)]
    second.replay()
    assert (result == 10).all()
    assert all((bystander == -1).all() for bystander in bystanders)


def check_side_streams_join_a_capture():
    source = torch.ones(MIB, device="cuda")
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    warm_up(lambda: source * 2 + 1 + source)
    with torch.cuda.graph(graph):
        main = torch.cuda.current_stream()
        shared = source + 1
        address = shared.data_ptr()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            branch = shared * 2 + 1
        shared.record_stream(side)
        del shared
        trunk = source * 100
        main.wait_stream(side)
        result = trunk + branch
    graph.replay()
    assert trunk.data_ptr() != address
    assert (result == 105).all()


def check_a_captured_backward_pass_gives_the_eager_gradient():
    weight = torch.randn(256, 256, device="cuda", requires_grad=True)
    batch = torch.randn(64, 256, device="cuda")

    def gradient():
        return torch.autograd.grad(((batch @ weight).relu() @ weight).sum(), weight)[0]

    warm_up(gradient)
    earlier, graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(earlier):
        gradient()
    with torch.cuda.graph(graph):
        captured = gradient()
    del earlier  # its pool has the cuBLAS workspace that both use
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    batch.normal_()
    graph.replay()
    assert torch.allclose(captured, gradient(), rtol=1e-3, atol=1e-1)


def check_allocations_on_other_streams_leave_a_capture_intact():
    def allocate():
        with torch.cuda.stream(side):
            return empty(256 * MIB)

    source, dropped = torch.ones(MIB, device="cuda"), [empty(128 * MIB)]
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with ThreadPoolExecutor(1) as thread, torch.cuda.graph(graph):
        dropped.clear()  # only a fence over the whole context gives this one to another stream
        thread.submit(allocate).result()
        result = source + 1
    graph.replay()
    assert (result == 2).all()


def check_empty_cache_leaves_a_capture_intact():
    source = torch.ones(MIB, device="cuda")
    exported = [torch.from_dlpack(pk.empty(MIB, "u1"))]
    graph = torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as thread, torch.cuda.graph(graph):
        exported.clear()  # only a fence over the whole context gets this one back
        torch.cuda.empty_cache()
        thread.submit(torch.cuda.empty_cache).result()
        result = source + 1
    graph.replay()
    assert (result == 2).all()
    sys.kept_until_exit = graph, result, source
