"""The copies of `pykernels bench` after a pause, on busy cores and on one core."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.copies.spinners import every_core_busy
from pykernels.cli.bench.copies import (
    DEVICE,
    DOWNLOAD,
    HOST,
    PINNED_DOWNLOAD,
    PINNED_UPLOAD,
    UPLOAD,
    Route,
    sweep,
)
from pykernels.cli.bench.plan import KIB, MIB, Plan
from pykernels.cli.bench.report import Table
from pykernels.cli.bench.session import Session

# Workers spin for well under a millisecond after a copy.
PAUSE_SECONDS = 0.005
ASLEEP_SIZES = (256 * KIB, MIB, 4 * MIB)
# Under stress, rates are level well before the largest of these.
STRESS_SIZES = (1, 4 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB)
# Copies without a pageable end use no workers, so fewer sizes tell as much.
DMA_STRESS_SIZES = (1, 64 * KIB, 4 * MIB, 64 * MIB)
# Batches must span time slices, or those that were not preempted would decide the median.
BUSY_BATCH_FACTOR = 4


def pageable_routes(session: Session) -> tuple[Route, ...]:
    return (UPLOAD, DOWNLOAD) if session.gpu else (HOST,)


def _under(key: str, condition: str, tables: Iterator[Table]) -> Iterator[Table]:
    for table in tables:
        yield replace(table, key=f"{table.key}/{key}", title=f"{table.title}, {condition}")


def _with_sizes(plan: Plan, sizes: Sequence[int]) -> Plan:
    return replace(plan, sizes=tuple(size for size in sizes if size <= plan.largest))


def _stress_sweep(session: Session, plan: Plan) -> Iterator[Table]:
    for route in (UPLOAD, DOWNLOAD, PINNED_UPLOAD, PINNED_DOWNLOAD, DEVICE, HOST):
        if session.gpu or route is HOST:
            wanted = STRESS_SIZES if "pageable" in (route.src, route.dst) else DMA_STRESS_SIZES
            yield from sweep(session, [replace(route, limit=None)], _with_sizes(plan, wanted))


def asleep(session: Session) -> Iterator[Table]:
    # The pauses would otherwise use up the time for rounds.
    plan = replace(_with_sizes(session.plan, ASLEEP_SIZES), min_rounds=3 * session.plan.min_rounds)
    tables = sweep(session, pageable_routes(session), plan, PAUSE_SECONDS)
    return _under("asleep", "workers asleep", tables)


def busy(session: Session) -> Iterator[Table]:
    plan = replace(session.plan, batch_seconds=session.plan.batch_seconds * BUSY_BATCH_FACTOR)
    with every_core_busy():
        tables = list(_stress_sweep(session, plan))
    return _under("busy", "every core busy", iter(tables))


def one_core(session: Session) -> Iterator[Table]:
    """For a process that has had a single core from its start."""
    # One core is slow to fill memory, and the largest sizes are not measured here.
    session.plan = session.plan.within(session.plan.region_bytes // 2)
    return _under("one-core", "on one core", _stress_sweep(session, session.plan))
