"""The state of a card's PCIe link."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

from pykernels.cli.common.system import read_field

NVML_LIBRARY = "libnvidia-ml.so.1"
SYSFS_DEVICES = Path("/sys/bus/pci/devices")
GENERATION_BY_GT_PER_SECOND = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}
# Sysfs shows 0, 63 or 255 for a link that it cannot read.
WIDTHS = (1, 2, 4, 8, 12, 16, 32)

# In the order of Link's fields.
_NVML_QUERIES = (
    "nvmlDeviceGetCurrPcieLinkGeneration",
    "nvmlDeviceGetMaxPcieLinkGeneration",
    "nvmlDeviceGetCurrPcieLinkWidth",
    "nvmlDeviceGetMaxPcieLinkWidth",
)
_UNKNOWN = (None,) * len(_NVML_QUERIES)


@dataclass(frozen=True)
class Link:
    """None stands for unknown."""

    generation: int | None
    max_generation: int | None
    width: int | None
    max_width: int | None

    @property
    def degraded(self) -> bool:
        pairs = (self.generation, self.max_generation), (self.width, self.max_width)
        return any(now < most for now, most in pairs if now and most)

    def __str__(self) -> str:
        def show(value: int | None, prefix: str = "") -> str:
            return f"{prefix}{value}" if value else "unknown"

        return (
            f"generation {show(self.generation)} (maximum {show(self.max_generation)}), "
            f"width {show(self.width, 'x')} (maximum {show(self.max_width, 'x')})"
        )


def read_link(pci_bus_id: str) -> Link:
    """An idle card slows its link down, so read this under load."""
    answers = zip(_from_nvml(pci_bus_id), _from_sysfs(pci_bus_id), strict=True)
    return Link(*(nvml or sysfs for nvml, sysfs in answers))


def _from_nvml(pci_bus_id: str) -> tuple[int | None, ...]:
    try:
        nvml = ctypes.CDLL(NVML_LIBRARY)
    except OSError:
        return _UNKNOWN
    if nvml.nvmlInit_v2():
        return _UNKNOWN
    card = ctypes.c_void_p()

    def ask(query: str) -> int | None:
        answer = ctypes.c_uint()
        return None if getattr(nvml, query)(card, ctypes.byref(answer)) else answer.value

    try:
        if nvml.nvmlDeviceGetHandleByPciBusId_v2(pci_bus_id.encode(), ctypes.byref(card)):
            return _UNKNOWN
        return tuple(map(ask, _NVML_QUERIES))
    finally:
        nvml.nvmlShutdown()


def _from_sysfs(pci_bus_id: str) -> tuple[int | None, ...]:
    def number(name: str) -> float:
        return float(read_field(SYSFS_DEVICES / pci_bus_id.lower() / name, r"^(\d+\.?\d*)") or 0)

    speeds = number("current_link_speed"), number("max_link_speed")
    widths = number("current_link_width"), number("max_link_width")
    return (
        *map(GENERATION_BY_GT_PER_SECOND.get, speeds),
        *(int(width) if width in WIDTHS else None for width in widths),
    )
