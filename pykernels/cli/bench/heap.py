"""The live blocks of one allocator, and the loop of csrc/bench/timed_allocations.cpp over them."""

import contextlib
import ctypes
from ctypes import c_double, c_int32, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pykernels as pk
from pykernels.cli.bench import native
from pykernels.cli.bench.report import Role
from pykernels.cli.common.errors import CommandError, WrongBytesError
from pykernels.cli.common.system import last_error

# Rows of (slot, bytes). Each frees what the slot holds, then allocates unless `bytes` is 0.
Steps = NDArray[np.uint64]


class Api(IntEnum):
    NATIVE = 0
    FLAT = 1
    MALLOC = 2
    DRIVER = 3
    DRIVER_HOST = 4
    DRIVER_ASYNC = 5
    DRIVER_POOL = 6
    WORKSPACE = 7


class NoRoomError(CommandError):
    """An allocator ran out of memory, or met its limit."""


@dataclass(frozen=True)
class Allocator:
    """Handles and C functions are addresses, with 0 for none."""

    name: str
    api: Api
    pool: int = 0
    stream: int = 0
    allocate: int = 0
    release: int = 0
    finish: int = 0
    rival: bool = False  # one of ours that stands as the baseline

    @property
    def role(self) -> Role:
        ours = self.api in (Api.NATIVE, Api.FLAT, Api.WORKSPACE) and not self.rival
        return "ours" if ours else "baseline"


class _CAllocator(ctypes.Structure):
    _fields_ = (("api", c_int32), ("addresses", c_void_p * 5))


@dataclass(frozen=True)
class Interval:
    """By time.monotonic."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


def make_steps(slots: ArrayLike, nbytes: ArrayLike) -> Steps:
    columns = np.broadcast_arrays(np.asarray(slots, np.uint64), np.asarray(nbytes, np.uint64))
    return np.column_stack(columns)


def check_blocks(name: str, blocks: NDArray[np.uint64]) -> None:
    """Raises if any of these live blocks, in rows of (address, bytes), is null or meets another."""
    starts, sizes = blocks[np.argsort(blocks[:, 0])].T
    if not starts.all():
        raise WrongBytesError(f"WRONG BLOCKS from {name}: an allocation succeeded with null.")
    if (clashes := starts[1:][(starts + sizes)[:-1] > starts[1:]]).size:
        raise WrongBytesError(f"WRONG BLOCKS from {name}: two overlap at {int(clashes[0]):#x}.")


class Heap:
    """Numbered slots for blocks. Leaving its `with` frees those that are left."""

    def __init__(self, allocator: Allocator, slots: int) -> None:
        self.allocator = a = allocator
        self._struct = _CAllocator(a.api, (a.pool, a.stream, a.allocate, a.release, a.finish))
        self._slots = np.zeros((slots, 2), np.uint64)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        # Blocks that overlap cannot all be freed, and the first error is the one that matters.
        with contextlib.suppress(*([CommandError] if error else [])):
            self.run(make_steps(np.flatnonzero(self._slots[:, 0]), 0))

    def live_blocks(self) -> NDArray[np.uint64]:
        return self._slots[np.flatnonzero(self._slots[:, 1])]

    def check(self) -> None:
        check_blocks(self.allocator.name, self.live_blocks())

    def run(self, steps: Steps, passes: int = 1, *, not_before: float = 0) -> Interval:
        """The time includes the completion of the allocator's stream."""
        time = (c_double * 2)(not_before)
        status = native.library().pk_bench_time_allocations(
            ctypes.byref(self._struct),
            steps.ctypes.data,
            len(steps),
            passes,
            self._slots.ctypes.data,
            time,
        )
        if status:
            reason = last_error() if self.allocator.role == "ours" else ""
            kind = NoRoomError if status == pk.lib.PK_ERROR_OUT_OF_MEMORY else CommandError
            raise kind(f"The {self.allocator.name} allocator failed with error {status}. {reason}")
        return Interval(*time)
