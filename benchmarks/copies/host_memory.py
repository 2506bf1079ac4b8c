"""How much host memory the library takes for itself while it copies pageable memory."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.copies.stress import pageable_routes
from pykernels.cli.bench import copies
from pykernels.cli.bench.report import OURS, Figure, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units
from pykernels.cli.common.errors import CommandError
from pykernels.cli.common.system import read_field

POLL_SECONDS = 0.001


def _status_bytes(name: str) -> int:
    return int(read_field("/proc/self/status", rf"^{name}:\s*(\d+)") or 0) << 10


def peak_resident_bytes(work: Callable[[], object]) -> int:
    """The most that the process held during `work`.

    The kernel's high-water mark is exact, but tells nothing below an earlier peak, and some
    sandboxes lack it. So a thread watches as well.
    """
    done = threading.Event()

    def watch() -> int:
        peak = 0
        while not done.wait(POLL_SECONDS):
            peak = max(peak, _status_bytes("VmRSS"))
        return max(peak, _status_bytes("VmRSS"))

    earlier_mark = _status_bytes("VmHWM")
    with ThreadPoolExecutor(1) as executor:
        watched = executor.submit(watch)
        try:
            work()
        finally:
            done.set()
    mark = _status_bytes("VmHWM")
    return max(watched.result(), mark if mark > earlier_mark else 0)


def extra_memory(session: Session) -> Iterator[Table]:
    """For a fresh process, in which the library has not copied anything yet."""
    cases = []
    for nbytes in (session.plan.largest // 16, session.plan.largest):
        for route in pageable_routes(session):
            session.regions.prepare_to_verify(route.dst)
            ours = copies.contender(session, session.ours, "ours", route, nbytes)
            cases.append((f"{route.key}, {units.size(nbytes)}", ours))
    if not (before := _status_bytes("VmRSS")):
        raise CommandError("This system does not tell how much memory a process holds.")
    rows = []
    for case, ours in cases:
        session.progress(case)
        growth = peak_resident_bytes(partial(ours.run, 1)) - before
        rows.append(Row(case, [Figure(OURS, "ours", max(growth, 0))]))
    yield Table(
        "extra-memory", "Peak extra host memory, since before the first copy", "bytes", rows
    )
