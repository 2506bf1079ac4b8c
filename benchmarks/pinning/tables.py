"""The `pinning` section."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.installations import PLAIN
from benchmarks.isolated import in_fresh_process
from pykernels.cli.bench import servers
from pykernels.cli.bench.plan import KIB
from pykernels.cli.bench.race import Sample, figure_of
from pykernels.cli.bench.report import OURS, Role, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import preload, units
from pykernels.cli.common.errors import WrongBytesError

WORKER = "benchmarks.pinning.programs:Worker"
RUN = sys.executable, "-P", "-m", "pykernels", "run"
ROLES: dict[str, Role] = {PLAIN: "baseline", OURS: "ours"}
STARTS = 15


@dataclass(frozen=True)
class Case:
    label: str
    request: tuple[object, ...]  # a method of the worker, and its arguments
    rounds: int = 3


def _cases(unit: int) -> list[Case]:
    """In a full run the unit is 1 GiB."""
    size = units.size
    return [
        Case(f"torch.empty of {size(8 * unit)}, pinned", ("empty", 8 * unit)),
        Case(f"pin_memory() of 128 x {size(unit // 64)}", ("pin_memory", 128, unit // 64)),
        Case(f"CuPy's first asarray of {size(unit)}", ("asarray", unit)),
        Case(
            f"cudaHostAlloc and free, 20 x {size(unit // 16)}",
            ("allocate_and_free", 20, unit // 16),
        ),
        Case(f"cudaHostRegister of {size(4 * unit)}, untouched", ("register", 4 * unit)),
        # These should be level, and a difference of 3% takes more rounds to see.
        Case("cudaHostAlloc and free, 500 x 64 KiB", ("allocate_and_free", 500, 64 * KIB), 15),
        Case("100 training steps", ("train", 100), 15),
    ]


def unchanged_programs(session: Session) -> Table:
    session.release_memory()
    rows = []
    with contextlib.ExitStack() as stack:
        start = WORKER, [session.device.index], preload.without_us(os.environ)
        team = [
            stack.enter_context(servers.started(PLAIN, *start)),
            stack.enter_context(servers.started(OURS, *start, launcher=[*RUN, "--report", "--"])),
        ]
        servers.together(team, "train", 1)  # neither is timed while the other still imports
        for case in _cases(session.plan.largest):
            session.progress(case.label)
            answers = servers.take_turns(team, case.rounds, *case.request)
            if len({checksum for each in answers.values() for _, checksum in each}) > 1:
                raise WrongBytesError(f"WRONG RESULTS from {case.label}.")
            figures = [
                figure_of(name, ROLES[name], [Sample(seconds) for seconds, _ in each])
                for name, each in answers.items()
            ]
            rows.append(Row(case.label, figures))
    return Table("pinning", "Pinning, plain and under `pykernels run --report`", "seconds", rows)


def start_of_run() -> Table:
    commands: dict[tuple[str, Role], list[str]] = {
        (OURS, "ours"): [*RUN, "--", "true"],
        ("Python's own start", "limit"): [sys.executable, "-P", "-c", "pass"],
    }
    samples = {who: list[Sample]() for who in commands}
    for _ in range(STARTS):
        for who, command in commands.items():
            start = time.perf_counter()
            subprocess.run(command, check=True)
            samples[who].append(Sample(time.perf_counter() - start))
    row = Row("pykernels run -- true", [figure_of(*who, each) for who, each in samples.items()])
    return Table("pinning/start", "The start of `pykernels run`", "seconds", [row])


def measure(session: Session) -> Iterator[Table]:
    yield start_of_run()
    yield from in_fresh_process("benchmarks.pinning.in_place:on_one_core", one_core=True)(session)
    yield unchanged_programs(session)
