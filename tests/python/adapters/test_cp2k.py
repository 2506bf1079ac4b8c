"""libpykernels_cp2k.so: CP2K's offload_mempool functions."""

import ctypes
import shutil
import signal
import sys
from collections import defaultdict
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace

import pytest
from adapters import adapter_path, attempt, build, flags, run
from machines import is_live, write_late
from toolchains import MPI_SETTINGS, require_programs

import pykernels as pk

MIB = 1 << 20
FIELDS = "size", "used", "peak", "mallocs"
PRINTER = ctypes.CFUNCTYPE(None, c_char_p, c_int, c_int)
TABLE = """
 -------------------------------------------------------------------------------
 -                                                                             -
 -                          OFFLOAD MEMPOOL STATISTICS                         -
 -                                                                             -
 -------------------------------------------------------------------------------
 Memory consumption                Number of allocations  Used [MiB]  Size [MiB]
 Device                                                1           3          16
 Host                                                  1           2           4
 -------------------------------------------------------------------------------
"""


class Mempool:
    def __init__(self, path):
        self.library = ctypes.CDLL(path)

    def malloc(self, side, size):
        function = self.library[f"offload_mempool_{side}_malloc"]
        function.restype = c_void_p
        return function(c_size_t(size))

    def free(self, side, pointer):
        self.library[f"offload_mempool_{side}_free"](c_void_p(pointer))

    def clear(self):
        self.library.offload_mempool_clear()

    def stats(self, side):
        values = (c_uint64 * 8)(*[0xDEAD] * 8)
        self.library.offload_mempool_stats_get(values)
        return SimpleNamespace(**dict(zip(FIELDS, values[side == "device" :: 2], strict=True)))

    def printed(self, comm=0, unit=6):
        calls = []
        self.library.offload_mempool_stats_print(comm, PRINTER(lambda *a: calls.append(a)), unit)
        assert all((length, given) == (len(line), unit) for line, length, given in calls)
        return [line.decode() for line, _, _ in calls]


@pytest.fixture
def mempool(tmp_path):
    """A copy of the adapter has pools of its own, so its counters start at 0."""
    mempool = Mempool(shutil.copy(adapter_path("cp2k"), tmp_path))
    yield mempool
    mempool.clear()


@pytest.fixture(params=["host", "device"])
def side(request):
    return request.param


def in_new_process(statements, **settings):
    start = f"""
import ctypes, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cp2k = ctypes.CDLL({adapter_path("cp2k")!r})
cp2k.offload_mempool_host_malloc.restype = ctypes.c_void_p
"""
    return attempt(sys.executable, "-c", start + statements, **settings)


def test_an_attached_workspace_is_not_used(mempool, side):
    with pk.Workspace("1 MiB", "1 MiB"):
        pointer = mempool.malloc(side, 100)
    assert is_live(pointer)
    mempool.free(side, pointer)


def test_nothing_is_counted_or_printed_for_size_zero_or_for_other_users(mempool, side):
    assert mempool.malloc(side, 0) is None
    mempool.free(side, None)
    mempool.clear()
    with pk.empty(8, "u1"), pk.empty(8, "u1", space="pinned"):
        assert set(vars(mempool.stats(side)).values()) == {0}
        assert mempool.printed() == []


def test_calls_that_allocate_nothing_do_not_start_a_backend():
    statements = """
cp2k.offload_mempool_host_malloc(ctypes.c_size_t(0))
cp2k.offload_mempool_host_free(None)
cp2k.offload_mempool_clear()
cp2k.offload_mempool_stats_get((ctypes.c_uint64 * 8)())
"""
    result = in_new_process(statements, PYKERNELS_BACKEND="nonsense")
    assert (result.returncode, result.stderr) == (0, "")


def test_host_blocks_are_pinned_and_device_blocks_on_the_device(mempool, side):
    pointer = mempool.malloc(side, 100)
    info = pk.ffi.new("pk_pointer_info*", [pk.ffi.sizeof("pk_pointer_info")])
    assert pk.lib.pk_get_pointer_info(pk.ffi.cast("void*", pointer), info) == 0
    assert info.space == (pk.lib.PK_PINNED if side == "host" else pk.lib.PK_DEVICE)
    mempool.free(side, pointer)
    assert not is_live(pointer)


