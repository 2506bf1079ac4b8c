"""`pykernels info`: the backend, the devices and the settings."""

import argparse
import difflib
import os
from collections.abc import Iterator

import pykernels as pk
from pykernels.cli.common import system, units
from pykernels.cli.common.arguments import Commands, add_command
from pykernels.cli.common.errors import ExitCode

_PREFIX = "PYKERNELS_"
# As in docs/reference/settings.md.
_SETTINGS = [
    *("BACKEND", "THREADS", "POOL", "REPORT", "REPORT_PID", "OBSERVE", "TRACE"),
    *(
        f"{pool}_{size}"
        for pool in ("DEVICE", "PINNED", "PAGEABLE")
        for size in ("LIMIT", "INITIAL")
    ),
]


def add_to(commands: Commands) -> None:
    add_command(commands, "info", _run, "show the backend, the devices and the settings")


def _run(_: argparse.Namespace) -> ExitCode:
    facts = {
        "pykernels": f"{pk.__version__} (ABI {pk.lib.pk_abi_version()})",
        "library": str(pk.library_path()),
        "backend": pk.backend(),
        "host": f"{system.cpu_name()}; cores: {system.core_count()}",
        "copy threads": str(system.thread_count()),
    }
    for device in map(system.select_device, range(system.device_count())):
        if version := device.driver_version:
            facts["driver"] = f"CUDA {version // 1000}.{version % 1000 // 10}"
        memory = f"{units.size(device.free_bytes)} free of {units.size(device.total_bytes)}"
        parts = device.name, device.pci_bus_id, memory
        facts[f"device {device.index}"] = ", ".join(filter(None, parts))
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith(_PREFIX)]
    if settings:
        facts["settings"] = _printable(" ".join(settings))
    for label, fact in [*facts.items(), *(("warning", text) for text in _warnings())]:
        print(f"{label:<14}{fact}")
    return ExitCode.OK


def _printable(text: str) -> str:
    return os.fsencode(text).decode(errors="backslashreplace")


def _warnings() -> Iterator[str]:
    if pk.backend() == "cpu":
        yield "No GPU is in use, so this process gains nothing."
    if system.thread_count() == 1:
        yield (
            "With one thread, this process gains nothing on copies of pageable memory. "
            f"{_why_one_thread()} An array that is copied often can be pinned with pk.pin instead."
        )
    for name in sorted(name for name in os.environ if name.startswith(_PREFIX)):
        if (short := name.removeprefix(_PREFIX)) not in _SETTINGS:
            close = difflib.get_close_matches(short.upper(), _SETTINGS, 1)
            hint = f" Did you mean {_PREFIX}{close[0]}?" if close else ""
            yield f"{_printable(name)} is unknown, and has no effect.{hint}"


def _why_one_thread() -> str:
    if os.environ.get("PYKERNELS_THREADS", "").strip():
        return "PYKERNELS_THREADS is 1."
    if system.core_count() > 1:
        return "Its cgroup's CPU quota allows no more."
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        return "mpirun bound it to one core: pass `--bind-to none` or `--map-by slot:PE=4`."
    return "It may run on only one core: ask its launcher for more."
