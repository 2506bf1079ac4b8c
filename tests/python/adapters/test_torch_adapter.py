"""The torch adapter's C entry points, called as torch calls them, on the sim backend."""

import ctypes
import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_ulonglong, c_void_p

import pytest
from adapters import adapter_path, build
from machines import SIM_BLOCKED_THREADS, eventually, is_live, returns_only_after_drain

import pykernels as pk

pytestmark = pytest.mark.backend("sim")

MIB = 1 << 20
SIM_CALLS = 0
FILTER = ctypes.CFUNCTYPE(c_bool, c_void_p)
POOL_IDS = itertools.count(1)


class Torch:
    """torch's side of the plug-in interface."""

    def __init__(self, c10, machine):
        self.c10, self.machine = c10, machine
        self.hooks = ctypes.CDLL(adapter_path("torch"))
        self.hooks.pk_torch_bind(c_void_p(c10._handle))
        self.hooks.pk_torch_free.argtypes = c_void_p, c_size_t, c_int, c_void_p
        self.hooks.pk_torch_record_stream.argtypes = c_void_p, c_void_p
        self.record_stream = self.hooks.pk_torch_record_stream
        self.empty_cache = self.hooks.pk_torch_empty_cache
        self.live = {}
        self.filters = []  # that of a capture whose end is not reported is still called

    def stream(self):
        """One of torch's own, which are never destroyed."""
        return self.machine.controls.pk_sim_stream_create(0, False)

    def alloc(self, nbytes, stream=None, device=0, external=False):
        pointer = self.c10.fake_alloc(self.hooks.pk_torch_alloc, nbytes, device, stream, external)
        if failure := self.c10.fake_failure():
            raise RuntimeError(failure.decode())
        self.live[pointer] = nbytes, device, stream
        return pointer

    def free(self, pointer):
        self.hooks.pk_torch_free(pointer, *self.live.pop(pointer))

    @contextmanager
    def capture(self, stream, pool, side=None, reports_end=True):
        in_capture = FILTER(lambda candidate: candidate in (stream, side))
        self.filters.append(in_capture)
        self.c10.fake_begin(self.hooks.pk_torch_begin_pool, pool, stream, in_capture)
        try:
            with self.machine.capture(stream):
                yield
        finally:
            if reports_end:
                self.c10.fake_tell(self.hooks.pk_torch_end_pool, pool)

    def drop_graph(self, stream, pool):
        self.c10.fake_tell(self.hooks.pk_torch_release_pool, pool)
        self.machine.destroy_graph(stream)


@pytest.fixture(scope="module")
def c10(tmp_path_factory):
    path = tmp_path_factory.mktemp("c10") / "fake_c10.so"
    library = ctypes.CDLL(str(build("g++", "fake_c10.cpp", path, "-shared", "-fPIC")))
    library.fake_failure.restype = c_char_p
    library.fake_alloc.restype = c_void_p
    library.fake_alloc.argtypes = c_void_p, c_size_t, c_int, c_void_p, c_bool
    library.fake_begin.argtypes = c_void_p, c_ulonglong, c_void_p, FILTER
    library.fake_matmul.restype = c_void_p
    library.fake_matmul.argtypes = c_bool, c_void_p, c_void_p
    library.fake_tell.argtypes = c_void_p, c_ulonglong
    return library


@pytest.fixture
def pool():
    earlier, fresh = pk.default_pool(), pk.Pool(limit="1 GiB")
    pk.set_default_pool(fresh)
    yield fresh
    pk.set_default_pool(earlier)


@pytest.fixture
def torch(c10, machine, pool):
    torch = Torch(c10, machine)
    yield torch
    for pointer in list(torch.live):
        torch.free(pointer)
    machine.drain()
    torch.empty_cache()


def read(pointer, nbytes=4):
    host = bytearray(nbytes)
    source = pk.ffi.cast("void*", pointer)
    assert pk.lib.pk_memcpy(pk.ffi.from_buffer(host), source, nbytes, pk.ffi.NULL) == 0
    return set(host)


def handle_of(pool):
    return c_void_p(int(pk.ffi.cast("uintptr_t", pool._handle)))


def all_given_back(torch, pool):
    torch.machine.drain()
    return eventually(lambda: (torch.empty_cache(), pool.stats().reserved)[1] == 0)


