"""Batches of file ranges, and a bar to follow them."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._cffi import ffi, lib
from .._runtime import check
from .errors import bad_file, system_errors

Advance: TypeAlias = Callable[[int], object] | None

# A load promises to need 64 MiB at most. That is the scratch array, the temporaries that unpacking
# one piece may take, and the ranges that wait, at some 200 bytes each.
SCRATCH_BYTES = 48 << 20
TEMPORARY_BYTES = 8 << 20
MOST_RANGES = 1 << 14
_BYTES_BETWEEN_NEWS = 256 << 20


@contextmanager
def progress_bar(shown: bool, path: str, total: int) -> Iterator[Advance]:
    if not shown:
        yield None
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        *(progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()),
    )
    name = os.fsencode(os.path.basename(path.rstrip("/"))).decode(errors="replace")
    # By default rich replaces sys.stdout and sys.stderr, for every thread of the program.
    with progress.Progress(
        *columns, console=console.Console(stderr=True), redirect_stdout=False, redirect_stderr=False
    ) as bar:
        task = bar.add_task(name, total=total)
        yield lambda nbytes: bar.advance(task, nbytes)
        bar.update(task, completed=total)


class Ranges:
    """Those of one file, which are read or written at a flush."""

    def __init__(
        self, call: Any, fd: int, path: str, stream: Callable[[], int], advance: Advance
    ) -> None:
        self._call, self._fd, self.path = call, fd, path
        self._stream, self._advance = stream, advance
        self._waiting: list[NDArray[np.int64]] = []
        self._count = 0

    def add(self, pointers: ArrayLike, offsets: ArrayLike, sizes: ArrayLike) -> None:
        rows = np.stack(np.broadcast_arrays(pointers, offsets, sizes), -1).astype(np.int64)
        self._waiting.append(rows.reshape(-1, 3))
        self._count += len(self._waiting[-1])
        if self._count >= MOST_RANGES:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        rows = np.concatenate(self._waiting)
        self._waiting, self._count = [], 0
        rows = rows[np.argsort(rows[:, 1], kind="stable")]
        for batch in _in_steps(rows) if self._advance else [rows]:
            self._transfer(batch)
            if self._advance:
                self._advance(int(batch[:, 2].sum()))

    def _transfer(self, rows: NDArray[np.int64]) -> None:
        ranges = ffi.from_buffer("pk_file_range[]", rows)
        stream = ffi.cast("pk_stream", self._stream())
        status = _native.interruptibly(self._call, self._fd, ranges, len(rows), stream)
        if status != lib.PK_ERROR_FILE:
            return check(status)
        if (cause := ffi.errno) == errno.ENODATA:
            raise bad_file(self.path, "it was cut short while it was being read")
        with system_errors(self.path):
            raise OSError(cause, os.strerror(cause))


def _in_steps(rows: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Cut the long ranges, and group them all into batches of about one size."""
    step = _BYTES_BETWEEN_NEWS
    counts = -(-rows[:, 2] // step)
    cut = np.repeat(rows, counts, axis=0)
    done = (np.arange(len(cut)) - np.repeat(np.cumsum(counts) - counts, counts)) * step
    cut[:, :2] += done[:, None]
    cut[:, 2] = np.minimum(cut[:, 2] - done, step)
    return np.split(cut, np.flatnonzero(np.diff((np.cumsum(cut[:, 2]) - 1) // step)) + 1)


class Scratch:
    """Room for the arrays that are not in memory as they are in the file, one place at a time."""

    def __init__(self, make: Callable[[int, int | None], tuple[Any, int]]) -> None:
        self._make = make
        self._device: int | None = None
        self._size = self._used = self._pointer = 0
        self.array: Any = None

    def take(self, nbytes: int, device: int | None, drain: Callable[[], None]) -> tuple[int, int]:
        """Return an offset in `array`, and its address. With no room, it calls `drain` first."""
        if device != self._device or self._used + nbytes > self._size:
            drain()
            self._used = 0
            wanted = max(nbytes, min(4 * max(self._size, nbytes), SCRATCH_BYTES))
            if device != self._device or wanted > self._size:
                self.array = None
                self.array, self._pointer = self._make(wanted, device)
                self._device, self._size = device, wanted
        offset, self._used = self._used, self._used + nbytes + -nbytes % 256
        return offset, self._pointer + offset
