"""The `training` section: a transformer on our pool and on torch's own allocator."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.with_torch import trainers
from benchmarks.with_torch.trainers import Pass, Trainer
from pykernels.cli.bench.plan import MIB, Plan
from pykernels.cli.bench.race import Contender, Sample, race
from pykernels.cli.bench.report import OURS, Figure, Role, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import system
from pykernels.cli.common.errors import WrongBytesError

LARGEST_BATCH = 32
# Bounds for the three processes together: their contexts and weights, and each row of a batch.
FIXED_BYTES = 4096 * MIB
BYTES_A_ROW = 1536 * MIB
# For each batch size. Starting the processes takes longer than both.
SECONDS = 3.0


def batch_for(free_bytes: int) -> int:
    return max(1, min(LARGEST_BATCH, (free_bytes - FIXED_BYTES) // BYTES_A_ROW))


def transformer(session: Session) -> Iterator[Table]:
    session.release_memory()
    largest = batch_for(system.select_device(session.device.index).free_bytes)
    plan = replace(session.plan, row_seconds=SECONDS)
    times, peaks = [], []
    session.progress("importing torch")
    with trainers.started(session.device.index) as team:
        # With a batch of one the host sets the pace, so the cost of each allocation shows. It goes
        # first, since the peaks only rise.
        for batch in sorted({1, largest}):
            case = f"batch of {batch}"
            figures, last = _take_turns(team, batch, plan)
            times.append(Row(case, figures))
            reserved = [Figure(name, _role(name), p.peak_reserved) for name, p in last.items()]
            peaks.append(Row(case, reserved))
    session.note("Training gave the same losses under each allocator.")
    yield Table("training/time", "A training step of a transformer", "seconds", times)
    yield Table("training/reserved", "Peak reserved memory in training", "bytes", peaks)


def _role(allocator: str) -> Role:
    return "ours" if allocator == OURS else "baseline"


def _take_turns(
    team: list[Trainer], batch: int, plan: Plan
) -> tuple[list[Figure], dict[str, Pass]]:
    passes = {name: [first] for name, first in trainers.train_together(team, batch).items()}

    def contender(trainer: Trainer) -> Contender:
        def run(_: int) -> Sample:
            trainer.begin(batch)
            passes[trainer.allocator].append(done := trainer.finish())
            return Sample(done.step_seconds)

        return Contender(trainer.allocator, _role(trainer.allocator), run)

    figures = race([contender(trainer) for trainer in team], plan)
    losses = {name: [one.losses for one in all_] for name, all_ in passes.items()}
    for name in losses:
        if losses[name] != losses[trainers.DEFAULT]:
            raise WrongBytesError(f"Training gave other losses under '{name}' than under torch.")
    return figures, {name: all_[-1] for name, all_ in passes.items()}