def test_a_thread_may_choose_another_pool_whose_segments_are_null_when_it_is_full(torch, pool):
    hooks, chosen = torch.hooks, pk.Pool(limit="8 MiB")
    hooks.pk_torch_alloc_segment.restype = c_void_p
    hooks.pk_torch_choose_pool(0, handle_of(chosen))
    try:
        torch.alloc(MIB)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(torch.alloc, 2 * MIB).result()
        segment, refused = (hooks.pk_torch_alloc_segment(n * MIB, 0, None) for n in (4, 8))
    finally:
        hooks.pk_torch_choose_pool(0, None)
    assert (chosen.stats().used, pool.stats().used, refused) == (5 * MIB, 2 * MIB, None)
    hooks.pk_torch_free_segment(c_void_p(segment), 0, 0, None)
    assert chosen.stats().used == MIB
    chosen.close()  # which must not fail a later empty_cache


@pytest.mark.parametrize("for_good", [False, True])
@pytest.mark.parametrize("nth", [1, 2, 3])
@pytest.mark.parametrize("kind", ["tensor", "segment"])
def test_a_block_returns_though_the_driver_fails_in_its_free(kind, nth, for_good, torch, pool):
    stream, controls = torch.stream(), torch.machine.controls
    pointer = torch.alloc(MIB, stream)
    torch.record_stream(pointer, torch.stream())
    del torch.live[pointer]
    free = torch.hooks.pk_torch_free if kind == "tensor" else torch.hooks.pk_torch_free_segment
    controls.pk_sim_fail_call(nth, pk.lib.PK_ERROR_UNKNOWN, for_good)
    free(c_void_p(pointer), MIB, 0, c_void_p(stream))
    controls.pk_sim_fail_call(0, 0, False)
    assert pool.blocks() == []
    assert all_given_back(torch, pool)


def test_blocks_come_from_the_default_pool_of_the_named_device_and_no_workspace(torch, pool):
    with pk.Workspace(device_bytes=MIB):
        here, there = torch.alloc(1000), torch.alloc(1000, device=1)
    assert [block.pointer for block in pool.blocks() if block.nbytes == 1000] == [here]
    assert there in [block.pointer for block in pk.default_pool(device=1).blocks()]


def test_kernels_can_use_the_blocks_of_another_device(torch, machine):
    here, there = torch.alloc(256), torch.alloc(256, device=1)
    machine.fill(there, 5, 256, None)
    machine.copy(here, there, 256, None)
    assert read(here) == {5}


def test_zero_bytes_take_nothing(torch, pool):
    assert torch.alloc(0) is None
    torch.record_stream(None, torch.stream())
    torch.free(None)
    assert pool.stats().allocations == 0


def test_out_of_memory_is_torchs_own_error(torch):
    with pytest.raises(RuntimeError, match=r"^OutOfMemoryError: CUDA out of memory\..*limit"):
        torch.alloc(2048 * MIB)
    with pytest.raises(RuntimeError, match=r"^RuntimeError: pykernels: "):
        torch.alloc(1, device=99)
    assert torch.alloc(MIB)


def test_without_torchs_symbols_out_of_memory_is_still_clear_and_streams_are_safe(torch, machine):
    torch.hooks.pk_torch_bind(c_void_p(ctypes.CDLL("libc.so.6")._handle))
    with pytest.raises(RuntimeError, match=r"^RuntimeError: CUDA out of memory\."):
        torch.alloc(2048 * MIB)
    stream = torch.stream()
    first = torch.alloc(MIB, stream)
    machine.stall(stream)
    torch.free(first)
    assert torch.alloc(MIB) != first


@pytest.mark.parametrize("default", [True, False])
def test_a_block_is_reused_at_once_on_its_stream_and_not_on_another(torch, machine, default):
    stream = None if default else torch.stream()
    first = torch.alloc(2 * MIB, stream)
    machine.stall(stream)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(torch.free, first).result()
    assert torch.alloc(2 * MIB, stream) == first
    torch.free(first)
    assert torch.alloc(2 * MIB, torch.stream()) != first


def test_a_warm_pair_asks_the_driver_no_more_than_the_library_alone_does(torch, machine):
    def calls(pair):
        pair()
        before = machine.count(SIM_CALLS)
        pair()
        return machine.count(SIM_CALLS) - before

    ours = calls(lambda: pk.empty(MIB, "u1", pool=pk.default_pool(device=0)))
    assert calls(lambda: torch.free(torch.alloc(MIB))) <= ours


@pytest.mark.parametrize("per_thread", [False, True])
def test_an_external_stream_may_end_before_its_block(torch, machine, pool, per_thread):
    stream = 2 if per_thread else torch.stream()

    def use():
        pointer = torch.alloc(2 * MIB, stream, external=True)
        machine.stall(stream)
        machine.fill(pointer, 1, 2 * MIB, stream)
        return pointer

    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(use).result()
    if not per_thread:
        assert machine.controls.pk_sim_stream_destroy(stream) == 0
    torch.free(first)
    second = torch.alloc(2 * MIB, torch.stream())
    assert second != first
    torch.free(second)
    assert all_given_back(torch, pool)


