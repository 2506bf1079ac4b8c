"""What every section of a run shares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar, cast

import pykernels as pk
from pykernels.cli.bench import native, reference
from pykernels.cli.bench.driver import Driver
from pykernels.cli.bench.native import Copier
from pykernels.cli.bench.plan import Plan
from pykernels.cli.bench.regions import Regions
from pykernels.cli.bench.report import OURS
from pykernels.cli.common import system

T = TypeVar("T")


@dataclass
class Session:
    device: system.Device
    driver: Driver | None  # None with no GPU
    reference: Copier
    plan: Plan
    progress: Callable[[str], None]
    notes: list[str] = field(default_factory=list)
    _data: object = None

    @staticmethod
    def open(device: int, plan: Plan, progress: Callable[[str], None]) -> "Session":
        """Makes the device current, and scales the plan down to the memory that is free."""
        gpu = pk.backend() == "cuda"
        info = system.select_device(device)
        driver = Driver(device) if gpu else None
        baseline = reference.driver_copy(driver) if driver else reference.plain_memcpy()
        free = system.available_host_bytes()
        fitted = plan.fitted(min(free, info.free_bytes) if gpu else free)
        return Session(info, driver, baseline, fitted, progress)

    @property
    def gpu(self) -> bool:
        return self.driver is not None

    @property
    def ours(self) -> Copier:
        """_AutoCopy, awaited in the same way as the baseline."""
        return Copier(OURS, native.library().pk_bench_auto_copy, self.reference.finish)

    @property
    def regions(self) -> Regions:
        return self.data(Regions)

    def data(self, kind: Callable[[int, Copier], T]) -> T:
        """Random data of that class, kept for the next section. The plan has room for one kind."""
        if type(self._data) is not kind:
            self.release_memory()
            self.progress("making random data")
            self._data = kind(self.plan.region_bytes, self.reference)
        return cast(T, self._data)

    def release_memory(self) -> None:
        self._data = None
        system.trim_pools()

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
