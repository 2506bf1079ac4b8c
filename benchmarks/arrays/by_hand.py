"""The upload of a file with no mapping: it is read into pinned buffers that the program keeps."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.arrays.library import Dtype, Found, Library, Ours, Way
from benchmarks.arrays.stock import Array, Shape
from pykernels.cli.bench import native
from pykernels.cli.bench.driver import Driver
from pykernels.cli.bench.plan import MIB

# Large enough to hide the Python around each read and copy.
CHUNK_BYTES = 4 * MIB

Chunks = Iterator[tuple[int, int]]  # the offset and the size of each


def _read(descriptor: int, offset: int, address: int, nbytes: int) -> None:
    """As readinto, but threads can share the file."""
    if os.preadv(descriptor, [(ctypes.c_char * nbytes).from_address(address)], offset) != nbytes:
        raise OSError("The file gave fewer bytes than were asked for.")


class _Reader:
    """One thread's stream and two buffers: it fills one while the other is on its way."""

    def __init__(self, stack: contextlib.ExitStack, driver: Driver | None, descriptor: int) -> None:
        self._driver, self._descriptor = driver, descriptor
        if driver:
            self._stream = stack.enter_context(driver.stream())
            self._pinned = stack.enter_context(driver.pinned(2 * CHUNK_BYTES))

    def send(self, to: int, chunks: Chunks) -> None:
        if self._driver is None:  # the device is host memory
            for offset, nbytes in chunks:
                _read(self._descriptor, offset, to + offset, nbytes)
            return
        for turn, (offset, nbytes) in enumerate(chunks):
            buffer = self._pinned + turn % 2 * CHUNK_BYTES
            _read(self._descriptor, offset, buffer, nbytes)
            self._driver.wait(self._stream)  # for the other buffer, which is filled next
            self._driver.upload_async(to + offset, buffer, nbytes, self._stream)
        self._driver.wait(self._stream)


class ByHand(Library):
    """Uploads as many bytes of the file as the array has. Only the result's memory is ours."""

    name = "by-hand"

    def __init__(self, stack: contextlib.ExitStack, driver: Driver | None, descriptor: int) -> None:
        self._readers = [_Reader(stack, driver, descriptor) for _ in range(native.threads())]
        start = driver.make_current if driver else None
        self._threads = stack.enter_context(ThreadPoolExecutor(native.threads(), initializer=start))

    def describe(self, array: Any) -> Found:
        return Ours().describe(array)

    def empty(self, shape: Shape, dtype: Dtype) -> Any:
        return Ours().empty(shape, dtype)

    def _upload(self, threads: int, like: Array) -> Any:
        result, nbytes = self.empty(like.shape, like.dtype), like.nbytes
        # Threads can share a list's iterator, unlike a generator.
        chunks = iter([(at, min(CHUNK_BYTES, nbytes - at)) for at in range(0, nbytes, CHUNK_BYTES)])
        list(self._threads.map(lambda r: r.send(result.pointer, chunks), self._readers[:threads]))
        return result

    def uploads(self, like: Array, dtype: Dtype) -> Iterator[Way]:
        """A disk may favour one sequential reader, and the page cache favours many."""
        for threads in sorted({1, len(self._readers)}):
            method = "read" if threads == 1 else f"read in {threads} threads"
            yield Way(self.name, method, functools.partial(self._upload, threads))
