"""What a replay found, and its JSON form."""

import json
from dataclasses import asdict, dataclass

from pykernels.cli.common.trace.reader import Trace
from pykernels.cli.replay.series import Series

FORMAT = "pykernels-replay"
VERSION = 1


@dataclass(frozen=True)
class Failure:
    """The allocation that did not fit."""

    line: int
    in_pass: int  # from 1
    nbytes: int
    message: str  # the pool's


@dataclass(frozen=True)
class Result:
    trace: Trace
    gpu: str | None  # its name; None for a dry pool
    limit: int | None
    passes: int
    series: Series
    peak_reserved: int
    page_bytes: int
    pages_moved: int
    driver_allocations: int
    failure: Failure | None

    @property
    def peak_live(self) -> int:
        """Of the part that ran: less than the trace's, if it stopped early."""
        return int(self.series.live.max(initial=0))

    @property
    def ratio(self) -> float | None:
        return self.peak_reserved / self.peak_live if self.peak_live else None

    @property
    def notes(self) -> list[str]:
        notes = list(self.trace.notes)
        if self.trace.memory.space == "pinned":
            notes.append("A pinned pool cannot move pages as this one does, so it may hold more.")
        return notes

    def headline(self) -> str:
        pool = f"a pool on {self.gpu}" if self.gpu else "a dry pool (no memory behind it)"
        return f"{self.trace.name}, replayed in {pool}"

    def dumps(self) -> str:
        trace = self.trace
        document = {
            "format": FORMAT,
            "version": VERSION,
            "trace": {
                "name": trace.name,
                **trace.memory._asdict(),
                "events": len(trace.slot),
                "allocations": trace.slots - trace.earlier_blocks,
                "earlier_blocks": trace.earlier_blocks,
                "earlier_bytes": trace.earlier_bytes,
                "torch_reserved": trace.torch_reserved,
                "peak_live": trace.peak_live,
            },
            "pool": "device" if self.gpu else "dry",
            "device_name": self.gpu,
            "limit": self.limit,
            "passes": self.passes,
            "failure": self.failure and asdict(self.failure),
            "peak_live": self.peak_live,
            "peak_reserved": self.peak_reserved,
            "ratio": self.ratio,
            "page_bytes": self.page_bytes,
            "pages_moved": self.pages_moved,
            "driver_allocations": self.driver_allocations,
            "notes": self.notes,
            "series": {
                "events": self.series.events,
                "events_per_point": self.series.events_per_point,
                "live": self.series.live.tolist(),
                "reserved": self.series.reserved.tolist(),
            },
        }
        return json.dumps(document, indent=1) + "\n"
