"""Allocation from C: our pools against the driver's allocators, or against malloc."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

import pykernels as pk
from pykernels.cli.bench import allocators, reference, workloads
from pykernels.cli.bench.driver import Driver
from pykernels.cli.bench.heap import Allocator, Api, Heap, check_blocks, make_steps
from pykernels.cli.bench.plan import KIB, MIB, Plan
from pykernels.cli.bench.race import Contender, Sample, figure_of, race
from pykernels.cli.bench.report import OURS, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.bench.workloads import Workload
from pykernels.cli.common import units

MakeStream = Callable[[], contextlib.AbstractContextManager[int]]

LARGEST_MIXED_BYTES = 16 * MIB
# Too long a cycle for a branch predictor to learn, and about 3 ms of the driver's time.
MIXED_PAIRS = 4096
# A pair can cost cuMemAlloc a few hundred microseconds.
FLAT_MIXED_PAIRS = 128
FLAT_ONE_SIZE_PAIRS = 16
MAX_PASSES = 10_000

THREADS = 8
# Time for all the threads to wake and reach the starting line.
HEAD_START_SECONDS = 0.003
# A longer batch hides a thread that is late all the same.
THREAD_BATCH_FACTOR = 4

# Just past a power of two, where an allocator that rounds up wastes the most.
PINNED_EXCESS_BYTES = 4 * KIB
# A round takes seconds, and a first allocation has no warm-up.
PINNED_ROUNDS = 2


def largest_mixed(plan: Plan) -> int:
    """At this share of a region, the windows of all threads fit in little more than one."""
    return min(LARGEST_MIXED_BYTES, plan.region_bytes // 32)


class _Team:
    """Threads that each repeat a workload of their own, and begin each batch together."""

    def __init__(self, stack: contextlib.ExitStack, session: Session) -> None:
        self._stack = stack
        self._driver = session.driver
        self._members: list[tuple[ThreadPoolExecutor, Heap, Workload]] = []

    def add(self, allocator: Allocator, workload: Workload) -> None:
        heap = self._stack.enter_context(Heap(allocator, len(workload.fill)))
        thread = self._stack.enter_context(ThreadPoolExecutor(1))
        if self._driver:
            thread.submit(self._driver.make_current).result()
        thread.submit(heap.run, workload.fill).result()
        self._members.append((thread, heap, workload))

    def contender(self) -> Contender:
        allocator = self._members[0][1].allocator

        def run(passes: int) -> Sample:
            start = time.monotonic() + (HEAD_START_SECONDS if len(self._members) > 1 else 0)
            running = [
                thread.submit(heap.run, workload.cycle, passes, not_before=start)
                for thread, heap, workload in self._members
            ]
            times = [future.result() for future in running]
            blocks = [heap.live_blocks() for _, heap, _ in self._members]
            check_blocks(allocator.name, np.concatenate(blocks))
            return Sample((max(t.end for t in times) - min(t.start for t in times)) / passes)

        return Contender(allocator.name, allocator.role, run)


def time_pairs(
    session: Session,
    case: str,
    rivals: Sequence[Allocator],
    loads: Sequence[Workload],
    make_stream: MakeStream | None = None,
    limits: Sequence[Contender] = (),
) -> Row:
    """The time for one free and one allocation, with a thread for each of `loads`."""
    session.progress(case)
    plan = session.plan
    if len(loads) > 1:
        plan = replace(plan, batch_seconds=plan.batch_seconds * THREAD_BATCH_FACTOR)
    with contextlib.ExitStack() as stack:
        teams = [_Team(stack, session) for _ in rivals]
        for team, rival in zip(teams, rivals, strict=True):
            for workload in loads:
                if make_stream:
                    stream = stack.enter_context(make_stream())
                    team.add(allocators.on_stream(session, rival, stream), workload)
                else:
                    team.add(rival, workload)
        figures = race([*(team.contender() for team in teams), *limits], plan, MAX_PASSES)
    pairs = sum(len(workload.cycle) for workload in loads)
    per_pair = [
        replace(f, value=f.value / pairs, samples=[s / pairs for s in f.samples]) for f in figures
    ]
    return Row(case, per_pair)


def _own_streams(session: Session) -> dict[str, MakeStream]:
    own: dict[str, MakeStream] = {"our stream": allocators.our_stream}
    if session.driver:
        own["unregistered stream"] = session.driver.stream
    return own


def every_stream(session: Session) -> dict[str, MakeStream]:
    legacy = contextlib.nullcontext(allocators.LEGACY_STREAM)
    return _own_streams(session) | {"legacy stream": lambda: legacy}


def _on_streams(session: Session) -> Iterator[Table]:
    own, every = _own_streams(session), every_stream(session)
    rivals = allocators.ours(), allocators.baseline(session, Api.DRIVER_ASYNC)
    largest = largest_mixed(session.plan)
    loads = [workloads.mixed(largest, MIXED_PAIRS, seed) for seed in range(THREADS)]
    title = f"pk_alloc + pk_free, mixed sizes up to {units.size(largest)}"
    with session.driver.default_pool() if session.driver else contextlib.nullcontext():
        rows = [time_pairs(session, case, rivals, loads[:1], make) for case, make in every.items()]
        yield Table("alloc", title, "seconds", rows)
        rows = [time_pairs(session, case, rivals, loads, make) for case, make in own.items()]
    title = f"The same from {THREADS} threads, a stream each: time over all their pairs"
    yield Table("alloc/threads", title, "seconds", rows)


def _wait_alone(session: Session, workload: Workload) -> list[Contender]:
    """A free waits for the device. This is the driver's call for that, once for each pair."""
    if not session.gpu:
        return []
    waiter = replace(reference.plain_memcpy(), finish=session.reference.finish)
    ends, pairs = np.empty(2, np.uint8), len(workload.cycle)

    def run(passes: int) -> Sample:
        # The loop for copies, with no bytes to copy.
        seconds = waiter.run(ends.ctypes.data, ends.ctypes.data + 1, 0, timed=passes * pairs)
        return Sample(seconds * pairs)

    return [Contender("cuCtxSynchronize alone", "limit", run)]


