"""`install`, and the allocators that it gives CuPy, against stand-ins on the sim backend."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from machines import SIM_STREAMS, is_live, sim_controls
from toolchains import require_package

import pykernels as pk
from pykernels.integrations import install

MIB = 1 << 20
on_sim = pytest.mark.backend("sim")


class BaseStream:
    def begin_capture(self):
        assert sim_controls().pk_sim_begin_capture(self.ptr) == 0

    def end_capture(self):
        return sim_controls().pk_sim_end_capture(self.ptr)


class ExternalStream(BaseStream):
    def __init__(self, ptr):
        self.ptr = ptr


class Stream(BaseStream):
    def __init__(self, ptr=None):
        self.owned = ptr is None
        self._foreign_stream_ref = None
        self.ptr = sim_controls().pk_sim_stream_create(0, False) if self.owned else ptr

    def __del__(self):
        if self.owned:
            sim_controls().pk_sim_stream_destroy(self.ptr)


class TheirOutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class FakeCupy:
    """Is `cupy`, `cupy.cuda` and the modules below them."""

    Stream, ExternalStream = Stream, ExternalStream
    OutOfMemoryError, CUDARuntimeError = TheirOutOfMemoryError, CUDARuntimeError

    def __init__(self):
        self.cuda = self.runtime = self.memory = self
        self.alloc = self.alloc_pinned = None
        self.device, self.stream, self.used, self.in_scope = 0, Stream(0), 0, False

    def get_allocator(self):
        return self.alloc

    def set_allocator(self, allocator):
        if self.in_scope:
            raise ValueError("inside using_allocator")
        self.alloc = allocator

    def set_pinned_memory_allocator(self, allocator):
        self.alloc_pinned = allocator

    def get_default_memory_pool(self):
        return SimpleNamespace(used_bytes=lambda: self.used, free_all_blocks=lambda: None)

    get_default_pinned_memory_pool = get_default_memory_pool

    def getDevice(self):
        return self.device

    def get_current_stream(self, device=-1):
        return self.stream

    def UnownedMemory(self, ptr, size, owner, device_id):
        return SimpleNamespace(ptr=ptr, size=size, owner=owner, device_id=device_id)

    def MemoryPointer(self, mem, offset):
        return SimpleNamespace(mem=mem, ptr=mem.ptr + offset)

    PinnedMemoryPointer = MemoryPointer


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", FakeCupy())
    return sys.modules["cupy"]


@pytest.fixture
def cupy(fake, machine):
    earlier = pk.default_pool(), pk.default_pool("pinned")
    for pool in earlier:
        pk.set_default_pool(pk.Pool(pool.space, limit="64 MiB"))
    install("cupy")
    yield fake
    machine.drain()
    for pool in earlier:
        pk.default_pool(pool.space).trim()
        pk.set_default_pool(pool)


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def test_importing_the_package_imports_neither_library(run_python, tmp_path):
    for name in "torch", "cupy":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    source = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import pykernels as pk
        print(pk.integrations.install.__name__)
    """
    assert run_python(source) == "install\n"


@pytest.mark.parametrize("names", [(), ("cupy", "jax"), (["cupy"],)])
def test_a_bad_name_changes_nothing(fake, names):
    with pytest.raises(ValueError, match="'torch' and 'cupy'"):
        install(*names)
    assert fake.alloc is None


@pytest.mark.backend("cpu")
def test_host_memory_is_never_passed_off_as_a_gpus(fake):
    with pytest.raises(pk.Error, match="cpu backend"):
        install("cupy")
    assert fake.alloc is None


