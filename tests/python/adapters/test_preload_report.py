"""What PYKERNELS_REPORT prints, and when."""

import os
import re
import signal
import subprocess
import sys

import pytest
from preloading import DOWN, UP, compiled, environment, launch, once, run_copies

pytestmark = once

MIB = 1 << 20


def test_it_counts_copies_and_bytes_by_direction_and_reason():
    steps = [f"{UP},width={3 * MIB}"] * 2, [f"{DOWN},width={5 * MIB // 2}", f"{UP},width=1024"]
    report = run_copies(*steps[0], *steps[1]).report
    assert re.sub(r"pid \d+|[\d.]+ GB/s", "N", report).splitlines() == [
        "pykernels: copier (N):",
        "pykernels:   took 2 copies, 6.0 MiB, to the device at N",
        "pykernels:   took 1 copy, 2.5 MiB, from the device at N",
        "pykernels:   passed on 1 copy, 1.0 KiB: under 2 MiB",
    ]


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
