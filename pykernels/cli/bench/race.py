"""Times several contenders fairly against each other."""

import contextlib
import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pykernels.cli.bench.plan import Plan
from pykernels.cli.bench.report import Figure, Role

T = TypeVar("T")

MAX_ROUNDS = 31
# The warm-up sizes the batches, and a single round might be preempted.
WARM_UP_ROUNDS = 2
# Workers spin briefly after a copy, and the kernel books a thread's time only when it stops.
SETTLE_SECONDS = 0.001


class Withdrawn(Exception):
    """Raised by a contender that cannot go on. The race continues without it."""


@dataclass(frozen=True)
class Sample:
    """The cost of one operation, as the mean over a batch."""

    seconds: float
    cpu_seconds: float | None = None


@dataclass(frozen=True)
class Contender:
    name: str
    role: Role
    run: Callable[[int], Sample]  # times that many operations, then checks their results


def with_cpu_time(work: Callable[[], T]) -> tuple[T, float]:
    """The result of `work`, and the CPU seconds that all threads of the process spent on it."""
    start = time.process_time()
    result = work()
    time.sleep(SETTLE_SECONDS)
    return result, time.process_time() - start


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """With the peers imported, one full collection takes longer than most copies."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def timed(
    work: Callable[[], T], finish: Callable[[], object] = lambda: None, repeats: int = 1
) -> tuple[T, Sample]:
    """`finish` awaits queued work. The result is returned, so that freeing it is not timed."""

    def run() -> tuple[T, float]:
        start = time.perf_counter()
        for _ in range(repeats):
            result = work()
        finish()
        return result, time.perf_counter() - start

    finish()
    with no_collection():
        (result, seconds), cpu_seconds = with_cpu_time(run)
    return result, Sample(seconds / repeats, cpu_seconds / repeats)


def race(contenders: Sequence[Contender], plan: Plan, max_batch: int = 1) -> list[Figure]:
    """A warm-up, then rounds in which each runs once, so that drift affects them alike."""
    samples: dict[Contender, list[Sample]] = {contender: [] for contender in contenders}

    batches = dict.fromkeys(contenders, 1)

    def run_round(number: int) -> None:
        order = list(samples)
        first = number % len(order)
        for contender in order[first:] + order[:first]:
            try:
                samples[contender].append(contender.run(batches[contender]))
            except Withdrawn:
                del samples[contender]

    for number in range(WARM_UP_ROUNDS if max_batch > 1 else 1):
        run_round(number)
    # Batches are alike in time, not in count: a shorter one would escape preemption more often.
    for contender, taken in samples.items():
        seconds = max(min(sample.seconds for sample in taken), 1e-9)
        batches[contender] = max(1, min(max_batch, round(plan.batch_seconds / seconds)))
        taken.clear()
    deadline = time.monotonic() + plan.row_seconds
    for number in range(MAX_ROUNDS):
        if number >= plan.min_rounds and time.monotonic() >= deadline:
            break
        run_round(number)
    return [figure_of(c.name, c.role, taken) for c, taken in samples.items()]


def figure_of(name: str, role: Role, samples: list[Sample]) -> Figure:
    seconds = [sample.seconds for sample in samples]
    # A mean, because some kernels count CPU time in ticks that are longer than a batch.
    cpu = [sample.cpu_seconds for sample in samples if sample.cpu_seconds is not None]
    cpu_seconds = statistics.fmean(cpu) if cpu else None
    return Figure(name, role, statistics.median(seconds), cpu_seconds, seconds)
