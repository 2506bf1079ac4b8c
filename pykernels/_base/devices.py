"""The ways to name a device: a number, or as torch spells it."""

import re
import sys
from functools import lru_cache
from typing import Protocol, SupportsIndex, TypeAlias

from .._errors import InvalidTypeError, InvalidValueError


class TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


DeviceLike: TypeAlias = SupportsIndex | str | TorchDevice | None


def device_index(device: object) -> int | None:
    """Return the number in "cuda:1" or a torch.device, or None for a bare "cuda"."""
    if not isinstance(device, str | getattr(sys.modules.get("torch"), "device", str)):
        raise InvalidTypeError(
            f"A device is an integer, None, 'cuda', 'cuda:N' or a torch.device, not {device!r}."
        )
    return _index_in(device)


@lru_cache(maxsize=64)
def _index_in(device: object) -> int | None:
    if not (match := re.fullmatch(r"cuda(?::([0-9]{1,9}))?", str(device))):
        cure = " For host memory, pass space='pageable'." if str(device) == "cpu" else ""
        raise InvalidValueError(f"A device is spelled 'cuda' or 'cuda:N', not {device!r}.{cure}")
    return int(match[1]) if match[1] else None