def test_record_stream_delays_reuse_until_that_stream_is_done(torch, machine, pool):
    side, first = torch.stream(), torch.alloc(2 * MIB)
    machine.stall(side)
    torch.record_stream(first, side)
    torch.record_stream(machine.allocate(256), side)  # borrowed memory
    torch.free(first)
    second = torch.alloc(2 * MIB)
    assert second != first
    torch.free(second)
    assert all_given_back(torch, pool)


def test_a_capture_reuses_its_temporaries_and_keeps_them_from_others(torch, machine, pool):
    stream, graph, source = torch.stream(), next(POOL_IDS), torch.alloc(8 * MIB)
    with torch.capture(stream, graph):
        value = source
        for _ in range(200):  # more than the limit, in all
            previous, value = value, torch.alloc(8 * MIB, stream)
            machine.copy(value, previous, 4, stream)
            if previous != source:
                torch.free(previous)
    assert pool.stats().used == 24 * MIB
    torch.empty_cache()
    bystanders = [torch.alloc(8 * MIB, where) for where in (None, stream, stream)]
    for pointer in bystanders:
        machine.fill(pointer, 1, 4, None)
    machine.fill(source, 9, 4, None)
    machine.drain()
    machine.replay(stream)
    machine.drain()
    assert [read(pointer) for pointer in (value, *bystanders)] == [{9}, {1}, {1}, {1}]
    torch.drop_graph(stream, graph)
    assert read(value) == {9}
    for pointer in list(torch.live):
        torch.free(pointer)
    assert all_given_back(torch, pool)


def test_pieces_of_a_capture_never_overlap_and_merge_again(torch, pool):
    stream, graph, choices = torch.stream(), next(POOL_IDS), random.Random(1)
    with torch.capture(stream, graph):
        torch.free(whole := torch.alloc(64 * MIB, stream))
        for _ in range(2000):
            if len(torch.live) > choices.randrange(40):
                torch.free(choices.choice(list(torch.live)))
            else:
                assert torch.alloc(choices.randrange(1, MIB), stream) % 256 == 0
            spans = sorted((start, start + block[0]) for start, block in torch.live.items())
            assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))
        for pointer in list(torch.live):
            torch.free(pointer)
        assert torch.alloc(64 * MIB, stream) == whole
        with pytest.raises(RuntimeError, match=r"^OutOfMemoryError"):
            torch.alloc(2**64 - 1, stream)
    assert pool.stats().allocations == 1
    torch.drop_graph(stream, graph)


def test_branches_of_a_capture_share_no_memory(torch):
    stream, side, graph = torch.stream(), torch.stream(), next(POOL_IDS)
    # The sim backend cannot fork a capture from outside, so the branch is a capture of its own.
    with torch.capture(stream, graph, side), torch.machine.capture(side):
        torch.free(first := torch.alloc(2 * MIB, stream))
        assert torch.alloc(2 * MIB, side) != first
        assert torch.alloc(2 * MIB, stream) == first
        torch.record_stream(first, side)
        torch.free(first)
        assert torch.alloc(2 * MIB, stream) != first
    torch.machine.destroy_graph(side)
    torch.drop_graph(stream, graph)


def test_graphs_share_memory_only_in_a_shared_pool_which_lives_until_the_last_goes(torch, pool):
    stream, shared, other = torch.stream(), next(POOL_IDS), next(POOL_IDS)
    seen = []
    for graph in shared, other, shared:
        with torch.capture(stream, graph):
            seen.append(torch.alloc(2 * MIB, stream))
            torch.free(seen[-1])
    assert seen[0] == seen[2] != seen[1]
    for graph in other, shared:
        torch.c10.fake_tell(torch.hooks.pk_torch_release_pool, graph)
    torch.empty_cache()
    assert is_live(seen[0])
    torch.machine.stall(stream)
    torch.machine.replay(stream)
    torch.drop_graph(stream, shared)
    assert torch.alloc(2 * MIB) != seen[0]
    torch.free(*torch.live)
    assert all_given_back(torch, pool)