@on_sim
@pytest.mark.parametrize(
    ("version", "cuda", "mention"),
    [
        ("2.11.0", "13.0", "too late"),
        ("2.9.0a0+git1", "13.0", "too late"),
        ("2.8.0+cu128", "12.8", "Upgrade to torch 2.9"),
        ("2.11.0", None, "without CUDA"),
    ],
)
def test_when_torch_cannot_be_changed_neither_is_cupy(fake, monkeypatch, version, cuda, mention):
    require_package("torch")
    import pykernels.torch  # noqa: F401 (it needs the real one)

    torch = SimpleNamespace(
        __version__=version,
        version=SimpleNamespace(cuda=cuda),
        cuda=SimpleNamespace(is_initialized=lambda: True),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    with pytest.raises(RuntimeError, match=mention):
        install("cupy", "torch")
    assert fake.alloc is fake.alloc_pinned is None


@on_sim
@pytest.mark.parametrize(("state", "mention"), [("used", "too late"), ("in_scope", "using_alloc")])
def test_a_cupy_that_is_in_use_is_refused(fake, state, mention):
    setattr(fake, state, 512)
    with pytest.raises(pk.Error, match=mention):
        install("cupy")
    assert fake.alloc is fake.alloc_pinned is None


@on_sim
def test_installing_twice_is_harmless(cupy):
    before, cupy.used = cupy.alloc, 512
    install("cupy", "cupy")
    assert cupy.alloc is before


@on_sim
@pytest.mark.parametrize("handle", [0, 1, 2])
def test_memory_comes_from_the_default_pools_and_no_workspace(cupy, handle):
    cupy.stream = Stream(handle)
    with pk.Workspace(device_bytes=MIB, pinned_bytes=MIB):
        device, pinned = cupy.alloc(1000), cupy.alloc_pinned(1000)
    for memory, space in (device, "device"), (pinned, "pinned"):
        blocks = pk.default_pool(space).blocks()
        assert [block.pointer for block in blocks if block.nbytes == 1000] == [memory.ptr]
        assert memory.mem.size == 1000
    pointers = device.ptr, pinned.ptr
    del device, pinned, memory
    assert not any(map(is_live, pointers))
    assert cupy.alloc(0).ptr == cupy.alloc_pinned(0).ptr == 0


@on_sim
def test_each_device_has_its_pool_and_can_use_the_others(cupy, machine):
    here = cupy.alloc(256)
    cupy.device = 1
    there = cupy.alloc(256)
    assert there.mem.device_id == 1
    assert there.ptr in [block.pointer for block in pk.default_pool(device=1).blocks()]
    machine.copy(here.ptr, there.ptr, 256, None)
    machine.drain()


@on_sim
def test_a_block_keeps_its_stream_and_is_reused_only_there(cupy, machine):
    streams = machine.count(SIM_STREAMS)
    cupy.stream = Stream()
    memory = cupy.alloc(2 * MIB)
    first = memory.ptr
    machine.stall(cupy.stream.ptr)
    del memory
    held = [cupy.alloc(2 * MIB)]
    assert held[0].ptr == first
    cupy.stream = Stream(0)
    assert machine.count(SIM_STREAMS) == streams + 1
    on_another_thread(held.clear)
    assert machine.count(SIM_STREAMS) == streams
    assert cupy.alloc(2 * MIB).ptr != first


@on_sim
@pytest.mark.parametrize("kind", [ExternalStream, Stream])
def test_a_borrowed_stream_may_end_before_its_blocks(cupy, machine, kind):
    owner = Stream()
    cupy.stream = kind(owner.ptr)
    cupy.stream._foreign_stream_ref = object()
    memory = [cupy.alloc(2 * MIB), cupy.alloc_pinned(100)]
    first = memory[0].ptr
    machine.stall(owner.ptr)
    del owner
    memory.clear()
    cupy.stream = Stream(0)
    assert not is_live(first)
    assert cupy.alloc(2 * MIB).ptr != first


@on_sim
def test_a_block_of_the_per_thread_stream_follows_its_own_thread(cupy, machine):
    cupy.stream = Stream(2)
    held = [cupy.alloc(2 * MIB)]
    first = held[0].ptr
    machine.stall(2)
    held.clear()
    held.append(cupy.alloc(2 * MIB))
    assert held[0].ptr == first
    assert on_another_thread(lambda: (held.clear(), cupy.alloc(2 * MIB).ptr)[1]) != first


@on_sim
def test_a_block_returns_later_if_the_driver_fails_as_it_is_dropped(cupy, machine):
    cupy.stream = Stream(2)
    before = pk.default_pool().stats().used
    held = [cupy.alloc(2 * MIB)]
    with machine.failing():
        held.clear()
    pk.synchronize()
    assert pk.default_pool().stats().used == before


@on_sim
def test_out_of_memory_is_cupys_own_error(cupy):
    kept = cupy.alloc(MIB)
    with pytest.raises(TheirOutOfMemoryError) as device:
        cupy.alloc(65 * MIB)
    assert device.value.args == (65 * MIB, kept.mem.size, 64 * MIB)
    with pytest.raises(CUDARuntimeError) as pinned:
        cupy.alloc_pinned(65 * MIB)
    assert pinned.value.args == (2,)


@on_sim
def test_garbage_is_collected_before_memory_runs_out(cupy):
    gc.disable()
    try:
        cycle = cupy.alloc(40 * MIB)
        cycle.itself = cycle
        del cycle
        assert cupy.alloc(40 * MIB).ptr
    finally:
        gc.enable()


@on_sim
@pytest.mark.parametrize("handle", [0, 2, None])
def test_a_block_serves_another_stream_only_after_its_undeclared_readers(cupy, machine, handle):
    cupy.stream = Stream(handle)
    first = cupy.alloc(2 * MIB).ptr
    machine.stall(machine.stream())
    assert cupy.alloc(2 * MIB).ptr == first
    cupy.stream = Stream()
    assert first not in [memory.ptr for memory in [cupy.alloc(2 * MIB) for _ in range(3)]]


@on_sim
def test_short_lived_streams_share_their_memory(cupy, machine):
    pk.default_pool().limit = None
    for _ in range(200):
        cupy.stream = Stream()
        cupy.alloc(16 * MIB)
        machine.drain()
    assert pk.default_pool().stats().peak_reserved <= 96 * MIB


@on_sim
@pytest.mark.parametrize("ending", ["itself", "another object", "dropped"])
def test_other_streams_leave_a_capture_intact_and_share_memory_after_it(cupy, ending):
    owner, memory = Stream(), cupy.alloc(48 * MIB)
    capturing = ExternalStream(owner.ptr)
    capturing.begin_capture()
    del memory
    cupy.stream = Stream()
    with pytest.raises(TheirOutOfMemoryError):
        cupy.alloc(48 * MIB)
    if ending == "dropped":
        assert BaseStream.end_capture(capturing) == 0
        capturing = None
    else:
        assert (capturing if ending == "itself" else owner).end_capture() == 0
    assert cupy.alloc(48 * MIB).ptr
