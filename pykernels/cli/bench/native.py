"""The benchmark's private C library, built from csrc/bench."""

import ctypes
import functools
import os
import secrets
from ctypes import c_double, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass

from pykernels.cli.common.errors import CommandError
from pykernels.cli.common.installation import installed_path
from pykernels.cli.common.system import last_error

# Memory bandwidth is used up by then.
MAX_THREADS = 16


@functools.cache
def library() -> ctypes.CDLL:
    lib = ctypes.CDLL(str(installed_path("lib/libpykernels_bench.so")))
    lib.pk_bench_time_copies.argtypes = [c_void_p] * 4 + [c_size_t] * 3 + [c_void_p]
    lib.pk_bench_time_copies.restype = c_int
    lib.pk_bench_fill_random.argtypes = [c_void_p, c_size_t, c_uint64, c_size_t]
    lib.pk_bench_fill_random.restype = None
    lib.pk_bench_first_difference.argtypes = [c_void_p, c_void_p, c_size_t, c_size_t]
    lib.pk_bench_first_difference.restype = c_size_t
    lib.pk_bench_time_allocations.argtypes = [c_void_p] * 2 + [c_size_t] * 2 + [c_void_p] * 2
    lib.pk_bench_time_allocations.restype = c_int
    lib.pk_bench_repeat_calls.argtypes = [c_void_p, c_size_t, c_size_t]
    lib.pk_bench_repeat_calls.restype = c_int
    return lib


def threads() -> int:
    return min(MAX_THREADS, len(os.sched_getaffinity(0)))


def fill_random(address: int, nbytes: int, seed: int | None = None) -> None:
    """Fills whole 8-byte words. With no seed, no earlier call or run can have left that data."""
    seed = secrets.randbits(64) if seed is None else seed
    library().pk_bench_fill_random(address, nbytes // 8, seed, threads())


def first_difference(a: int, b: int, nbytes: int) -> int | None:
    offset: int = library().pk_bench_first_difference(a, b, nbytes, threads())
    return offset if offset < nbytes else None


@dataclass(frozen=True)
class Copier:
    """A C function `int copy(dst, src, bytes)`, and an `int finish()` that awaits its work."""

    name: str
    copy: object
    finish: object = None

    def run(self, dst: int, src: int, nbytes: int, *, untimed: int = 0, timed: int = 1) -> float:
        """Copies consecutive slices, and returns the seconds that each timed one took."""
        seconds = c_double()
        status = library().pk_bench_time_copies(
            self.copy, self.finish, dst, src, nbytes, untimed, timed, ctypes.byref(seconds)
        )
        if status:
            reason = last_error() if self.copy is library().pk_bench_auto_copy else ""
            raise CommandError(
                f"A {self.name} copy of {nbytes} bytes failed with error {status}. {reason}"
            )
        return seconds.value / timed
