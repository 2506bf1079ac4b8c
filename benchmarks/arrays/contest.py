"""Turns a case into a row: every way of every library, warmed up, timed and checked."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.arrays.library import Library, NumPy, Ours, Way
from benchmarks.arrays.stock import Stock
from benchmarks.arrays.with_cupy import CuPy
from benchmarks.arrays.with_torch import Torch
from pykernels.cli.bench import peers
from pykernels.cli.bench.plan import Plan
from pykernels.cli.bench.race import (
    MAX_ROUNDS,
    SETTLE_SECONDS,
    Contender,
    Sample,
    Withdrawn,
    figure_of,
    no_collection,
)
from pykernels.cli.bench.report import Figure, Row
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import one_line

GPU_PEERS: dict[str, Callable[[Any, int], Library]] = {"torch": Torch, "cupy": CuPy}
# A rehearsal has this many times fewer rows than the case.
REHEARSAL_DIVISOR = 256
# In a knockout, a baseline this many times slower than the best one is timed no further, once it
# has run for longer than a preemption could explain.
KNOCKOUT_FACTOR = 3
KNOCKOUT_SECONDS = 0.01
KNOCKOUT_ROUNDS = 3


@dataclass(frozen=True)
class Entry:
    """Some of one library's ways in a case."""

    ways: Iterable[Way]
    arguments: Callable[[], tuple[Any, ...]]  # of one call; making and dropping them is not timed
    check: Callable[[str, list[Any]], None]  # is given a name, and the results of a batch


@dataclass(frozen=True)
class Case:
    nbytes: int | None  # of the result, if the row is to show a rate
    enter: Callable[[Library], Sequence[Entry]]
    batch: int = 1


def knockout(contenders: Sequence[Contender], plan: Plan) -> list[Figure]:
    """A race of warm contenders, some of them slow. Those keep the figure of their few rounds."""
    samples: dict[Contender, list[Sample]] = {contender: [] for contender in contenders}
    spent = dict.fromkeys(contenders, 0.0)
    running = list(contenders)
    deadline = math.inf
    for number in range(MAX_ROUNDS):
        if number >= min(plan.min_rounds, KNOCKOUT_ROUNDS) and time.monotonic() >= deadline:
            break
        first = number % len(running)
        for contender in running[first:] + running[:first]:
            try:
                samples[contender].append(sample := contender.run(1))
                spent[contender] += sample.seconds
            except Withdrawn:
                del samples[contender]
        deadline = min(deadline, time.monotonic() + plan.row_seconds)
        fastest = {c: min(s.seconds for s in samples[c]) for c in samples if c.role == "baseline"}
        bar = KNOCKOUT_FACTOR * min(fastest.values(), default=0)
        running = [c for c in samples if fastest.get(c, 0) <= bar or spent[c] < KNOCKOUT_SECONDS]
    return [figure_of(c.name, c.role, taken) for c, taken in samples.items()]


def _peers(session: Session, modules: Iterable[str]) -> list[Library]:
    if session.gpu:
        return peers.load(session, {module: GPU_PEERS[module] for module in modules})
    return peers.load(session, {"numpy": lambda *_: NumPy()}) if modules else []


class Contest:
    def __init__(
        self,
        session: Session,
        modules: Sequence[str] = tuple(GPU_PEERS),
        others: Sequence[Library] = (),
    ) -> None:
        self._session = session
        self._libraries = [Ours(), *_peers(session, modules), *others]
        self._last: Library | None = None
        self._quiet_at = 0.0
        self.stock = session.data(Stock)
        self.reference = session.reference
        self.finish: Callable[[], None] = (
            session.driver.synchronize if session.driver else lambda: None
        )

    def row(self, label: str, build: Callable[[int], Case], rows: int) -> Row:
        """`build` makes the case for an array of that many rows."""
        self._session.progress(label)
        self._rehearse(build(max(2, rows // REHEARSAL_DIVISOR)))
        case = build(rows)
        ways, contenders = {}, []
        for library, entry, way in self._ways(case):
            name = f"{way.column} ({way.method})"
            trial = functools.partial(self._trial, library, entry, way, case.batch)
            with contextlib.suppress(Withdrawn), self._excusing(library, name):
                if way.primed or case.batch > 1:
                    # A check also spoils the result, which ours must not find again.
                    trial(f"{name}, {label}" if isinstance(library, Ours) else None)
                ways[name] = way
                contenders.append(self._contender(library, name, way, trial, label))
        best: dict[str, Figure] = {}
        for figure in knockout(contenders, self._session.plan):
            way = ways[figure.name]
            if way.column not in best or figure.value < best[way.column].value:
                best[way.column] = replace(figure, name=way.column, method=way.method)
        return Row(label, list(best.values()), case.nbytes)

    def _contender(
        self, library: Library, name: str, way: Way, trial: Callable[[str], Sample], label: str
    ) -> Contender:
        def run(_: int) -> Sample:
            with self._excusing(library, name):
                return trial(f"{name}, {label}")

        return Contender(name, way.role, run)

    @contextlib.contextmanager
    def _excusing(self, library: Library, name: str) -> Iterator[None]:
        """A peer that fails or is wrong leaves the row, with a note. For us that is an error."""
        try:
            yield
        except Exception as error:  # a peer may raise anything
            if isinstance(library, Ours):
                raise
            self._session.note(f"{name} failed, and is left out: {one_line(error)}")
            raise Withdrawn from error

    def _ways(self, case: Case) -> list[tuple[Library, Entry, Way]]:
        found = []
        for library in self._libraries:
            with contextlib.suppress(Withdrawn), self._excusing(library, library.name):
                found += [(library, e, way) for e in case.enter(library) for way in e.ways]
        return found

    def _rehearse(self, case: Case) -> None:
        """Loads kernels and starts threads, for the ways that get no warm-up at full size."""
        for library, entry, way in self._ways(case):
            if not way.primed and case.batch == 1:
                name = f"{way.column} ({way.method})"
                with contextlib.suppress(Withdrawn), self._excusing(library, name):
                    self._trial(library, entry, way, 1, None)

    def _trial(
        self, library: Library, entry: Entry, way: Way, batch: int, what: str | None
    ) -> Sample:
        """Times a batch and, if it has a name, checks it. Freeing the results is not timed."""
        calls, call = [entry.arguments() for _ in range(batch)], way.call
        if library is not self._last and (wait := self._quiet_at - time.monotonic()) > 0:
            time.sleep(wait)
        self.finish()
        with no_collection():
            cpu_start, start = time.process_time(), time.perf_counter()
            results = [call(*arguments) for arguments in calls]
            self.finish()
            seconds = time.perf_counter() - start
        if seconds > SETTLE_SECONDS:  # shorter calls run back to back, and show no CPU time
            time.sleep(SETTLE_SECONDS)
        cpu_seconds = time.process_time() - cpu_start
        self._last, self._quiet_at = library, time.monotonic() + library.linger_seconds
        if what:
            entry.check(what, results)
        return Sample(seconds / batch, cpu_seconds / batch if seconds > SETTLE_SECONDS else None)
