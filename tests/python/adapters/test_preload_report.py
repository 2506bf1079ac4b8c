"""What PYKERNELS_REPORT prints, and when."""

import os
import re
import signal
import subprocess
import sys

import pytest
from preloading import (
    DOWN,
    SHARED,
    UP,
    compiled,
    driver,
    environment,
    launch,
    once,
    run_calls,
    run_copies,
)

pytestmark = once

MIB = 1 << 20
WAITING = "waiting for kernels and queued copies"


def test_it_counts_copies_and_bytes_by_direction_and_reason():
    steps = [f"{UP},width={3 * MIB}"] * 2, [f"{DOWN},width={5 * MIB // 2}", f"{UP},width=1024"]
    report = run_copies(*steps[0], *steps[1]).report
    report = re.sub(f".*{WAITING}.*\n", "", report)  # a small copy that is held up seems to wait
    assert re.sub(r"pid \d+|[\d.]+ GB/s|\d+\.\d{3} s", "N", report).splitlines() == [
        "pykernels: copier (N):",
        "pykernels:   took 2 copies, 6.0 MiB, to the device at N",
        "pykernels:   took 1 copy, 2.5 MiB, from the device at N",
        "pykernels:   passed on 1 copy, 1.0 KiB: under 2 MiB",
        "pykernels:     N  wall time",
        "pykernels:     N  copies, taken (3 calls, 8.5 MiB)",
        "pykernels:     N  copies, passed on (1 call, 1.0 KiB)",
    ]


def test_observing_takes_nothing_and_says_what_could_be():
    outcome = run_copies(UP, DOWN, f"{UP},pinned", PYKERNELS_REPORT=None, PYKERNELS_OBSERVE=1)
    for copy in outcome.copies:
        copy.assert_passed_on()
        assert not copy.result["engine"]
    assert outcome.passed == {"only observed, and could have been taken": 2, "pinned already": 1}
    assert "took nothing, since it was only observed" in outcome.report


@pytest.mark.parametrize(
    ("step", "observe", "waits"),
    [
        (f"{DOWN},held", 0, 1),
        (f"{DOWN},held", 1, 1),
        (f"{UP},held,pinned", 0, 1),
        (DOWN, 0, 0),
        (DOWN, 1, 0),
        ("cuMemcpyHtoDAsync_v2,held", 1, 0),  # the driver did not wait
    ],
)
def test_a_copys_wait_for_earlier_kernels_is_counted_apart(step, observe, waits):
    outcome = run_copies(step, PYKERNELS_OBSERVE=observe)
    assert outcome.calls.get(WAITING, 0) == waits
    assert not (observe and outcome.copies[0].seen("blocked"))


def test_it_times_allocations_frees_and_waits():
    outcome = run_calls("""
        for function in "cuMemAlloc_v2", look_up("cuMemAlloc", 13000):
            assert call("cuMemFree_v2", allocate(function, 100)) == 0
        assert call("cuCtxSynchronize") == call(look_up("cuStreamSynchronize", 13000), 0) == 0
    """)
    frees = "frees on the device, with their waits"
    assert outcome.calls == {"allocation on the device": 2, frees: 2, WAITING: 2}


def test_it_counts_the_copies_of_batches_and_those_with_attributes():
    outcome = run_calls("""
        sizes = (c_size_t * 2)(MIB, 2 * MIB)
        box = (c_size_t * 14)(*[0] * 10, MIB, 2, 2)  # two operands, and then the extent
        assert call(look_up("cuMemcpyBatchAsync", 12080), 0, 0, sizes, 2, 0, 0, 0, 0, 1) == 0
        for per_thread in False, True:
            newest = look_up("cuMemcpyBatchAsync", 13020, per_thread)
            assert call(newest, 0, 0, sizes, 2, 0, 0, 0, 1) == 0
        assert call("cuMemcpy3DBatchAsync", 1, box, 0, 0, 1) == 0
        assert call("cuMemcpy3DBatchAsync_v2", 1, box, 0, 1) == 0
        assert call("cuMemcpyWithAttributesAsync", 0, 0, MIB, 0, 1) == 0
        assert call("cuMemcpy3DWithAttributesAsync", box, 0, 1) == 0
        assert call("cuMemcpyBatchAsync_v2", 0, 0, 8, 99, 0, 0, 0, 0) == 1  # its list is not read
    """)
    assert "passed on 11 copies, 22.0 MiB: in a batch, or with attributes" in outcome.report