def _flat(session: Session) -> Table:
    largest = largest_mixed(session.plan)
    loads = {
        units.size(nbytes): workloads.one_size(nbytes, FLAT_ONE_SIZE_PAIRS)
        for nbytes in (4 * KIB, largest // 16, largest)
    }
    loads["mixed sizes"] = workloads.mixed(largest, FLAT_MIXED_PAIRS)
    rivals = allocators.FLAT, allocators.baseline(session, Api.DRIVER)
    rows = [
        time_pairs(session, case, rivals, [workload], limits=_wait_alone(session, workload))
        for case, workload in loads.items()
    ]
    return Table("alloc/flat", "_Alloc + _Free, idle device", "seconds", rows)


def _first_pinned(session: Session, driver: Driver) -> Table:
    nbytes = session.plan.region_bytes + PINNED_EXCESS_BYTES
    case = f"{units.size(session.plan.region_bytes)} + {units.size(PINNED_EXCESS_BYTES)}"
    session.progress(f"pinning {case}")

    def first(allocator: Allocator) -> float:
        with Heap(allocator, 1) as heap:
            seconds = heap.run(make_steps([0], nbytes)).seconds
            heap.check()
        return seconds

    rival = allocators.of_driver(driver, Api.DRIVER_HOST)
    ours, theirs = [], []
    for _ in range(PINNED_ROUNDS):
        with allocators.fresh_pool(pk.lib.PK_PINNED) as pool:
            ours.append(Sample(first(allocators.ours(pool))))
        theirs.append(Sample(first(rival)))
    figures = [figure_of(OURS, "ours", ours), figure_of(rival.name, rival.role, theirs)]
    return Table("alloc/pinned", "First pinned allocation", "seconds", [Row(case, figures)])


def from_c(session: Session) -> Iterator[Table]:
    yield from _on_streams(session)
    yield _flat(session)
    if session.plan.thorough and session.driver:
        yield _first_pinned(session, session.driver)
