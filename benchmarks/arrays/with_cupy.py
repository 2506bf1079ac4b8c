"""The cases in CuPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.arrays.library import SMALL_BYTES, Dtype, Found, Key, Library, Way
from benchmarks.arrays.stock import Array, Shape, is_transposed


class CuPy(Library):
    name = "CuPy"

    def __init__(self, cupy: Any, device: int) -> None:
        self.version = cupy.__version__
        self._cupy = cupy
        cupy.cuda.Device(device).use()

    def describe(self, array: Any) -> Found:
        return Found(array.data.ptr, array.shape, array.dtype.name, array.flags.c_contiguous)

    def empty(self, shape: Shape, dtype: Dtype) -> Any:
        return self._cupy.empty(shape, dtype)

    def uploads(self, like: Array, dtype: Dtype) -> Iterator[Way]:
        asarray, empty = self._cupy.asarray, self._cupy.empty

        def convert(a: Array) -> Any:
            return asarray(a).astype(dtype, order="C")

        def empty_and_set(a: Array) -> Any:
            result = empty(a.shape, dtype)
            result.set(a)
            return result

        # asarray goes through a cached pinned block of the array's size. For a whole file that
        # takes seconds to make, and set's single pass through the driver is about as fast.
        mapped = isinstance(like, np.memmap)
        if dtype != like.dtype or is_transposed(like):
            yield Way(self.name, "asarray, astype", convert, primed=True)
            return
        if not mapped:
            yield Way(self.name, "asarray", asarray, primed=True)
        if mapped or like.nbytes <= SMALL_BYTES:
            yield Way(self.name, "empty, set", empty_and_set)

    def list_uploads(self) -> Iterator[Way]:
        asarray = self._cupy.asarray
        yield Way(self.name, "asarray", lambda arrays: [asarray(a) for a in arrays], primed=True)

    def gathers(self) -> Iterator[Way]:
        def take(table: Array, rows: Array) -> Any:
            return self._cupy.asarray(table.take(rows, 0))

        yield Way(self.name, "take, asarray", take, primed=True)

    def downloads(self, like: Array, key: Key) -> Iterator[Way]:
        yield Way(self.name, "get", lambda x: x.get())

    def downloads_into(self, like: Array) -> Iterator[Way]:
        def staged(a: Array, x: Any) -> None:
            memory = self._cupy.cuda.alloc_pinned_memory(a.nbytes)
            pinned = np.frombuffer(memory, a.dtype, a.size).reshape(a.shape)
            x.get(out=pinned)
            np.copyto(a, pinned)

        if like.flags.c_contiguous:
            yield Way(self.name, "get", lambda a, x: x.get(out=a))
            return
        yield Way(self.name, "get to pinned, copyto", staged, primed=True)
        if like.nbytes <= SMALL_BYTES:
            yield Way(self.name, "get, copyto", lambda a, x: np.copyto(a, x.get()))

    def device_copies(self) -> Iterator[Way]:
        yield Way(self.name, "copyto", self._cupy.copyto)