def test_used_is_as_asked_and_a_pool_hit_is_no_malloc(mempool, side):
    pointer = mempool.malloc(side, 1001)
    first = mempool.stats(side)
    assert (first.used, first.mallocs) == (1001, 1)
    assert first.peak == first.size >= 1001
    mempool.free(side, pointer)
    assert vars(mempool.stats(side)) == vars(first) | {"used": 0}
    pointer = mempool.malloc(side, 1001)
    assert mempool.stats(side) == first
    assert mempool.stats("host" if side == "device" else "device").peak == 0
    mempool.free(side, pointer)


def test_clear_keeps_live_blocks_the_peak_and_the_count(mempool, side):
    live = mempool.malloc(side, 4)
    at = pk.ffi.cast("void*", live)
    assert pk.lib.pk_memcpy(at, b"kept", 4, pk.ffi.NULL) == 0
    alone = mempool.stats(side).size
    mempool.free(side, mempool.malloc(side, 20 * MIB))
    before = mempool.stats(side)
    assert before.size >= alone + 20 * MIB

    mempool.clear()
    assert vars(mempool.stats(side)) == vars(before) | {"size": alone}
    seen = pk.ffi.new("char[5]")
    assert pk.lib.pk_memcpy(seen, at, 4, pk.ffi.NULL) == 0
    assert pk.ffi.string(seen) == b"kept"
    mempool.free(side, live)
    mempool.clear()
    assert vars(mempool.stats(side)) == vars(before) | {"size": 0, "used": 0}


