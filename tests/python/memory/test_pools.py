"""Pools: their options, counters and lifetime, and the default ones."""

import csv
import threading
import time

import numpy as np
import pytest
from machines import SIM_BLOCKED_THREADS, SIM_DEVICE_BYTES, eventually

import pykernels as pk

MIB = 2**20
KINDS = ["caching", "direct"]


def take(pool, nbytes, **options):
    return pk.empty(nbytes, "u1", pool=pool, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_buffers_follow_their_pool(space, kind):
    pool = pk.Pool(space, kind=kind)
    buffers = [take(pool, 8), pk.zeros(8, "u1", pool=pool), pk.full(8, 7, pool=pool, space=space)]
    assert (pool.space, pool.kind) == (space, kind)
    assert pool.device == (0 if space == "device" else None)
    assert [block.pointer for block in pool.blocks()] == sorted(b.pointer for b in buffers)
    for buffer in [*buffers, take(pool, 0)]:
        assert buffer.memory_space is pk.empty(0, "u1", space=space).memory_space
        assert buffer.device == pool.device
    assert [buffer.to_numpy().mean() for buffer in buffers[1:]] == [0, 7]


def test_to_device_takes_a_device_pool():
    pool = pk.Pool(device=0)
    buffer = pk.to_device([1, 2], pool=pool, device=0)
    assert (buffer.to_numpy().tolist(), pool.stats().live_blocks) == ([1, 2], 1)


BAD_CALLS = {
    "unknown space": (ValueError, lambda: pk.Pool("gpu")),
    "dry kind": (ValueError, lambda: pk.Pool("pageable", kind="dry")),
    "absent device": (ValueError, lambda: pk.Pool(device=999)),
    "fractional device": (TypeError, lambda: pk.Pool(device=1.5)),
    "no devices": (ValueError, lambda: pk.Pool(device=[])),
    "None among devices": (ValueError, lambda: pk.Pool(device=[0, None])),
    "negative limit": (ValueError, lambda: pk.Pool(limit=-1)),
    "huge limit": (ValueError, lambda: pk.Pool(limit=2**64)),
    "fraction as a limit": (TypeError, lambda: pk.Pool(limit=0.8)),
    "bool as a limit": (TypeError, lambda: pk.Pool(limit=True)),
    "unknown unit": (ValueError, lambda: pk.Pool(limit="8 parsecs")),
    "null in a size": (ValueError, lambda: pk.Pool(limit="8\0 GiB")),
    "size as a count": (TypeError, lambda: pk.Pool(collect_blocks="1k")),
    "initial over the limit": (ValueError, lambda: pk.Pool(initial="8 MiB", limit="4 MiB")),
    "no pool": (TypeError, lambda: take("device", 1)),
    "other space": (ValueError, lambda: take(pk.Pool("pinned"), 1, space="device")),
    "other device": (ValueError, lambda: take(pk.Pool(), 1, device=1)),
    "upload to the host": (ValueError, lambda: pk.to_device([1], pool=pk.Pool("pageable"))),
    "absent peer": (ValueError, lambda: pk.Pool().allow_peer(999)),
    "default of no space": (ValueError, lambda: pk.default_pool("gpu")),
    "default of no device": (ValueError, lambda: pk.default_pool(device=999)),
    "None as the default": (TypeError, lambda: pk.set_default_pool(None)),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_arguments_raise_our_error_and_the_builtin(name):
    builtin, call = BAD_CALLS[name]
    with pytest.raises(builtin) as caught:
        call()
    assert isinstance(caught.value, pk.Error)


def test_settings_take_numbers_and_text_and_change_one_at_a_time():
    def settings():
        return pool.limit, pool.step, pool.collect_bytes, pool.collect_blocks

    pool = pk.Pool(limit="1.5 GiB", step=np.int16(1024), collect_bytes="2 GB", collect_blocks=9)
    assert settings() == (1536 * MIB, 1024, 2 * 10**9, 9)
    pool.limit, pool.collect_blocks = "64M", None
    with pytest.raises(ValueError, match="lots"):
        pool.step = "lots"
    assert settings() == (64 * MIB, 1024, 2 * 10**9, None)
    pool.limit = None
    assert pool.limit is None


def test_a_percentage_is_of_the_devices_memory():
    info = pk.ffi.new("pk_device_info*", [pk.ffi.sizeof("pk_device_info")])
    assert pk.lib.pk_get_device_info(0, info) == 0
    assert pk.Pool(limit="80%").limit == pytest.approx(0.8 * info.total_bytes, rel=0.001)


def test_counters_follow_a_block_and_freed_memory_is_reused(space):
    pool = pk.Pool(space, step=1024)
    assert pool.memory_info() == (0, 0)
    with take(pool, 100):
        live = pool.stats()
        assert (live.used, live.requested, live.live_blocks) == (1024, 100, 1)
        assert pool.memory_info() == (live.reserved - 1024, live.reserved)
    pk.synchronize()
    take(pool, 100)
    pool.trim()
    end = pool.stats()
    assert (end.used, end.reserved, end.live_blocks, end.idle_blocks) == (0, 0, 0, 0)
    assert (end.peak_used, end.peak_reserved) == (1024, live.reserved)
    assert (end.allocations, end.driver_allocations) == (2, live.driver_allocations)


def test_out_of_memory_explains_itself_and_the_pool_works_afterwards(space):
    pool = pk.Pool(space, limit="16 MiB")
    kept = pk.full(6 * MIB, 7, "u1", pool=pool)
    with pytest.raises(pk.OutOfMemoryError) as caught:
        take(pool, 12 * MIB)
    for fact in (
        r"\b12(\.0+)? MiB",
        r"\b6(\.0+)? MiB",
        r"\b16(\.0+)? MiB",
        "live",
        "idle",
        "limit",
    ):
        caught.match(fact)
    if space == "device":
        caught.match("free")
    assert pk.full(8 * MIB, 8, "u1", pool=pool).to_numpy().mean() == 8
    assert pool.stats().peak_reserved <= pool.limit
    pool.limit = "32 MiB"
    assert take(pool, 12 * MIB).nbytes == 12 * MIB
    assert kept.to_numpy().mean() == 7


def test_a_pool_that_may_not_grow_lives_on_its_initial_memory(space):
    pool = pk.Pool(space, initial="8 MiB", grow=False)
    assert pool.memory_info() == (8 * MIB, 8 * MIB)
    with take(pool, 6 * MIB), pytest.raises(MemoryError):
        take(pool, 4 * MIB)
    assert pool.stats().peak_reserved == 8 * MIB


def test_trim_and_a_lower_limit_give_memory_back_around_live_blocks(space):
    pool = pk.Pool(space, limit="64 MiB")
    buffers = [pk.full(4 * MIB, index, "u1", pool=pool) for index in range(4)]
    del buffers[0]
    pool.trim()
    assert pool.stats().reserved == 12 * MIB
    del buffers[1]
    pool.limit = "8 MiB"
    assert pool.stats().reserved == 8 * MIB
    assert [buffer.to_numpy().mean() for buffer in buffers] == [1, 3]


@pytest.mark.parametrize("trigger", [{"collect_bytes": "2k"}, {"collect_blocks": 2}])
def test_a_trigger_gives_idle_memory_back_and_refuses_nothing(trigger):
    pool = pk.Pool("pageable", **trigger)
    take(pool, 32 * MIB)
    assert pool.stats().reserved >= 32 * MIB
    buffers = [take(pool, 1024) for _ in range(4)]
    assert pool.stats().live_blocks == len(buffers)
    assert pool.stats().reserved < 32 * MIB


@pytest.mark.parametrize("kind", KINDS)
def test_a_closed_pool_raises_on_use_but_its_buffers_live_on(space, kind):
    with pk.Pool(space, kind=kind) as pool:
        buffer = pk.full(4, 7, pool=pool)
    pool.close()
    uses = [
        pool.stats,
        pool.trim,
        pool.blocks,
        pool.__enter__,
        lambda: pool.limit,
        lambda: setattr(pool, "limit", MIB),
        lambda: take(pool, 0),
        lambda: pk.set_default_pool(pool),
    ]
    for use in uses:
        with pytest.raises(ValueError, match="closed"):
            use()
    assert buffer.to_numpy().tolist() == [7] * 4


@pytest.mark.backend("sim")
def test_a_dropped_pool_goes_with_its_last_buffer(machine):
    pk.synchronize()
    buffer = take(pk.Pool(), 32 * MIB)
    before = machine.count(SIM_DEVICE_BYTES)
    buffer.free()
    pk.synchronize()
    assert machine.count(SIM_DEVICE_BYTES) <= before - 32 * MIB


@pytest.mark.backend("sim")
def test_a_close_on_another_thread_lets_a_waiting_allocation_finish(machine):
    pool, stream, results = pk.Pool("pinned", limit="4 MiB"), pk.Stream(), []
    with take(pool, 4 * MIB, stream=stream):
        machine.stall(stream.handle)
    waiter = threading.Thread(target=lambda: results.append(pk.full(4 * MIB, 7, "u1", pool=pool)))
    waiter.start()
    assert eventually(lambda: machine.count(SIM_BLOCKED_THREADS) == 1)
    pool.close()
    machine.drain()
    waiter.join()
    assert results[0].to_numpy().mean() == 7


@pytest.mark.backend("cpu", "sim")
def test_a_warm_allocation_never_lets_another_thread_run(run_python):
    output = run_python("""
        import sys, threading, time
        import pykernels as pk

        turns, done = 0, False

        def count_turns():
            global turns
            while not done:
                turns += 1
                time.sleep(0)

        def allocate():
            for options in choices:
                pk.empty((64, 64), "f4", **options)
                pk.empty(2**21, "f4", **options)

        pool, stream = pk.Pool(), pk.Stream()
        choices = [{}, {"device": 0}, {"space": "pageable"}, {"pool": pool}]
        choices.append({"pool": pk.Pool(), "stream": stream})
        sys.setswitchinterval(1000)  # threads now change only where the GIL is given up
        threading.Thread(target=count_turns).start()
        allocate()
        allocate()
        before = turns
        for _ in range(2000):
            allocate()
        done = True
        print(turns - before)
    """)
    assert output.split() == ["0"]


def test_threads_share_a_pool():
    def work(value):
        with pk.Stream() as stream:
            for nbytes in (100, MIB, 3 * MIB, 5000) * 3:
                buffer = pk.full(nbytes, value, "u1", pool=pool, stream=stream)
                time.sleep(0)
                right.append((buffer.to_numpy(stream=stream) == value).all())

    pool, right = pk.Pool(limit="64 MiB"), []
    threads = [threading.Thread(target=work, args=[value]) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (right, pool.stats().used) == ([True] * 48, 0)


def test_repr_says_where_and_how_much():
    with pk.Pool(limit=4 * MIB) as pool:
        assert repr(pool) == "<pykernels.Pool device 0, used=0 reserved=0 limit=4194304>"
    assert repr(pool) == "<pykernels.Pool device 0, closed>"
    assert repr(pk.Pool("pinned", kind="direct")).startswith("<pykernels.Pool pinned, direct, ")


@pytest.mark.backend("sim")
def test_a_pool_of_one_device_decides_the_device():
    pool = pk.Pool(device=1)
    pool.allow_peer(0)
    assert take(pool, 0).device == pk.to_device([1], pool=pool).device == 1
    assert pk.default_pool(device=1).device == 1


@pytest.mark.backend("sim")
@pytest.mark.parametrize("nbytes", [0, 8])
def test_a_pool_of_several_devices_follows_the_named_device_or_the_stream(nbytes):
    pool, stream = pk.Pool(device=[1, 0]), pk.Stream(1)
    assert pool.device == (1, 0)
    for options, device in [({"device": 1}, 1), ({"stream": stream}, 1), ({}, 0)]:
        buffer = take(pool, nbytes, **options)
        assert buffer.device == device
        assert [block.device for block in pool.blocks()] == ([device] if nbytes else [])
    with pytest.raises(ValueError, match="stream"):
        take(pool, nbytes, device=0, stream=stream)


def test_the_default_pool_serves_plain_calls_and_cannot_be_closed(space):
    with pk.default_pool(space) as pool:
        before = pool.stats().allocations
        pk.empty(1, "u1", space=space)
    assert pool is pk.default_pool(space)
    assert (pool.space, pool.stats().allocations) == (space, before + 1)


def test_a_new_default_pool_serves_python_and_c(space):
    old, pool = pk.default_pool(space), pk.Pool(space)
    earlier = pk.full(2, 7, space=space)
    pk.set_default_pool(pool)
    try:
        assert pk.default_pool(space) is pool
        pk.empty(1, "u1", space=space)
        if space != "pageable":
            out = pk.ffi.new("uintptr_t*")
            allocate = pk.lib._AllocRaw if space == "device" else pk.lib._AllocHostRaw
            assert allocate(out, 1, 0, pk.MathDomain.INT) == pk.lib._FreeRaw(out[0], 0, 0, 0) == 0
    finally:
        pk.set_default_pool(old)
    pk.empty(1, "u1", space=space)
    assert pool.stats().allocations == (1 if space == "pageable" else 2)
    assert earlier.to_numpy().tolist() == [7, 7]


def test_a_pool_without_memory_cannot_come_to_serve_buffers():
    options = pk.ffi.new("pk_pool_options*", [pk.ffi.sizeof("pk_pool_options")])
    options.space, options.kind = pk.lib.PK_PAGEABLE, pk.lib.PK_POOL_DRY
    out = pk.ffi.new("pk_pool**")
    assert pk.lib.pk_pool_create(options, out) == 0
    assert pk.lib.pk_set_default_pool(out[0]) == pk.lib.PK_ERROR_INVALID_VALUE
    assert pk.lib.pk_pool_destroy(out[0]) == 0


@pytest.mark.backend("cpu", "sim")
def test_variables_set_the_default_pools_and_a_bad_one_is_named(run_python):
    source = """
        import pykernels as pk
        print(pk.default_pool().limit, pk.default_pool("pinned").stats().reserved)
        try:
            pk.empty(1, "u1", space="pageable")
        except pk.Error as error:
            print("PYKERNELS_PAGEABLE_LIMIT" in str(error))
    """
    output = run_python(
        source,
        PYKERNELS_DEVICE_LIMIT="1 GiB",
        PYKERNELS_PINNED_INITIAL="4M",
        PYKERNELS_PAGEABLE_LIMIT="plenty",
    )
    assert output.split() == [str(1024 * MIB), str(4 * MIB), "True"]


@pytest.mark.backend("cpu", "sim")
def test_a_trace_records_buffers(run_python, tmp_path):
    trace = tmp_path / "trace.csv"
    run_python("import pykernels as pk; pk.empty(100, 'f4')", PYKERNELS_TRACE=str(trace))
    rows = csv.DictReader(trace.read_text().splitlines())
    assert [(row["op"], row["bytes"], row["space"]) for row in rows] == [
        ("alloc", "400", "device"),
        ("free", "400", "device"),
    ]


def test_peaks_can_be_reset_and_totals_cannot():
    pool = pk.Pool()
    kept = pk.empty(1 << 20, "u1", pool=pool)
    pk.empty(64 << 20, "u1", pool=pool)
    most = pool.stats().reserved
    pool.trim()
    pool.reset_peaks()
    stats = pool.stats()
    assert (stats.peak_used, stats.peak_reserved) == (kept.nbytes, stats.reserved)
    assert (stats.total_used, stats.total_reserved) == (65 << 20, most)
    pk.empty(2 << 20, "u1", pool=pool)
    assert pool.stats().peak_used == 3 << 20


def test_out_of_memory_names_the_largest_holders_and_other_pools():
    pool, other = pk.Pool(limit="64 MiB"), pk.Pool()
    pk.empty(1 << 20, "u1", pool=other)
    held = [pk.empty(size << 20, "u1", pool=pool) for size in (16, 12, 6, 6, 2, 1)]
    held[0].tag = held[1].tag = "weights"
    with pytest.raises(pk.OutOfMemoryError, match=r"Other pools there have .* idle") as caught:
        pk.empty(32 << 20, "u1", pool=pool)
    holders = "2 blocks tagged 'weights' with 28.00 MiB; 2 blocks of 6.00 MiB; 1 block of 2.00 MiB."
    assert holders in str(caught.value)