@pytest.mark.parametrize("report", [0, 1])
def test_calls_that_are_only_timed_are_left_alone_without_a_report(report):
    source = f"""
        library = ctypes.create_string_buffer(32)
        libc.dladdr(cu.cuMemFree_v2, library)
        assert (b"_preload.so" in ctypes.c_char_p.from_buffer(library).value) == {report}
    """
    run_calls(source, PYKERNELS_REPORT=report)


def test_ucx_which_rewrites_what_it_finds_gets_the_drivers_own_functions():
    ucx = compiled("linked.c", "driver/libucm-1a2b.so.0", *SHARED, driver())
    outcome = run_calls(f"""
        ucx = ctypes.CDLL({str(ucx)!r})
        for find in ucx.find_linked, ucx.find_default:
            find.restype = c_void_p
            assert call(ctypes.CFUNCTYPE(ctypes.c_int)(find(b"cuMemcpy2D_v2")), 0) == 1
    """)
    assert outcome.calls == {}


@pytest.mark.parametrize(
    ("steps", "settings", "advice"),
    [
        ([UP], {}, ""),
        ([UP], {"PYKERNELS_THREADS": 1}, "more cores"),
        ([UP] * 8, {}, "pk.pin"),
        ([f"{UP},pinned"] * 8, {}, ""),
    ],
)
def test_it_names_what_would_help(steps, settings, advice):
    given = run_copies(*steps, **settings).advice
    assert given.startswith(advice) if advice else given == ""


def test_a_program_that_does_little_but_small_copies_is_told_to_make_larger_ones():
    outcome = run_calls("""
        device, host = allocate("cuMemAlloc_v2", MIB), mapping(MIB)
        for _ in range(2000):
            call("cuMemcpyHtoD_v2", device, host, MIB)
    """)
    assert outcome.advice.startswith("fewer and larger copies")


def test_of_the_processes_that_never_touched_cuda_only_the_command_reports():
    report = launch("bash", "-c", "/bin/true; /bin/true; :").stderr
    assert re.findall(r"pykernels: (\w+) \(pid", report) == ["bash"]


@pytest.mark.parametrize("setting", [None, "", "0"])
def test_unasked_it_is_silent_even_about_a_failure(setting):
    assert run_copies(UP, PYKERNELS_REPORT=setting).report == ""
    assert run_copies(UP, PYKERNELS_REPORT=setting, PYKERNELS_THREADS="many").report == ""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("pass", "this process did not load the CUDA driver"),
        ("CDLL('libcuda.so.1')", "none of its calls to the CUDA driver came through"),
        ("CDLL('libcuda.so.1').cuMemcpy", "it made no copy"),
        ("CDLL('libcuda.so.1').cuMemcpy2D_v2(None)", "every copy was passed on"),
    ],
)
def test_if_nothing_was_taken_it_says_why(source, cause):
    report = launch(sys.executable, "-c", f"from ctypes import CDLL; {source}").stderr
    assert f"took nothing, since {cause}" in report


def test_a_child_reports_only_its_own_copies():
    report = run_copies(UP, "fork", f"{UP},width=8").report
    child, parent = report.split("pykernels: copier")[1:]
    assert ("took 1" in child, "passed on 1" in child) == (False, True)
    assert ("took 1" in parent, "passed on" in parent) == (True, False)


def test_it_comes_even_if_the_program_closed_stderr():
    assert run_copies(UP, "close").taken == {"to": 1}


def test_a_reader_that_has_left_does_not_change_the_status():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as gone:
        assert subprocess.run(["true"], env=environment(), stderr=gone).returncode == 0


def test_nor_does_it_hide_that_the_programs_own_reader_has():
    program = compiled("asker.c", "asker", "-DMAIN")  # prints a line, which exit flushes
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as gone:
        result = subprocess.run([program, "missing.so"], env=environment(), stdout=gone)
    assert result.returncode == -signal.SIGPIPE