def test_a_graph_keeps_what_it_may_have_borrowed_from_an_earlier_one(torch, pool):
    stream, earlier, later = torch.stream(), next(POOL_IDS), next(POOL_IDS)
    with torch.capture(stream, earlier):
        workspace, temporary = torch.alloc(2 * MIB, stream), torch.alloc(2 * MIB, stream)
        torch.free(temporary)
    with torch.capture(stream, later):
        torch.machine.fill(workspace, 1, 4, stream)
    torch.free(workspace)
    torch.c10.fake_tell(torch.hooks.pk_torch_release_pool, earlier)
    torch.machine.drain()
    assert eventually(lambda: not is_live(temporary))
    assert is_live(workspace)
    torch.drop_graph(stream, later)
    assert all_given_back(torch, pool)


def test_empty_cache_from_any_thread_leaves_a_capture_intact(torch, machine, pool):
    stream, graph = torch.stream(), next(POOL_IDS)
    unfenced = torch.alloc(MIB, machine.stream(), external=True)
    with torch.capture(stream, graph), ThreadPoolExecutor(1) as thread:
        torch.free(unfenced)  # only a fence over the whole context gets this one back
        torch.empty_cache()
        thread.submit(torch.empty_cache).result()
        torch.free(torch.alloc(MIB, stream))
    torch.drop_graph(stream, graph)
    assert all_given_back(torch, pool)


def test_empty_cache_works_after_a_capture_whose_end_torch_never_reported(torch, machine, pool):
    stream = torch.stream()
    with torch.capture(stream, next(POOL_IDS), reports_end=False):
        torch.free(torch.alloc(MIB, stream))
    machine.destroy_graph(stream)
    assert all_given_back(torch, pool)


def test_a_graph_keeps_what_a_warm_up_left_on_its_stream(torch, machine, pool):
    stream, graph = torch.stream(), next(POOL_IDS)
    workspace, unrelated = torch.alloc(32 * MIB, stream), torch.alloc(MIB, torch.stream())
    with torch.capture(stream, graph):
        machine.fill(workspace, 1, 4, stream)
    torch.free(workspace)
    torch.free(unrelated)
    assert not is_live(unrelated)
    machine.drain()
    bystander = torch.alloc(32 * MIB)
    machine.fill(bystander, 9, 4, None)
    machine.drain()
    machine.replay(stream)
    machine.drain()
    assert read(bystander) == {9}
    torch.free(bystander)
    torch.drop_graph(stream, graph)
    assert all_given_back(torch, pool)


def test_a_capture_gets_the_memory_of_a_graph_that_has_gone(torch, pool):
    stream, pool.limit = torch.stream(), "128 MiB"
    for graph in itertools.islice(POOL_IDS, 2):
        with torch.capture(stream, graph):
            torch.free(piece := torch.alloc(96 * MIB, stream))
        torch.drop_graph(stream, graph)
        assert eventually(lambda piece=piece: not is_live(piece))


def test_a_capture_that_waits_for_memory_holds_up_no_other_free(torch, machine, pool):
    stream, busy, graph, pool.limit = torch.stream(), pk.Stream(), next(POOL_IDS), "128 MiB"
    large, small = pk.empty(96 * MIB, "u1", stream=busy), torch.alloc(256, torch.stream())
    with torch.capture(stream, graph), ThreadPoolExecutor(2) as threads:
        machine.stall(busy.handle)
        large.free()
        waiting = threads.submit(torch.alloc, 96 * MIB, stream)
        assert eventually(lambda: machine.count(SIM_BLOCKED_THREADS) == 1)
        freed = eventually(threads.submit(torch.free, small).done)
        machine.drain()
    torch.drop_graph(stream, graph)
    assert freed
    assert waiting.result()


def test_a_block_whose_stream_cannot_be_recorded_waits_for_every_stream(torch, machine):
    side, first = torch.stream(), torch.alloc(2 * MIB)
    machine.stall(side)
    with machine.failing():
        torch.record_stream(first, side)
    torch.free(first)
    assert torch.alloc(2 * MIB) != first


def test_what_a_graph_borrowed_waits_for_a_replay_on_any_stream(torch, machine):
    stream, replaying, graph = torch.stream(), torch.stream(), next(POOL_IDS)
    workspace = torch.alloc(32 * MIB, stream)
    with torch.capture(stream, graph):
        machine.fill(workspace, 1, 4, stream)
    torch.free(workspace)
    machine.stall(replaying)
    torch.drop_graph(stream, graph)
    assert torch.alloc(32 * MIB, stream) != workspace


