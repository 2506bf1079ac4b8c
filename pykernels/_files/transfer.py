"""Batches of file ranges, and a bar to follow them."""

import errno
import os
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._cffi import ffi, lib
from .._runtime import check
from .errors import bad_file, system_errors

Advance: TypeAlias = Callable[[int], object] | None
Rows: TypeAlias = "array[int] | NDArray[np.int64]"

Size = TypeVar("Size", int, NDArray[np.int64])

FLOATS = {
    "float16": (lib.PK_FLOAT16, 2),
    "bfloat16": (lib.PK_BFLOAT16, 2),
    "float32": (lib.PK_FLOAT32, 4),
    "float64": (lib.PK_FLOAT64, 8),
}
"""What CastRanges converts among, with the library's dtype and the size of each."""

# A load promises to need 64 MiB at most. That is the scratch array, the temporaries that unpacking
# one piece may take, and the ranges that wait, at some 200 bytes each.
SCRATCH_BYTES = 48 << 20
TEMPORARY_BYTES = 8 << 20
MOST_RANGES = 1 << 14
_BYTES_BETWEEN_NEWS = 256 << 20
_NO_BAR = nullcontext()


def progress_bar(shown: bool, path: str, total: int) -> AbstractContextManager[Advance]:
    return _progress_bar(path, total) if shown else _NO_BAR


@contextmanager
def _progress_bar(path: str, total: int) -> Iterator[Advance]:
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
    """Those of one file, which are read or written at a flush. Sizes are the file's."""

    def __init__(
        self, call: Any, fd: int, path: str, stream: Callable[[], int], advance: Advance
    ) -> None:
        self._call, self._fd, self.path = call, fd, path
        self._stream, self._advance = stream, advance
        self._waiting = array("q")  # as pk_file_range has them

    def add(self, pointer: int, offset: int, size: int) -> None:
        self._waiting.extend((pointer, offset, size))
        if len(self._waiting) >= 3 * MOST_RANGES:
            self.flush()

    def add_each(
        self, pointers: Iterable[int], offsets: Iterable[int], sizes: Iterable[int]
    ) -> None:
        self._waiting.extend(chain.from_iterable(zip(pointers, offsets, sizes, strict=True)))
        if len(self._waiting) >= 3 * MOST_RANGES:
            self.flush()

    def add_runs(self, pointer: int, offsets: NDArray[np.int64], length: int) -> None:
        """Add ranges of one length, which follow each other in memory."""
        if len(self._waiting) + 3 * len(offsets) > 3 * MOST_RANGES:
            self.flush()
        rows = np.empty((len(offsets), 3), np.int64)
        step = self.in_memory(length)
        rows[:, 0] = np.arange(pointer, pointer + len(offsets) * step, step) if step else 0
        rows[:, 1], rows[:, 2] = offsets, length
        self._waiting.frombytes(rows.tobytes())

    def in_memory(self, nbytes: Size) -> Size:
        """Return how much memory some bytes of the file take."""
        return nbytes

    def flush(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting = self._waiting, array("q")
        offsets = waiting[1::3].tolist()
        if not self._advance and offsets == sorted(offsets):
            self._transfer(waiting)
            return
        rows = np.frombuffer(waiting, np.int64).reshape(-1, 3)
        rows = rows.take(rows[:, 1].argsort(kind="stable"), axis=0)
        for batch in _in_steps(rows, self.in_memory) if self._advance else [rows]:
            self._transfer(batch)
            if self._advance:
                self._advance(int(batch[:, 2].sum()))

    def _transfer(self, rows: Rows) -> None:
        ranges = ffi.from_buffer("pk_file_range[]", rows)
        stream = ffi.cast("pk_stream", self._stream())
        status = _native.interruptibly(
            self._call, self._fd, ranges, len(ranges), *self._options(stream)
        )
        if status != lib.PK_ERROR_FILE:
            return check(status)
        if (cause := ffi.errno) == errno.ENODATA:
            raise bad_file(self.path, "it was cut short while it was being read")
        with system_errors(self.path):
            raise OSError(cause, os.strerror(cause))

    def _options(self, stream: Any) -> tuple[Any, ...]:
        return (stream,)


class CastRanges(Ranges):
    """Reads of floats that are cast on the way. If they are not `kept`, their pointers are 0."""

    def __init__(self, like: Ranges, source: str, target: str, *, kept: bool) -> None:
        super().__init__(lib.pk_read_cast, like._fd, like.path, like._stream, like._advance)
        (self._source, self._read), (self._target, written) = FLOATS[source], FLOATS[target]
        self._written, self._answer = written * kept, ffi.new("int*")
        self.overflowed = False
        """Whether a finite value has become infinite."""

    def in_memory(self, nbytes: Size) -> Size:
        return nbytes // self._read * self._written

    def _transfer(self, rows: Rows) -> None:
        super()._transfer(rows)
        self.overflowed |= bool(self._answer[0])

    def _options(self, stream: Any) -> tuple[Any, ...]:
        return self._target, self._source, stream, self._answer


def _in_steps(rows: NDArray[np.int64], in_memory: Callable[[Any], Any]) -> list[NDArray[np.int64]]:
    """Cut the long ranges, and group them all into batches of about one size."""
    step = _BYTES_BETWEEN_NEWS
    counts = -(-rows[:, 2] // step)
    cut = np.repeat(rows, counts, axis=0)
    done = (np.arange(len(cut)) - np.repeat(np.cumsum(counts) - counts, counts)) * step
    cut[:, 0] += in_memory(done)
    cut[:, 1] += done
    cut[:, 2] = np.minimum(cut[:, 2] - done, step)
    return np.split(cut, np.flatnonzero(np.diff((np.cumsum(cut[:, 2]) - 1) // step)) + 1)


class Scratch:
    """Room for the arrays that are not in memory as they are in the file, one place at a time."""

    def __init__(
        self, make: Callable[[int, int | None], tuple[Any, int]], expected: int = 0
    ) -> None:
        """`expected` is about how many bytes will be taken in all."""
        self._make, self._expected = make, expected
        self._device: int | None = None
        self._size = self._used = self._pointer = 0
        self.array: Any = None

    def take(self, nbytes: int, device: int | None, drain: Callable[[], None]) -> tuple[int, int]:
        """Return an offset in `array`, and its address. With no room, it calls `drain` first."""
        offset = self._used + -self._used % 256
        if device != self._device or offset + nbytes > self._size:
            drain()
            offset = 0
            wanted = max(
                nbytes, min(max(4 * max(self._size, nbytes), self._expected), SCRATCH_BYTES)
            )
            if device != self._device or wanted > self._size:
                self.array = None
                self.array, self._pointer = self._make(wanted, device)
                self._device, self._size = device, wanted
        self._used = offset + nbytes
        return offset, self._pointer + offset
