"""The parts of `pykernels bench`. A new one is a function that yields tables, and a line here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pykernels.cli.bench import alloc, copies, from_python, traces
from pykernels.cli.bench.report import Table
from pykernels.cli.bench.session import Session
from pykernels.cli.bench.unchanged.tables import with_and_without

Measure = Callable[[Session], Iterator[Table]]


@dataclass(frozen=True)
class Section:
    name: str
    summary: str
    measure: Measure
    gpu: bool = False  # it needs one
    quick: bool = False  # it is part of --quick
    needs: tuple[str, ...] = ()  # packages, without which it is left out


# Peers are imported only after the loops in C, which their threads might disturb.
FROM_C = (
    Section("pageable", "ordinary memory, up and down", copies.pageable, gpu=True, quick=True),
    Section("pinned", "pinned memory, up and down", copies.pinned, gpu=True, quick=True),
    Section("device", "copies within the device", copies.device, gpu=True, quick=True),
    Section("host", "copies within the host", copies.host, quick=True),
    Section("alloc", "allocation from C, against the driver", alloc.from_c, quick=True),
)
WITH_PEERS = (
    Section(
        "python", "copies from Python, against other libraries", from_python.arrays, quick=True
    ),
    Section("traces", "memory and time on recorded workloads", traces.default_settings),
    Section("limits", "the smallest limit that each of those fits", traces.limits),
    Section("run", "unchanged programs under `pykernels run`", with_and_without, gpu=True),
)
SECTIONS = FROM_C + WITH_PEERS