@pytest.mark.parametrize("nbytes", [256, 2 * MIB, 64 * MIB])
@pytest.mark.parametrize("home", ["default", "side", "recorded"])
def test_a_block_serves_another_stream_only_after_its_undeclared_readers(
    torch, machine, home, nbytes
):
    stream = None if home == "default" else torch.stream()
    reader, third = torch.stream(), torch.stream()
    result, tensor = torch.alloc(256), torch.alloc(nbytes, stream)
    machine.fill(tensor, 1, 4, stream)
    machine.drain()
    machine.stall(reader)
    machine.copy(result, tensor, 4, reader)
    if home == "recorded":
        torch.record_stream(tensor, torch.stream())
    torch.free(tensor)
    for _ in range(3):
        machine.fill(torch.alloc(nbytes, third), 2, 4, third)
        assert machine.controls.pk_sim_stream_synchronize(c_void_p(third)) == 0
    machine.drain()
    assert read(result) == {1}


@pytest.mark.parametrize(("nbytes", "most"), [(64 * MIB, 192 * MIB), (MIB, 64 * MIB)])
def test_streams_that_take_turns_share_their_memory(torch, machine, pool, nbytes, most):
    for _ in range(100):
        torch.free(torch.alloc(nbytes, torch.stream()))
        machine.drain()
    assert pool.stats().peak_reserved <= most


def test_at_its_limit_the_pool_waits_for_undeclared_readers(torch, machine, pool):
    pool.limit = "8 MiB"
    torch.free(torch.alloc(6 * MIB))
    machine.stall(torch.stream())
    assert returns_only_after_drain(machine, lambda: torch.alloc(6 * MIB, torch.stream()))


def test_a_capture_has_what_was_freed_before_it_and_no_other_stream_spoils_it(torch, pool):
    stream, graph, pool.limit = torch.stream(), next(POOL_IDS), "192 MiB"
    kept = torch.alloc(64 * MIB)
    torch.free(torch.alloc(128 * MIB))
    with torch.capture(stream, graph):
        torch.free(torch.alloc(128 * MIB, stream))
        torch.free(kept)
        for where in torch.stream(), stream:
            with pytest.raises(RuntimeError, match=r"^OutOfMemoryError"):
                torch.alloc(130 * MIB if where == stream else 64 * MIB, where)
    torch.drop_graph(stream, graph)
    assert torch.alloc(64 * MIB, torch.stream())


def test_memory_changes_streams_again_after_a_capture_whose_end_torch_never_reported(torch, pool):
    stream, pool.limit = torch.stream(), "64 MiB"
    with torch.capture(stream, next(POOL_IDS), reports_end=False):
        pass
    torch.free(torch.alloc(64 * MIB))
    assert torch.alloc(64 * MIB, torch.stream())


def test_a_shared_graph_pool_hands_out_no_suspended_memory(torch, pool):
    stream, shared = torch.stream(), next(POOL_IDS)
    with torch.capture(stream, shared):
        torch.free(torch.alloc(MIB, stream))
    pool.suspend()
    with torch.capture(stream, shared), pytest.raises(RuntimeError, match="suspended"):
        torch.alloc(MIB, stream)
    pool.resume()
    torch.c10.fake_tell(torch.hooks.pk_torch_release_pool, shared)
    torch.drop_graph(stream, shared)


def test_a_kernel_on_another_device_can_write_to_a_segment(torch, machine):
    torch.hooks.pk_torch_alloc_segment.restype = c_void_p
    segment = torch.hooks.pk_torch_alloc_segment(2 * MIB, 0, None)
    elsewhere = machine.controls.pk_sim_stream_create(1, False)
    machine.fill(segment, 7, 4, elsewhere)  # as torch's strided copy does
    machine.drain()
    assert read(segment) == {7}
    torch.hooks.pk_torch_free_segment(c_void_p(segment), 0, 0, None)


@pytest.mark.parametrize("lt", [False, True])
def test_a_parked_blas_workspace_serves_no_matmul_and_is_not_freed(torch, c10, lt):
    def park(pool, parked):
        assert torch.hooks.pk_torch_park_blas_workspaces(handle_of(pool), parked, True) & 1

    pools = [pk.Pool(), pk.Pool()]
    buffers = [pk.empty(MIB, "u1", pool=pool) for pool in pools]
    first, second = (buffer.pointer + 512 for buffer in buffers)
    outside, stream = torch.alloc(MIB), torch.stream()
    assert [c10.fake_matmul(lt, *pair) for pair in ((stream, first), (None, outside))]
    for _ in range(2):
        park(pools[0], True)
    assert [c10.fake_matmul(lt, where, second) for where in (stream, None)] == [second, outside]
    park(pools[0], False)
    assert c10.fake_matmul(lt, stream, None) == second
    park(pools[1], True)
    park(pools[0], False)
    assert c10.fake_matmul(lt, stream, None) == first
    assert c10.fake_clear_workspaces() == 3
