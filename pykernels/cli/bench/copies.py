"""Contiguous copies from C: _AutoCopy against the machine's own copy."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pykernels.cli.bench.native import Copier
from pykernels.cli.bench.plan import MIB, Plan
from pykernels.cli.bench.race import Contender, Sample, race, with_cpu_time
from pykernels.cli.bench.regions import Space
from pykernels.cli.bench.report import Role, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units

# Up to this size, waking the workers (about 100 us) would show, so an untimed copy goes first.
LEAD_IN_LIMIT = 64 * MIB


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


def pageable(session: Session) -> Iterator[Table]:
    return sweep(session, (UPLOAD, DOWNLOAD), session.plan)


def pinned(session: Session) -> Iterator[Table]:
    return sweep(session, (PINNED_UPLOAD, PINNED_DOWNLOAD), session.plan)


def device(session: Session) -> Iterator[Table]:
    return sweep(session, (DEVICE,), session.plan)


def host(session: Session) -> Iterator[Table]:
    return sweep(session, (HOST,), session.plan)
