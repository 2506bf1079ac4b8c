"""The `sweep` section. docs/dev/benchmark-sweep.md has its method."""

import contextlib
import math
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.arrays.contest import knockout
from benchmarks.arrays.with_torch import Torch
from benchmarks.sweep import buffers, c_calls, copies, files, plug_ins
from benchmarks.sweep.case import Case, Shape
from benchmarks.sweep.from_c import CStatement
from benchmarks.sweep.operands import Absent, Operands
from benchmarks.sweep.statements import Statement, Timed
from pykernels.cli.bench import peers, servers
from pykernels.cli.bench.plan import GIB
from pykernels.cli.bench.race import Contender, Sample
from pykernels.cli.bench.report import OURS, Figure, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units
from pykernels.cli.common.errors import CommandError, WrongBytesError, one_line

CASES = [*copies.CASES, *buffers.CASES, *files.CASES, *c_calls.CASES, *plug_ins.CASES]
RECIPES = {**buffers.RECIPES, **files.RECIPES, **c_calls.RECIPES, **plug_ins.RECIPES}
# Words, apart by commas. Only the rows whose label has one of them are measured.
CHOICE = "SWEEP_ROWS"
# These keep some 500 rows within a minute. A row of slow calls gets one round.
BATCH_SECONDS, ROW_SECONDS, SLOW_SECONDS = 0.0005, 0.008, 0.1
# From this many elements, torch's work on the host leaves threads spinning, which would slow ours.
TORCH_THREADS_FROM = 32768
TORCH_ON_HOST = re.compile(r"from_numpy\(y|y_(cpu|tpin)|wide_|st\.load|torch\.load")
# With a smaller region the shapes shrink, but not below the small one's rows.
FULL_REGION_BYTES, SMALLEST_EXTENT = 2 * GIB, 23


def measure(session: Session, cases: Sequence[Case] = CASES) -> Iterator[Table]:
    words = os.environ.get(CHOICE, "").split(",")
    chosen = [(c, s) for c in cases for s in c.shapes if any(w in _label(c, s) for w in words)]
    if not chosen:
        raise CommandError(f"No row's label has a word of {CHOICE}.")
    session.release_memory()
    with contextlib.ExitStack() as stack:
        server = None
        if any(case.route == "plug-in" for case, _ in chosen):
            start = "plug-ins", f"{plug_ins.__name__}:Worker", [session.device.index], os.environ
            server = stack.enter_context(servers.started(*start))
        peers.installed(session)  # makes the device theirs, and notes their versions
        sweep = Sweep(session, server)
        for shape in sorted({shape for _, shape in chosen}, key=math.prod):
            fitted = _fitted(shape, session.plan.region_bytes)
            with Operands(fitted, session.device.index, session.driver, RECIPES) as operands:
                for case in (case for case, its_shape in chosen if its_shape == shape):
                    sweep.add(case, _label(case, fitted), operands)
    if sweep.absent:
        session.note(f"The sweep leaves out the rows that need {', '.join(sorted(sweep.absent))}.")
    if rows := sorted(sweep.rows, key=lambda row: row.versus("baseline") or math.inf):
        yield Table("sweep", "Every call against the best without us, worst first", "seconds", rows)
    if sweep.failures:
        raise (WrongBytesError if sweep.wrong else CommandError)(" ".join(sweep.failures))


def _label(case: Case, shape: Shape) -> str:
    return f"{case.label} {shape[0]}x{shape[1]}"


def _fitted(shape: Shape, region_bytes: int) -> Shape:
    scale = math.sqrt(min(1, region_bytes / FULL_REGION_BYTES))
    m, n = (max(min(extent, SMALLEST_EXTENT), round(extent * scale)) for extent in shape)
    return m, n


