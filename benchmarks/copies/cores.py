"""The `cores` section: the threads that staging chooses, against a count set by hand."""

import contextlib
import os
from collections.abc import Iterator

from benchmarks.copies.link import COPIER
from pykernels.cli.bench import servers
from pykernels.cli.bench.race import Contender, Sample, race
from pykernels.cli.bench.report import OURS, Role, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import WrongBytesError

PROCESSES, THREADS_EACH = 4, 2
PASSES = 3  # back to back, so that the processes overlap for nearly all of their time


def four_processes(session: Session) -> Iterator[Table]:
    session.release_memory()
    nbytes = session.plan.largest
    with contextlib.ExitStack() as stack:

        def contender(name: str, role: Role, threads: str) -> Contender:
            start = (
                COPIER,
                [session.device.index, nbytes],
                {**os.environ, "PYKERNELS_THREADS": threads},
            )
            team = [stack.enter_context(servers.started(str(i), *start)) for i in range(PROCESSES)]

            def run(_: int) -> Sample:
                answers = servers.together(team, "upload", nbytes, 1, True, PASSES)
                seconds, cpu_seconds, right = zip(*answers.values(), strict=True)
                if not all(right):
                    raise WrongBytesError(f"WRONG BYTES from {name}, in {PROCESSES} processes.")
                return Sample(max(seconds), sum(cpu_seconds))

            return Contender(name, role, run)

        teams = contender(OURS, "ours", ""), contender("set by hand", "baseline", str(THREADS_EACH))
        figures = race(teams, session.plan)
    row = Row(
        f"{PROCESSES} processes up, or {THREADS_EACH} threads each", figures, nbytes * PROCESSES
    )
    yield Table("cores", "Threads by default, and by PYKERNELS_THREADS", "seconds", [row])
