"""Facts about the package, the host and the devices."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

import pykernels as pk
from pykernels._runtime import check, new_struct
from pykernels.cli.common.errors import UsageError


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    pci_bus_id: str
    total_bytes: int
    free_bytes: int
    driver_version: int

    def __str__(self) -> str:
        return f"device {self.index}: {self.name}"


def _text(chars: object) -> str:
    return str(pk.ffi.string(chars), errors="replace")


def last_error() -> str:
    return _text(pk.lib.pk_last_error())


def _ask_int(function: str) -> int:
    out = pk.ffi.new("int*")
    check(getattr(pk.lib, function)(out))
    return int(out[0])


def thread_count() -> int:
    return _ask_int("pk_thread_count")


def device_count() -> int:
    return _ask_int("pk_device_count")


def select_device(index: int) -> Device:
    """Makes a device current, and describes it."""
    if index >= (count := device_count()):
        known = "only device 0" if count == 1 else f"devices 0 to {count - 1}"
        raise UsageError(f"There is no device {index}: the {pk.backend()} backend has {known}.")
    check(pk.lib.pk_set_device(index))
    info = new_struct("pk_device_info")
    check(pk.lib.pk_get_device_info(index, info))
    return Device(
        index,
        _text(info.name),
        _text(info.pci_bus_id),
        info.total_bytes,
        info.free_bytes,
        info.driver_version,
    )


def read_field(path: str | Path, pattern: str) -> str | None:
    """The first group of `pattern` in a kernel file, if the file and the field are there."""
    try:
        found = re.search(pattern, Path(path).read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return None
    return found[1] if found else None


def cpu_name() -> str:
    return read_field("/proc/cpuinfo", r"^model name\s*: (.+)") or platform.machine()


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def available_host_bytes() -> int:
    """What the process can take without swapping, or meeting its container's limit."""
    check(pk.lib.pk_available_host_memory(available := pk.ffi.new("uint64_t*")))
    return int(available[0])


def trim_pools() -> None:
    for space in ("device", "pinned", "pageable"):
        pk.default_pool(space).trim()
