"""torch's caching allocator, as the OtherAllocator of _base/other_allocator.py.

It works for any program that has imported torch, with or without pykernels.torch, which adds to the
two lists below when it first puts torch's memory in a pool of ours.
"""

import sys
from collections.abc import Callable
from typing import Any

from .._cffi import ffi, lib

letting_go: list[Callable[[object], bool]] = []
"""Each lets torch's next empty_cache return a pool's segments, or with None those of all pools, and
says whether it has any."""

parking: list[Callable[[Any, bool], None]] = []
"""Each keeps torch's matmuls away from its workspaces in a pool, or with False lets them back."""

installed = False
"""Whether our plug-in has taken the place of that allocator."""


def _cuda() -> Any:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and not installed and cuda.is_initialized() else None


def is_capturing() -> bool:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


def _held(cuda: Any, device: int) -> tuple[int, int]:
    """Return the bytes in use and idle."""
    try:
        used = cuda.memory_allocated(device)
        return used, cuda.memory_reserved(device) - used
    except RuntimeError:  # it has someone else's plug-in
        return 0, 0


def describe(device: int) -> str:
    used, idle = _held(cuda, device) if (cuda := _cuda()) else (0, 0)
    if not used + idle:
        return ""
    return f" torch has {used / 2**20:,.0f} MiB in tensors there, and {idle / 2**20:,.0f} MiB idle."


def take_back(pool: object) -> None:
    if any([let_go(pool) for let_go in letting_go]):  # noqa: C419 (each must run)
        cuda = _cuda()
        if cuda and not cuda.is_current_stream_capturing():
            cuda.empty_cache()


def set_parked(pool: object, parked: bool) -> None:
    for step in parking:
        step(pool, parked)


def make_room(stream: int) -> bool:
    cuda = _cuda()
    if not cuda or not any(_held(cuda, device)[1] for device in range(cuda.device_count())):
        return False
    # torch's frees would spoil a graph capture. The wait fails if `stream` is being captured.
    if cuda.is_current_stream_capturing() or lib.pk_stream_synchronize(ffi.cast("void*", stream)):
        return False
    for let_go in letting_go:
        let_go(None)
    cuda.empty_cache()
    return True
