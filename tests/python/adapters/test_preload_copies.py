"""Which copies the preload library takes, and that the driver gets the rest untouched."""

import shutil
import sys

import pytest
from preloading import (
    CREATED,
    DOWN,
    INJECTED,
    INVALID_VALUE,
    LEGACY,
    NOT_INITIALIZED,
    PER_THREAD,
    STEPS,
    SYMBOLS,
    UP,
    Outcome,
    launch,
    once,
    preload,
    run_copies,
)

pytestmark = once

MIB = 1 << 20
ASYNC_UP, ASYNC_DOWN = "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2"
UNKNOWN = "bad arguments, or memory of no known kind"
BUSY = "behind unfinished work, where the driver need not wait"
FAILED = "pykernels could not start, or failed"
ROUTES = [
    *("handle", "default", "linked", "plugin", "plugin_default"),
    *("lookup", "lookup_v2", "lookup_through_v2", "v2_through_lookup", "linked_lookup"),
]


@pytest.mark.parametrize("route", ROUTES)
def test_each_entry_point_is_taken_by_each_route(route):
    outcome = run_copies(*STEPS, route=route)
    for copy in outcome.copies:
        copy.assert_taken()
    assert sum(outcome.taken.values()) == len(STEPS)


@pytest.mark.parametrize("route", ROUTES)
def test_a_small_copy_reaches_the_very_function_that_was_asked_for(route):
    outcome = run_copies(*(f"{step},width=100,stream" for step in STEPS), route=route)
    for copy in outcome.copies:
        copy.assert_passed_on()
        assert not copy.result["engine"]


def test_a_copy_follows_the_stream_that_its_variant_means():
    steps = [*SYMBOLS, *(f"{symbol},stream" for symbol in SYMBOLS if "Async" in symbol)]
    for step, copy in zip(steps, run_copies(*steps).copies, strict=True):
        meant = CREATED if "stream" in step else PER_THREAD if "_pt" in step else LEGACY
        followed = {event["stream"] for event in copy.seen("follows")}
        assert followed & {CREATED, PER_THREAD, LEGACY} == {meant}, step


@pytest.mark.parametrize(
    ("step", "code", "reason"),
    [
        (f"{UP},width={2 * MIB - 1}", 0, "under 2 MiB"),
        (f"{UP},pinned", 0, "pinned already"),
        (f"{DOWN},pinned_head", INVALID_VALUE, "pinned already"),
        (f"{UP},pinned_tail", 0, UNKNOWN),
        (f"{UP},managed", 0, "managed memory"),
        ("cuMemcpy,managed_host", 0, "managed memory"),
        ("cuMemcpy,no_host", 0, "not between host and device"),
        ("cuMemcpy,no_device", 0, "not between host and device"),
        (f"{UP},no_device", INVALID_VALUE, "not between host and device"),
        (f"{ASYNC_UP},stream,capturing", 0, "in a graph capture"),
        (f"{ASYNC_UP}_ptsz,capturing", 0, "in a graph capture"),
        (f"{UP},other_context", 0, "not in the primary context of the memory's device"),
        (f"{UP},foreign", 0, "not in the primary context of the memory's device"),
        (f"{UP},integrated", 0, "on a device that reads host memory in place"),
        ("cuMemcpy2D_v2,array", INVALID_VALUE, "CUDA arrays, or narrow rows on the device"),
        ("cuMemcpy2D_v2,width=1000,height=3000", 0, "CUDA arrays, or narrow rows on the device"),
        (f"{UP},overrun", INVALID_VALUE, UNKNOWN),
        ("cuMemcpy2D_v2,dense,down,overrun", INVALID_VALUE, UNKNOWN),
        (f"{UP},swapped", INVALID_VALUE, UNKNOWN),
        (f"{UP},unmapped", INVALID_VALUE, UNKNOWN),
        (f"{UP},null", INVALID_VALUE, UNKNOWN),
        ("cuMemcpy2D_v2,short_pitch", INVALID_VALUE, UNKNOWN),
        ("cuMemcpy3D_v2,null", INVALID_VALUE, "under 2 MiB"),
    ],
)
def test_the_rest_goes_to_the_driver_and_loads_nothing(step, code, reason):
    outcome = run_copies(step)
    (copy,) = outcome.copies
    copy.assert_passed_on(code)
    assert (outcome.passed, copy.result["engine"]) == ({reason: 1}, 0)


@pytest.mark.parametrize(
    "step",
    [
        f"{UP},width={2 * MIB}",
        f"{ASYNC_UP},stream,another_capturing",
        f"{ASYNC_UP}_ptsz,another_capturing",
        "cuMemcpy2D_v2,unified",
        "cuMemcpy2D_v2,dense,width=1000,height=3000",
        "cuMemcpy3D_v2,dense,down",
    ],
)
def test_what_only_looks_like_a_reason_to_pass_is_taken(step):
    run_copies(step).copies[0].assert_taken()


@pytest.mark.parametrize("symbol", [UP, ASYNC_UP, ASYNC_DOWN, "cuMemcpy2DAsync_v2"])
def test_we_never_block_where_the_driver_need_not(symbol):
    (copy,) = run_copies(f"{symbol},held").copies
    copy.assert_passed_on()
    assert copy.seen("blocked") == []


