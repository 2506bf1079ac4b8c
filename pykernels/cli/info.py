"""`pykernels info`: the backend, the devices and the settings."""

import argparse
import os

import pykernels as pk
from pykernels.cli.common import system, units
from pykernels.cli.common.arguments import Commands, add_command
from pykernels.cli.common.errors import ExitCode


def add_to(commands: Commands) -> None:
    add_command(commands, "info", _run, "show the backend, the devices and the settings")


def _run(_: argparse.Namespace) -> ExitCode:
    facts = {
        "pykernels": f"{system.package_version()} (ABI {pk.lib.pk_abi_version()})",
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
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("PYKERNELS_")]
    if settings:
        facts["settings"] = os.fsencode(" ".join(settings)).decode(errors="backslashreplace")
    for label, fact in facts.items():
        print(f"{label:<14}{fact}")
    return ExitCode.OK
