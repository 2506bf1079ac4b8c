"""The `cores` section: the threads that staging chooses, against a count set by hand."""

import contextlib
import os
from collections.abc import Iterator

from pykernels.cli.bench import servers
from pykernels.cli.bench.race import Sample, figure_of
from pykernels.cli.bench.report import OURS, Row, Table
from pykernels.cli.bench.servers import Server
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units
from pykernels.cli.common.errors import WrongBytesError

BY_HAND = "set by hand"
COPIES = 3  # back to back, so that processes overlap for nearly all of their time


def default_and_by_hand(session: Session) -> Iterator[Table]:
    session.release_memory()
    nbytes = session.plan.largest
    rows = [
        _row(session, f"{units.size(nbytes)} down, or 6 threads", "down", nbytes, 1, 6),
        _row(session, "4 processes up, or 2 threads each", "up", nbytes, 4, 2),
    ]
    yield Table("cores", "Threads by default, and by PYKERNELS_THREADS", "seconds", rows)


def _row(session: Session, case: str, step: str, nbytes: int, processes: int, threads: int) -> Row:
    session.progress(case)
    samples: dict[str, list[Sample]] = {OURS: [], BY_HAND: []}
    with contextlib.ExitStack() as stack:

        def team(setting: object) -> list[Server]:
            arguments = "pykernels.cli.bench.copiers", [session.device.index, nbytes]
            environment = {**os.environ, "PYKERNELS_THREADS": str(setting)}
            starts = (servers.started(str(i), *arguments, environment) for i in range(processes))
            return list(map(stack.enter_context, starts))

        teams = {OURS: team(""), BY_HAND: team(threads)}
        for warming in teams.values():
            _round(warming, case, step)
        for number in range(session.plan.min_rounds):
            for name in sorted(teams, reverse=number % 2 == 1):
                samples[name].append(_round(teams[name], case, step))
    figures = [figure_of(n, "ours" if n == OURS else "baseline", samples[n]) for n in samples]
    return Row(case, figures, nbytes * processes)


def _round(team: list[Server], case: str, step: str) -> Sample:
    if step == "up":
        servers.together(team, "spoil")
    starts, ends, cpu = zip(*servers.together(team, step, COPIES).values(), strict=True)
    if not all(servers.together(team, "check").values()):
        raise WrongBytesError(f"'{case}' gave wrong bytes.")
    return Sample((max(ends) - min(starts)) / COPIES, sum(cpu) / COPIES)
