"""Processes that keep the cores busy."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

from pykernels.cli.common.errors import CommandError

# Far longer than the section takes, but an end even if the parent hangs.
SPIN_LIMIT_SECONDS = 180

_SPINNER = """
import os, sys, time
parent, deadline = int(sys.argv[1]), time.monotonic() + float(sys.argv[2])
print(flush=True)
while os.getppid() == parent and time.monotonic() < deadline:
    for _ in range(1_000_000):
        pass
"""


@contextlib.contextmanager
def every_core_busy() -> Iterator[list[int]]:
    """Runs a spinning process on each core that we may use, and gives their ids."""
    command = [
        sys.executable,
        "-I",
        "-S",
        "-c",
        _SPINNER,
        str(os.getpid()),
        str(SPIN_LIMIT_SECONDS),
    ]
    with contextlib.ExitStack() as stack:
        spinners = []
        for core in os.sched_getaffinity(0):
            spinner = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(spinner.kill)
            os.sched_setaffinity(spinner.pid, {core})
            spinners.append(spinner)
        for spinner in spinners:
            assert spinner.stdout
            spinner.stdout.readline()
        yield [spinner.pid for spinner in spinners]
        if any(spinner.poll() is not None for spinner in spinners):
            raise CommandError("The cores did not stay busy until the measurement ended.")
