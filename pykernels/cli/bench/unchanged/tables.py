"""The `run` section: one process under the preload library and one without take turns."""

import contextlib
import importlib.util
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass

from pykernels.cli.bench import servers
from pykernels.cli.bench.plan import MIB
from pykernels.cli.bench.race import Sample, figure_of
from pykernels.cli.bench.report import OURS, Figure, Row, Table
from pykernels.cli.bench.servers import Server
from pykernels.cli.bench.session import Session
from pykernels.cli.bench.unchanged import programs
from pykernels.cli.common import preload, units
from pykernels.cli.common.errors import WrongBytesError

WITHOUT = "without"
IMAGE_BATCH_BYTES = 64 * 3 * 224 * 224 * 4
QUICK_ROUNDS = 2  # times as many, for cases that take little time


@dataclass(frozen=True)
class Case:
    label: str
    program: str
    size: int
    package: str = "numpy"
    parts: tuple[str, ...] = ("up", "down")
    moved: int | None = None  # if not the size


def _cases(large: int) -> list[Case]:
    tiny, batch = programs.TINY_BYTES, min(IMAGE_BATCH_BYTES, large)
    return [
        Case("cuMemcpy", "driver", large),
        Case("cuMemcpy2D, every other 16 KiB", "rows", 2 * large, parts=("up",), moved=large),
        Case("cuMemcpy", "driver", tiny),
        Case("torch", "torch", large, "torch"),
        Case("torch", "torch", batch, "torch", parts=("up",)),
        Case("torch", "torch", tiny, "torch"),
        Case(f"torch, {programs.TENSORS} tensors", "state", 15 * large // 8, "torch"),
        Case("CuPy", "cupy", large, "cupy"),
        Case("Numba", "numba", large, "numba"),
        Case("JAX", "jax", large, "jax"),
    ]


def with_and_without(session: Session) -> Iterator[Table]:
    session.release_memory()
    # Two processes each hold several times this much.
    large = min(session.plan.largest, session.plan.region_bytes // 2)
    rows = []
    # Each library has new processes, or it would find memory that another had touched and freed.
    for package, cases in itertools.groupby(_cases(large), lambda case: case.package):
        if importlib.util.find_spec(package) is None:
            session.note(f"{package} is not installed, so it is left out.")
            continue
        with _pair(session, 2 * large) as pair:
            rows += [row for case in cases for row in _rows(session, pair, case)]
    with _pair(session, large, one_core=True) as pair:
        rows += _rows(session, pair, Case("cuMemcpy, one core", "driver", large))
    yield Table("run/copies", "Unchanged programs under `pykernels run`", "seconds", rows)


@contextlib.contextmanager
def _pair(session: Session, largest: int, one_core: bool = False) -> Iterator[list[Server]]:
    common = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    worker = f"{programs.__name__}:Program", [session.device.index, largest]
    with (
        servers.started(OURS, *worker, preload.with_us(common), one_core=one_core) as ours,
        servers.started(WITHOUT, *worker, preload.without_us(common), one_core=one_core) as theirs,
    ):
        yield [ours, theirs]


def _rows(session: Session, pair: list[Server], case: Case) -> list[Row]:
    session.progress(case.label)
    first = servers.together(pair, "trip", case.program, case.size)
    if reason := first[WITHOUT].get("missing"):
        session.note(f"{case.label} is left out: {reason}")
        return []
    rounds = session.plan.min_rounds * (QUICK_ROUNDS if case.size < 64 * MIB else 1)
    answers = servers.take_turns(pair, rounds, "trip", case.program, case.size)
    if not all(one.get("right") for name in answers for one in (first[name], *answers[name])):
        raise WrongBytesError(f"'{case.label}' gave wrong results.")
    moved = case.moved or case.size

    def figure(name: str, part: str) -> Figure:
        samples = [Sample(*answer[part]) for answer in answers[name]]
        return figure_of(name, "ours" if name == OURS else "baseline", samples)

    return [
        Row(f"{case.label}, {units.size(moved)} {part}", [figure(n, part) for n in answers], moved)
        for part in case.parts
    ]
