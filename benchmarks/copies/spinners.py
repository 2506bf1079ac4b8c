"""Other processes: ones that keep the cores busy, and ones confined to a core."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import IO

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
def python_process(
    arguments: list[str], cores: set[int], stderr: int | IO[str]
) -> Iterator["subprocess.Popen[str]"]:
    """A Python that imports what this one does, has `cores` from its start, and ends with us."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    ours = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)  # affects only this thread, and is inherited
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=environment,
            text=True,
            errors="replace",
        )
    finally:
        os.sched_setaffinity(0, ours)
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def every_core_busy() -> Iterator[list[int]]:
    """Runs a spinning process on each core that we may use, and gives their ids."""
    arguments = ["-I", "-S", "-c", _SPINNER, str(os.getpid()), str(SPIN_LIMIT_SECONDS)]
    with contextlib.ExitStack() as stack:
        spinners = [
            stack.enter_context(python_process(arguments, {core}, subprocess.DEVNULL))
            for core in os.sched_getaffinity(0)
        ]
        for spinner in spinners:
            assert spinner.stdout
            spinner.stdout.readline()
        yield [spinner.pid for spinner in spinners]
        if any(spinner.poll() is not None for spinner in spinners):
            raise CommandError("The cores did not stay busy until the measurement ended.")