def test_a_stream_that_stays_held_gets_the_whole_copy_in_slices():
    outcome = run_copies(f"{ASYNC_UP},stream,held,width={9 * MIB}")
    (copy,) = outcome.copies
    copy.assert_right()
    assert (copy.bytes("direct"), copy.seen("blocked")) == (9 * MIB, [])
    assert outcome.passed == {BUSY: 1}


def test_once_the_earlier_work_is_over_we_take_the_rest():
    (copy,) = run_copies(f"{ASYNC_UP},stream,held_for=2,width={9 * MIB}").copies
    copy.assert_right()
    assert (copy.bytes("direct"), copy.bytes("staged")) == (4 * MIB, 5 * MIB)
    assert not any(event["early"] for event in copy.seen("staged"))


def test_the_driver_gets_little_of_a_download_in_which_it_waits():
    (copy,) = run_copies(f"{ASYNC_DOWN},stream,held_for=1,width={9 * MIB}").copies
    copy.assert_right()
    assert (copy.bytes("direct"), copy.bytes("staged")) == (MIB // 16, 9 * MIB - MIB // 16)
    assert not any(event["early"] for event in copy.seen("staged"))


@pytest.mark.parametrize("symbol", [ASYNC_UP, ASYNC_DOWN])
def test_no_slice_begins_in_registered_memory(symbol):
    run_copies(f"{symbol},held,pinned_middle,width={9 * MIB}").copies[0].assert_passed_on()


def test_a_plain_download_waits_for_earlier_work():
    (copy,) = run_copies(f"{DOWN},held").copies
    copy.assert_taken()
    assert not any(event["early"] for event in copy.seen("staged"))


def test_the_drivers_failure_in_a_slice_is_the_calls():
    (copy,) = run_copies(f"{ASYNC_UP},held,direct_failure=2,width={9 * MIB}").copies
    assert (copy.result["code"], len(copy.seen("direct"))) == (INJECTED, 2)


@pytest.mark.parametrize("step", [UP, DOWN, "cuMemcpy2D_v2"])
def test_after_a_failure_of_ours_the_driver_makes_the_copy(step):
    outcome = run_copies(f"{step},staged_failure=2", step)
    failed, next_one = outcome.copies
    failed.assert_right()
    assert failed.bytes("direct") == failed.call["bytes"]
    next_one.assert_taken()
    assert outcome.passed == {FAILED: 1}


def test_a_copy_is_right_with_no_pinned_memory_to_be_had():
    for copy in run_copies(f"{UP},cannot_pin", f"{DOWN},cannot_pin").copies:
        copy.assert_right()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"PYKERNELS_BACKEND": "cpu"}, "PYKERNELS_BACKEND"),
        ({"PYKERNELS_BACKEND": "nonsense"}, "PYKERNELS_BACKEND"),
        ({"PYKERNELS_THREADS": "many"}, "PYKERNELS_THREADS"),
        ({"PYKERNELS_THREADS": 1}, "only one core or thread"),
    ],
)
def test_if_we_cannot_start_the_program_runs_and_the_report_says_why(settings, cause):
    outcome = run_copies(UP, DOWN, **settings)
    for copy in outcome.copies:
        copy.assert_passed_on()
    assert cause in outcome.report


def test_the_main_library_may_be_missing(tmp_path):
    outcome = run_copies(UP, LD_PRELOAD=shutil.copy(preload(), tmp_path))
    outcome.copies[0].assert_passed_on()
    assert "libpykernels.so: cannot open" in outcome.report


def test_threads_race_to_the_first_copy():
    outcome = run_copies("cuMemcpy,threads=8,times=4")
    results = [event for event in outcome.events if event["event"] == "return"]
    assert [(event["code"], event["right"]) for event in results] == [(0, 1)] * 32
    assert outcome.taken == {"to": 32}


def test_a_child_gets_the_drivers_own_error_and_the_parent_goes_on():
    before, child, after = run_copies(UP, "fork", UP, DOWN).copies
    before.assert_taken()
    child.assert_right(NOT_INITIALIZED)
    after.assert_taken()


def test_a_child_of_a_parent_with_no_cuda_is_served():
    for copy in run_copies("fork", UP, DOWN).copies:
        copy.assert_taken()


@pytest.mark.parametrize("import_first", [True, False])
def test_it_shares_one_library_with_the_package(import_first):
    source = f"""
import ctypes, numpy as np
if {import_first}: import pykernels
cuda, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
data = np.random.default_rng(0).integers(0, 256, 5 << 20, np.uint8)
size = ctypes.c_size_t(data.size)
assert cuda.cuMemAlloc_v2(ctypes.byref(block), size) == 0
assert cuda.cuMemcpyHtoD_v2(block, ctypes.c_void_p(data.ctypes.data), size) == 0
import pykernels as pk
back = np.zeros_like(data)
cast = lambda address: pk.ffi.cast("void*", address)
assert pk.lib.pk_memcpy(cast(back.ctypes.data), cast(block.value), data.size, cast(0)) == 0
assert (back == data).all()
files = {{line.split()[-1] for line in open("/proc/self/maps")}}
assert sum("libpykernels.so" in file for file in files) == 1
"""
    outcome = Outcome(launch(sys.executable, "-P", "-c", source))
    assert (outcome.taken, outcome.passed) == ({"to": 1}, {})
