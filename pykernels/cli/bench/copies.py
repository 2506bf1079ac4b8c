"""Contiguous copies from C: _AutoCopy against the machine's own copy."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pykernels.cli.bench.native import Copier
from pykernels.cli.bench.plan import KIB, MIB, Plan
from pykernels.cli.bench.processes import every_core_busy
from pykernels.cli.bench.race import Contender, Sample, race, with_cpu_time
from pykernels.cli.bench.regions import Space
from pykernels.cli.bench.report import Role, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units

# Workers spin for well under a millisecond after a copy.
PAUSE_SECONDS = 0.005
ASLEEP_SIZES = (256 * KIB, MIB, 4 * MIB)
# Up to this size, waking the workers (about 100 us) would show, so an untimed copy goes first.
LEAD_IN_LIMIT = 64 * MIB
# Under stress, rates are level well before the largest of these.
STRESS_SIZES = (1, 4 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB)
# Copies without a pageable end use no workers, so fewer sizes tell as much.
DMA_STRESS_SIZES = (1, 64 * KIB, 4 * MIB, 64 * MIB)
# Batches must span time slices, or those that were not preempted would decide the median.
BUSY_BATCH_FACTOR = 4


@dataclass(frozen=True)
class Route:
    key: str
    title: str
    src: Space
    dst: Space
    limit: "Route | None" = None


PINNED_UPLOAD = Route("pinned-upload", "Upload, pinned", "pinned", "device")
PINNED_DOWNLOAD = Route("pinned-download", "Download, pinned", "device", "pinned")
UPLOAD = Route("upload", "Upload, pageable", "pageable", "device", PINNED_UPLOAD)
DOWNLOAD = Route("download", "Download, pageable", "device", "pageable", PINNED_DOWNLOAD)
DEVICE = Route("device-to-device", "Device to device", "device", "device")
HOST = Route("host-to-host", "Host to host, pageable", "pageable", "pageable")


def pageable_routes(session: Session) -> tuple[Route, ...]:
    return (UPLOAD, DOWNLOAD) if session.gpu else (HOST,)


def contender(
    session: Session, copier: Copier, role: Role, route: Route, nbytes: int, pause: float = 0
) -> Contender:
    """Copies batches of distinct slices, and checks all of them once the clock has stopped."""
    regions = session.regions
    source, destination = regions.source(route.src), regions.destination(route.dst)
    untimed = int(not pause and nbytes <= min(LEAD_IN_LIMIT, session.plan.region_bytes // 4))

    def run(count: int) -> Sample:
        span = (untimed + count) * nbytes
        to, start = regions.offsets(route.dst, source, span)
        dst, src = destination.address + to, source.address + start
        if pause:
            time.sleep(pause)
        seconds, cpu_seconds = with_cpu_time(
            lambda: copier.run(dst, src, nbytes, untimed=untimed, timed=count)
        )
        what = f"{copier.name}, {route.key} in copies of {units.size(nbytes)}"
        regions.verify(what, route.dst, dst, start, span)
        return Sample(seconds, cpu_seconds / (untimed + count))

    return Contender(copier.name, role, run)


def measure(session: Session, route: Route, nbytes: int, plan: Plan, pause: float = 0) -> Row:
    contenders = [
        contender(session, session.ours, "ours", route, nbytes, pause),
        contender(session, session.reference, "baseline", route, nbytes, pause),
    ]
    if route.limit:
        pinned = replace(session.reference, name="pinned")
        contenders.append(contender(session, pinned, "limit", route.limit, nbytes, pause))
    # Checking a longer batch would take far more time than copying it on the device.
    max_batch = 1 if pause else plan.region_bytes // 8 // nbytes
    return Row(units.size(nbytes), race(contenders, plan, max_batch), nbytes)


def sweep(
    session: Session, routes: Sequence[Route], plan: Plan, pause: float = 0
) -> Iterator[Table]:
    for route in routes:
        rows = []
        for nbytes in plan.sizes:
            session.progress(f"{route.key}, {units.size(nbytes)}")
            rows.append(measure(session, route, nbytes, plan, pause))
        yield Table(route.key, route.title, "seconds", rows)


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


def pageable(session: Session) -> Iterator[Table]:
    return sweep(session, (UPLOAD, DOWNLOAD), session.plan)


def pinned(session: Session) -> Iterator[Table]:
    return sweep(session, (PINNED_UPLOAD, PINNED_DOWNLOAD), session.plan)


def device(session: Session) -> Iterator[Table]:
    return sweep(session, (DEVICE,), session.plan)


def host(session: Session) -> Iterator[Table]:
    return sweep(session, (HOST,), session.plan)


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