@pytest.mark.parametrize("comm", [0, -1, 0x44000000])
def test_the_table_is_cp2ks_and_needs_no_mpi(mempool, comm):
    lines = TABLE.splitlines(keepends=True)
    host = mempool.malloc("host", 5 * MIB // 2 - 1)
    assert mempool.printed(comm) == [line for line in lines if "Device" not in line]
    device = mempool.malloc("device", 5 * MIB // 2)
    assert mempool.printed(comm, unit=-1) == lines
    mempool.free("host", host)
    mempool.free("device", device)
    # As CP2K's does, "Used" counts idle chunks.
    assert [line.split()[2] for line in mempool.printed()[7:9]] == ["3", "3"]
    mempool.clear()
    assert [line.split()[1:] for line in mempool.printed()[7:9]] == [
        ["1", "0", "16"],
        ["1", "0", "4"],
    ]


@pytest.mark.parametrize("blocking_stream", [False, True])
def test_a_free_does_not_wait_and_its_block_does(mempool, machine, side, blocking_stream):
    stream = machine.stream(blocking=True) if blocking_stream else 0
    size = MIB // 2
    first, neighbour = mempool.malloc(side, size), mempool.malloc(side, size)
    machine.stall(stream)
    mempool.free(side, first)
    meanwhile = [mempool.malloc(side, size) for _ in range(2)]
    assert first not in meanwhile
    machine.drain()
    pk.synchronize()
    afterwards = mempool.malloc(side, size)
    assert afterwards == first
    for pointer in neighbour, afterwards, *meanwhile:
        mempool.free(side, pointer)


def test_a_freed_block_stays_mapped_and_unwritten_for_its_readers(mempool, machine, side):
    stream, size = machine.stream(blocking=True), 2 * MIB
    with pk.zeros(size, "u1") as result:
        block = mempool.malloc(side, size)
        write_late(machine, block, 7, size, stream)
        machine.copy(result.pointer, block, size, stream)
        mempool.free(side, block)
        other = mempool.malloc(side, size)
        machine.fill(other, 9, size, machine.stream())
        mempool.clear()
        machine.drain()
        assert (result.to_numpy() == 7).all()
        mempool.free(side, other)


def test_threads_land_on_the_chosen_device_and_free_each_others_blocks(tmp_path):
    assert run(build("cc", "cp2k_threads.c", tmp_path / "a", *flags("cp2k"))) == "ok\n"


@pytest.mark.parametrize(("side", "space"), [("host", "PINNED"), ("device", "DEVICE")])
def test_at_the_limit_idle_memory_is_reused_and_then_it_aborts(side, space):
    statements = f"""
malloc, free = cp2k.offload_mempool_{side}_malloc, cp2k.offload_mempool_{side}_free
malloc.restype, malloc.argtypes, free.argtypes = ctypes.c_void_p, *[[ctypes.c_size_t]] * 2
free(malloc(20 << 20))
malloc(24 << 20)
print("fitted", flush=True)
malloc(24 << 20)
"""
    result = in_new_process(statements, **{f"PYKERNELS_{space}_LIMIT": "32 MiB"})
    assert (result.returncode, result.stdout) == (-signal.SIGABRT, "fitted\n")
    assert "Out of memory" in result.stderr
    assert "limit of 32" in result.stderr


@pytest.mark.backend("cpu", "sim")
@pytest.mark.parametrize(
    ("statement", "mention"),
    [
        ("cp2k.offload_mempool_device_free(ctypes.c_void_p(64))", "not a live block"),
        ("cp2k.offload_mempool_host_malloc(ctypes.c_size_t(-1))", "Out of memory"),
        ("cp2k.offload_mempool_stats_get(None)", "NULL"),
        ("cp2k.offload_mempool_stats_print(0, None, 6)", "NULL"),
    ],
)
def test_bad_input_aborts_with_a_reason(statement, mention):
    result = in_new_process(statement)
    assert result.returncode == -signal.SIGABRT
    assert mention in result.stderr


@pytest.mark.backend("cpu", "sim")
def test_the_initial_setting_is_taken_once():
    statements = """
import pykernels as pk
cp2k.offload_mempool_device_malloc(ctypes.c_size_t(1))
cp2k.offload_mempool_stats_get(stats := (ctypes.c_uint64 * 8)())
print(stats[1] >> 20, pk.default_pool().stats().reserved)
"""
    assert in_new_process(statements, PYKERNELS_DEVICE_INITIAL="64 MiB").stdout == "64 0\n"


def rows_by_step(path):
    steps = defaultdict(list)
    for line in Path(path).read_text().splitlines():
        step, text = line.split("|")
        if text.startswith((" Device", " Host")):
            steps[step].append(" ".join(text.split()))
    return steps


# Debian installs MPIs side by side under suffixes. mpicc_abi builds for the standard ABI.
@pytest.mark.backend("cpu")
@pytest.mark.parametrize("compiler", ["mpicc", "mpicc.mpich", "mpicc.openmpi", "mpicc_abi"])
@pytest.mark.parametrize("loaded", ["linked", "privately"])
def test_statistics_are_the_maximum_over_ranks(compiler, loaded, tmp_path):
    if compiler == "mpicc":
        require_programs("mpicc", "mpiexec")
    wrapper = shutil.which(compiler)
    if wrapper is None:
        pytest.skip(f"needs an MPI with {compiler}")
    launcher = Path(wrapper).with_stem("mpiexec")
    options = [] if loaded == "linked" else ["-shared", "-fPIC"]
    # Not every wrapper gives its programs a way to find MPI.
    options += [f"-Wl,-rpath,{launcher.parents[1] / 'lib'}", *flags("cp2k")]
    program = build(compiler, "cp2k_ranks.c", tmp_path / "a", *options, MPICH_CC="cc", OMPI_CC="cc")
    command = [program]
    if loaded == "privately":
        # The adapter comes first, so MPI is not among the libraries that it sees.
        script = f"""
import ctypes, sys
ctypes.CDLL({adapter_path("cp2k")!r})
arguments = (ctypes.c_char_p * 3)(b"a", sys.argv[1].encode())
sys.exit(ctypes.CDLL({str(program)!r}).main(2, arguments))
"""
        command = [sys.executable, "-c", script]
    run(launcher, "-n", "2", *command, tmp_path / "rank", **MPI_SETTINGS)

    assert rows_by_step(tmp_path / "rank0") == {
        "one": ["Host 1 0 6"],
        "both": ["Device 1 16 16", "Host 2 4 6"],
        "finalized": ["Device 1 16 16", "Host 2 4 4"],
    }
    alone = {step: ["Host 1 6 6"] for step in ("one", "zero", "null", "self", "finalized")}
    assert rows_by_step(tmp_path / "rank1") == alone | {"both": ["Device 1 0 16", "Host 2 6 6"]}
