"""The data that the cases copy, the results to expect, and the checks. None uses our copies."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import pykernels as pk
from pykernels.cli.bench import native
from pykernels.cli.bench.native import Copier
from pykernels.cli.bench.plan import MIB
from pykernels.cli.bench.regions import PAGE, READ_BACK_BYTES, Bytes, Region, compare, random_array

Array = NDArray[Any]
Shape = tuple[int, ...]

# Large enough to hide the Python around it, and small enough to stay in a core's cache.
PIECE_BYTES = MIB
# NumPy transposes a large array at a fraction of the rate of its tiles.
TILE = 256
# Applied to each 32-bit word, these leave every float finite, and every float32 and float64 in the
# normal range of the next narrower type. Libraries differ in what they make of a NaN.
KEPT_BITS, SET_BITS = 0x83FFBFFF, 0x3C000000
BACKGROUND_SEED = 1


def _in_pieces(array: Array, work: Callable[[slice], object], step: int = 0) -> None:
    """Shares the rows of `array` among threads. NumPy drops the GIL while it works."""
    step = step or max(1, PIECE_BYTES * len(array) // array.nbytes)
    with ThreadPoolExecutor(native.threads()) as executor:
        list(executor.map(work, (slice(at, at + step) for at in range(0, len(array), step))))


def _assign(dst: Array, src: Array) -> None:
    def tiles(rows: slice) -> None:
        for at in range(0, dst.shape[1], TILE):
            dst[rows, at : at + TILE] = src[rows, at : at + TILE]

    if is_transposed(src):
        _in_pieces(dst, tiles, TILE)
    else:
        _in_pieces(dst, lambda rows: np.copyto(dst[rows], src[rows]))


def _shaped(memory: Bytes, shape: Shape, dtype: DTypeLike) -> Array:
    return memory[: math.prod(shape) * np.dtype(dtype).itemsize].view(dtype).reshape(shape)


def _background(memory: Bytes, like: Array) -> Array:
    native.fill_random(memory.ctypes.data, like.nbytes + 7, BACKGROUND_SEED)
    return _shaped(memory, like.shape, like.dtype)


def is_transposed(array: Array) -> bool:
    return bool(array.flags.f_contiguous and not array.flags.c_contiguous)


class Stock:
    """One case at a time may use it: there is one expected result, and one host destination."""

    def __init__(self, region_bytes: int, reference: Copier) -> None:
        self._reference = reference
        self._data = random_array(region_bytes)
        self._expected = np.empty(region_bytes // 2, np.uint8)
        self._output = np.empty(region_bytes // 2 + PAGE, np.uint8)
        words = self._data.view(np.uint32)

        def make_finite(part: slice) -> None:
            words[part] &= np.uint32(KEPT_BITS)
            words[part] |= np.uint32(SET_BITS)

        _in_pieces(words, make_finite)

    @functools.cached_property
    def _on_device(self) -> pk.MemoryBuffer:
        buffer = pk.empty(self._data.nbytes // 2 + PAGE, np.uint8)
        self._reference.run(buffer.pointer, self._data.ctypes.data, buffer.nbytes)
        return buffer

    @functools.cached_property
    def _bounce(self) -> Region:
        buffer = pk.empty(min(READ_BACK_BYTES, self._data.nbytes), np.uint8, space="pinned")
        return Region(buffer.pointer, buffer.nbytes, buffer)

    def source(self, shape: Shape, dtype: DTypeLike) -> Array:
        """The start of the data."""
        return _shaped(self._data, shape, dtype)

    def load(self, address: int, nbytes: int) -> None:
        """Gives device memory the start of the data."""
        self._reference.run(address, self._on_device.pointer, nbytes)

    def destination(self, like: Array) -> Array:
        """A host array, whose contents are the same after every call."""
        return _background(self._output, like)

    def expect(self, view: Array, dtype: DTypeLike) -> Array:
        if view.flags.c_contiguous and view.dtype == dtype:
            return view
        expected = _shaped(self._expected, view.shape, dtype)
        _assign(expected, view)
        return expected

    def expect_rows(self, table: Array, rows: Array) -> Array:
        expected = _shaped(self._expected, (len(rows), *table.shape[1:]), table.dtype)
        _in_pieces(expected, lambda part: np.copyto(expected[part], table[rows[part]]))
        return expected

    def expect_written(self, like: Array, key: tuple[slice, ...], values: Array) -> Array:
        """All of destination(like), once `values` are in its view `key`."""
        expected = _background(self._expected, like)
        _assign(expected[key], values)
        return expected

    def check_destination(self, what: str, expected: Array) -> None:
        found = self._output.ctypes.data
        compare(what, found, expected.ctypes.data, expected.nbytes, self._reference, None)

    def check_host(self, what: str, address: int, expected: Array) -> None:
        """Also spoils the result, or its memory might come back with the next answer in it."""
        compare(what, address, expected.ctypes.data, expected.nbytes, self._reference, None)
        native.fill_random(address, expected.nbytes)

    def check_device(self, what: str, address: int, expected: Array) -> None:
        """Likewise."""
        nbytes, step = expected.nbytes, self._on_device.nbytes - PAGE
        compare(what, address, expected.ctypes.data, nbytes, self._reference, self._bounce)
        for at in range(0, nbytes, step):
            self._reference.run(
                address + at, self._on_device.pointer + PAGE, min(step, nbytes - at)
            )

    def check_pieces(self, what: str, addresses: Sequence[int], expected: Array) -> None:
        """Each device address must hold a row of `expected`. They are left as they are."""
        found, nbytes = self._bounce.address, expected[0].nbytes
        for index, address in enumerate(addresses):
            self._reference.run(found + index * nbytes, address, nbytes)
        compare(what, found, expected.ctypes.data, expected.nbytes, self._reference, None)