class Sweep:
    """Collects rows. Each is logged as it ends, so that a run that is killed still tells."""

    def __init__(self, session: Session, server: servers.Server | None) -> None:
        self._session, self._server = session, server
        self._start = self._quiet_at = time.monotonic()
        self.rows: list[Row] = []
        self.failures: list[str] = []
        self.absent: set[str] = set()
        self.wrong = False

    def add(self, case: Case, label: str, operands: Operands) -> None:
        try:
            row = Row(label, self._race(case, label, operands))
        except Absent as absent:
            self.absent.add(str(absent))
        except Exception as error:  # whatever it is, the other rows still count
            self.wrong |= isinstance(error, WrongBytesError)
            self.failures.append(f"'{label}' failed: {type(error).__name__}: {one_line(error)}")
            self._log(self.failures[-1])
        else:
            self.rows.append(row)
            ratio = row.versus("baseline")
            times = " against ".join(units.duration(figure.value) for figure in row.figures)
            by = f"{ratio:.2f}x, by {row.figures[-1].method!r}" if ratio else "alone"
            self._log(f"{label}: {times}, {by}")

    def _log(self, text: str) -> None:
        print(f"{time.monotonic() - self._start:5.2f} s  {text}", file=sys.stderr, flush=True)

    def _race(self, case: Case, label: str, operands: Operands) -> list[Figure]:
        """Our figure, and that of the fastest peer whose result is right."""
        kind = CStatement if case.route == "c" else Statement
        statements: dict[str, Timed] = {}
        switches = case.route == "plug-in"
        threaded = self._session.gpu and operands.evaluate("m * n") >= TORCH_THREADS_FROM
        if switches and self._server:
            statements[OURS] = remote = plug_ins.Remote(self._server)
            remote.ask("load", case.ours, *operands.evaluate("m, n"))
        else:
            statements[OURS] = kind(case.ours, operands)
        ours, our_seconds = self._warm(OURS, statements[OURS], switches)
        contenders = [ours]
        for source in case.peers:
            with self._excusing(label, source):
                statements[source] = kind(source, operands)
                lingers = threaded and bool(TORCH_ON_HOST.search(source))
                contenders.append(self._warm(source, statements[source], switches, lingers)[0])

        plan = self._session.plan
        rounds = 1 if our_seconds > SLOW_SECONDS else plan.min_rounds
        plan = replace(plan, min_rounds=rounds, row_seconds=min(plan.row_seconds, ROW_SECONDS))
        figure, *rivals = knockout(contenders, plan)
        figure = replace(figure, method=case.ours)
        if case.want:
            statements[OURS].check(case.want)
        for rival in sorted(rivals, key=lambda rival: rival.value):
            with self._excusing(label, rival.name):
                if case.want:
                    statements[rival.name].check(case.want)
                return [figure, replace(rival, name="peer", method=rival.name)]
        return [figure]

    def _warm(
        self, name: str, statement: Timed, switches: bool, lingers: bool = False
    ) -> tuple[Contender, float]:
        """A contender whose batch is long enough to hide its last wait, and one run's seconds."""
        goal = min(self._session.plan.batch_seconds, BATCH_SECONDS)

        def timed(count: int) -> float:
            seconds = statement.seconds(count)
            if lingers:
                self._quiet_at = time.monotonic() + Torch.linger_seconds
            return seconds

        timed(count := 1)  # it may load a kernel, or grow a pool
        while (seconds := timed(count)) < goal:
            count = math.ceil(count * 1.2 * goal / seconds)

        def run(_: int) -> Sample:
            if name == OURS:
                time.sleep(max(0, self._quiet_at - time.monotonic()))
            if switches:  # the card takes a while to change from one process to another
                statement.seconds(1)
            return Sample(timed(count) / count)

        return Contender(name, "ours" if name == OURS else "baseline", run), seconds / count

    @contextlib.contextmanager
    def _excusing(self, label: str, source: str) -> Iterator[None]:
        try:
            yield
        except Absent:
            pass
        except Exception as error:  # a peer may raise anything
            note = f"In '{label}', {source!r} failed, and is left out: {one_line(error)}"
            self._session.note(note)
            self._log(note)
