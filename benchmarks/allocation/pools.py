"""Allocation from C among many live blocks, and in a workspace."""

import contextlib
from collections.abc import Iterator

import pykernels as pk
from pykernels.cli.bench import alloc, allocators, workloads
from pykernels.cli.bench.heap import Allocator, Api, Heap
from pykernels.cli.bench.plan import KIB
from pykernels.cli.bench.race import Contender, Sample, race
from pykernels.cli.bench.report import OURS, Figure, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.bench.workloads import Mixer, Workload
from pykernels.cli.common import units

POOL = Allocator("pool", Api.NATIVE, rival=True)
FEW_LIVE, MANY_LIVE = 1000, 1_000_000
# A million blocks up to this size take about 650 MiB.
LARGEST_STANDING_BYTES = KIB
STANDING_PAIRS = 20_000


def _among(session: Session, live: int) -> dict[str, Figure]:
    """Our time for a pair in a pool with that many live blocks, by which of them are replaced."""
    session.progress(f"{live:,} live blocks")
    mixer = Mixer(LARGEST_STANDING_BYTES)
    with (
        allocators.our_stream() as stream,
        allocators.fresh_pool(pk.lib.PK_DEVICE) as pool,
        Heap(allocators.on_stream(session, allocators.ours(pool), stream), live) as heap,
    ):

        def measure(slots: int) -> Figure:
            # New victims every round, or the caches would hold those of the last one.
            def run(_: int) -> Sample:
                steps = mixer.replace(slots, STANDING_PAIRS)
                return Sample(heap.run(steps).seconds / STANDING_PAIRS)

            return race([Contender(OURS, "ours", run)], session.plan)[0]

        heap.run(mixer.fill(live))
        figures = {"churn": measure(workloads.WINDOW), "replace any": measure(live)}
        heap.check()
    return figures


def live_blocks(session: Session) -> Iterator[Table]:
    most = min(MANY_LIVE, session.plan.region_bytes // (2 * LARGEST_STANDING_BYTES))
    few, many = _among(session, FEW_LIVE), _among(session, most)
    rows = [
        Row(f"{case}, {live:,} live", [figures[case]])
        for case in few
        for live, figures in ((FEW_LIVE, few), (most, many))
    ]
    yield Table("alloc/live-blocks", "pk_alloc + pk_free among live blocks", "seconds", rows)


@contextlib.contextmanager
def _workspace() -> Iterator[Allocator]:
    """pk_alloc from an attached workspace, which the end of each pass rewinds."""
    with contextlib.closing(pk.Workspace()) as fresh:
        yield Allocator(OURS, Api.WORKSPACE, int(pk.ffi.cast("uintptr_t", fresh._handle)))


def in_a_workspace(session: Session) -> Iterator[Table]:
    largest = alloc.largest_mixed(session.plan)
    blocks = Mixer(largest).fill(workloads.WINDOW)
    rows = []
    for case, make in alloc.every_stream(session).items():
        with _workspace() as ours:
            rivals = ours, POOL
            rows.append(alloc.time_pairs(session, case, rivals, [Workload(blocks, blocks)], make))
    title = f"A block and its release, in cycles of {len(blocks)} up to {units.size(largest)}"
    yield Table("workspace", title, "seconds", rows)
