"""How much to measure, and with how much memory."""

from dataclasses import dataclass, replace
from pathlib import Path

from pykernels.cli.common.errors import CommandError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# At its peak a run holds about five regions' worth, on the host and on the device alike.
REGIONS_OF_MEMORY = 6
SMALLEST_REGION = 16 * MIB


@dataclass(frozen=True)
class Plan:
    region_bytes: int  # sources rotate through this much memory, and so do destinations
    sizes: tuple[int, ...]
    min_rounds: int
    row_seconds: float  # a row that is quick to measure gets more rounds, up to this time
    batch_seconds: float  # quick copies are timed in batches of about this length
    thorough: bool = True  # also the cases that take seconds however small the rest is
    traces: tuple[Path, ...] = ()  # to replay; none means those of a checkout

    @property
    def largest(self) -> int:
        return self.sizes[-1]

    def within(self, region_bytes: int) -> "Plan":
        """The plan for a region no larger than this, without the sizes that no longer fit."""
        region = min(self.region_bytes, region_bytes)
        sizes = {min(size, region // 2) for size in self.sizes}
        return replace(self, region_bytes=region, sizes=tuple(sorted(sizes)))

    def fitted(self, free_bytes: int) -> "Plan":
        share = free_bytes // REGIONS_OF_MEMORY
        if share < SMALLEST_REGION:
            raise CommandError(
                f"Measuring needs {SMALLEST_REGION * REGIONS_OF_MEMORY // MIB} MiB of free memory "
                f"on the host and on the device, but one has only {free_bytes // MIB} MiB."
            )
        return self.within(1 << (share.bit_length() - 1))


FULL = Plan(
    region_bytes=2 * GIB,
    sizes=(1, 4 * KIB, 64 * KIB, 256 * KIB, 512 * KIB, *(MIB << n for n in (0, 1, 2, 4, 6, 8, 10))),
    min_rounds=5,
    row_seconds=0.13,
    batch_seconds=0.003,
)
QUICK = Plan(
    region_bytes=512 * MIB,
    sizes=(1, 4 * KIB, 256 * KIB, MIB, 16 * MIB, 256 * MIB),
    min_rounds=3,
    row_seconds=0.04,
    batch_seconds=0.002,
    thorough=False,
)
