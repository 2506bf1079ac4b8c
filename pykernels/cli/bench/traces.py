"""Recorded workloads, replayed from C: the memory and time they take, and the limit they fit."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import pykernels as pk
from pykernels.cli.bench import allocators
from pykernels.cli.bench.heap import Allocator, Api, Heap, NoRoomError, Steps, make_steps
from pykernels.cli.bench.race import Contender, Sample, race
from pykernels.cli.bench.report import OURS, Figure, Row, Table, with_mean
from pykernels.cli.bench.session import Session
from pykernels.cli.common import system, units
from pykernels.cli.common.errors import CommandError
from pykernels.cli.common.trace.reader import read_trace

LIMIT_PASSES = 20
# After these the limit doubles, as it must for a trace that is smaller than a page.
LIMIT_STEPS = (1.01, 1.02, 1.03, 1.05, 1.075, 1.1, 1.15, 1.2, 1.3, 1.4, 1.5, 1.75)
# More than a process has addresses for.
LARGEST_LIMIT = 1 << 48


@dataclass(frozen=True)
class Script:
    """A trace as steps. It ends with nothing live, so that it can be repeated."""

    name: str
    steps: Steps
    slots: int
    peak_live: int
    steps_to_peak: int
    notes: tuple[str, ...]

    @staticmethod
    def read(path: Path) -> "Script":
        trace = read_trace(path)
        slot, sizes = trace.slot, trace.nbytes.astype(np.int64)
        signs = np.where(trace.is_alloc, 1, -1)
        left = np.flatnonzero(np.bincount(slot, signs))
        steps = np.concatenate([make_steps(slot, sizes * (signs > 0)), make_steps(left, 0)])
        peak = int(np.argmax(np.cumsum(signs * sizes))) + 1
        return Script(trace.name, steps, trace.slots, trace.peak_live, peak, trace.notes)

    def first_pass(self, heap: Heap) -> None:
        """Checks the blocks when the most bytes are live."""
        heap.run(self.steps[: self.steps_to_peak])
        heap.check()
        heap.run(self.steps[self.steps_to_peak :])


def checkout_traces() -> list[Path]:
    """Those of the checkout that holds this file or is the working directory, if there is one."""
    for root in (Path(__file__).parents[3], Path()):
        if (root / "csrc/include/pykernels.h").exists():
            return sorted(root.glob("tests/data/traces/*.csv.gz"))
    return []


def _scripts(session: Session) -> Iterator[Script]:
    if not (paths := session.plan.traces or checkout_traces()):
        session.note("There is no trace to replay: give one with --trace FILE.")
        return
    session.release_memory()
    for script in map(Script.read, paths):
        session.progress(script.name)
        for note in script.notes:
            session.note(f"Trace {script.name}: {note}")
        if not script.peak_live:
            session.note(f"Trace {script.name} allocates nothing, so it is left out.")
        elif script.peak_live > _room(session):
            _note_too_large(session, script)
        else:
            yield script


def _room(session: Session) -> int:
    return system.select_device(session.device.index).free_bytes if session.gpu else LARGEST_LIMIT


def _note_too_large(session: Session, script: Script) -> None:
    session.note(
        f"Trace {script.name}, with {units.size(script.peak_live)} live, does not fit in the "
        "free memory, so it is left out."
    )


@contextlib.contextmanager
def _our_pool(session: Session, *, dry: bool, limit: int = 0) -> Iterator[Allocator]:
    if dry:
        with allocators.fresh_pool(
            pk.lib.PK_PAGEABLE, kind=pk.lib.PK_POOL_DRY, limit=limit
        ) as pool:
            yield allocators.ours(pool)
    else:
        with (
            allocators.our_stream() as stream,
            allocators.fresh_pool(pk.lib.PK_DEVICE, limit=limit) as pool,
        ):
            yield allocators.on_stream(session, allocators.ours(pool), stream)


def _warm_time(session: Session, script: Script, allocator: Allocator) -> Figure:
    with Heap(allocator, script.slots) as heap:
        script.first_pass(heap)
        contender = Contender(
            allocator.name, allocator.role, lambda _: Sample(heap.run(script.steps).seconds)
        )
        # A peak can creep up with the passes, so every contender gets the same number.
        return race([contender], replace(session.plan, row_seconds=0))[0]


def _replay(session: Session, script: Script) -> tuple[Row, Row]:
    """Its memory ratios and its times. One pool exists at a time, so each has the whole device."""
    with _our_pool(session, dry=not session.gpu) as ours:
        times = [_warm_time(session, script, ours)]
        peaks = [allocators.peak_reserved(ours.pool)]
    if driver := session.driver:
        with driver.stream() as stream, driver.fresh_pool() as pool:
            rival = allocators.of_driver(driver, Api.DRIVER_POOL, pool)
            times.append(_warm_time(session, script, allocators.on_stream(session, rival, stream)))
            peaks.append(driver.peak_reserved(pool))
    ratios = [
        Figure(time.name, time.role, peak / script.peak_live)
        for time, peak in zip(times, peaks, strict=True)
    ]
    return Row(script.name, ratios), Row(script.name, times)


def _where(session: Session) -> str:
    return "" if session.gpu else " (dry pool)"


def default_settings(session: Session) -> Iterator[Table]:
    ratios, times = [], []
    for script in _scripts(session):
        try:
            ratio, time = _replay(session, script)
        except NoRoomError:
            _note_too_large(session, script)
        else:
            ratios.append(ratio)
            times.append(time)
    if times:
        title = f"Traces: peak reserved over peak live bytes{_where(session)}"
        yield Table("traces/reserved", title, "ratio", with_mean(ratios))
        title = f"Traces: time for a warm pass{_where(session)}"
        yield Table("traces/time", title, "seconds", with_mean(times))


def _finishes(session: Session, script: Script, limit: int, *, dry: bool) -> bool:
    try:
        with _our_pool(session, dry=dry, limit=limit) as ours, Heap(ours, script.slots) as heap:
            script.first_pass(heap)
            heap.run(script.steps, LIMIT_PASSES - 1)
            if (peak := allocators.peak_reserved(ours.pool)) > limit:
                raise CommandError(f"A pool with a limit of {limit} bytes reserved {peak}.")
    except NoRoomError:
        return False
    return True


def _smallest_limit(session: Session, script: Script) -> float | None:
    """A dry pool places blocks as a real one does, far faster, so the device only confirms."""
    room, fits_dry = _room(session), False
    for ratio in itertools.chain(LIMIT_STEPS, (2.0**n for n in itertools.count(1))):
        if (limit := math.ceil(script.peak_live * ratio)) > room:
            break
        session.progress(f"{script.name} under {ratio:g}")
        fits_dry = fits_dry or _finishes(session, script, limit, dry=True)
        if fits_dry and (not session.gpu or _finishes(session, script, limit, dry=False)):
            return ratio
    return None


def limits(session: Session) -> Iterator[Table]:
    rows = []
    for script in _scripts(session):
        if ratio := _smallest_limit(session, script):
            rows.append(Row(script.name, [Figure(OURS, "ours", ratio)]))
        else:
            _note_too_large(session, script)
    if rows:
        title = f"Traces: smallest limit for {LIMIT_PASSES} passes, over peak live bytes"
        yield Table("traces/limit", title + _where(session), "ratio", rows)
