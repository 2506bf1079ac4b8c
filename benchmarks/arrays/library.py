"""What the cases ask of an array library, with our answers and NumPy's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

import pykernels as pk
from benchmarks.arrays.stock import Array, Shape, Stock
from pykernels.cli.bench.plan import MIB
from pykernels.cli.bench.report import OURS, Role

Dtype = np.dtype[Any]
Key = tuple[slice, ...]

WHOLE: Key = (slice(None),)
REVERSED: Key = (slice(None, None, -1),)
# Up to this size the number of calls decides, so ways that lose on large arrays may win.
SMALL_BYTES = MIB


@dataclass(frozen=True)
class Way:
    """One way to make a copy. A column of a table shows the fastest of its ways."""

    column: str
    method: str
    call: Callable[..., Any]
    primed: bool = False  # its first call at a size pins memory or compiles, so must not count
    role: Role = "baseline"


class Found(NamedTuple):
    address: int
    shape: Shape
    dtype: str
    c_order: bool


class Library(ABC):
    """A way's result may still be queued on the device, but not in a thread of the library."""

    name: str
    version = ""
    linger_seconds = 0.0  # how long its threads keep the cores busy after a call

    @abstractmethod
    def describe(self, array: Any) -> Found: ...

    @abstractmethod
    def empty(self, shape: Shape, dtype: Dtype) -> Any: ...

    def hold(self, stock: Stock, source: Array) -> Any:
        """One of the stock's sources, on the device."""
        array = self.empty(source.shape, source.dtype)
        stock.load(self.describe(array).address, source.nbytes)
        return array

    def view(self, array: Any, key: Key) -> Any:
        """What a download starts from. A library that lacks such a view applies `key` there."""
        return array[key]

    @abstractmethod
    def uploads(self, like: Array, dtype: Dtype) -> Iterator[Way]:
        """call(host array) gives a new device array in C order."""

    def list_uploads(self) -> Iterator[Way]:
        """call(list of host arrays) gives a list of new device arrays."""
        return iter(())

    def gathers(self) -> Iterator[Way]:
        """call(host table, host indices) gives those rows as a new device array."""
        return iter(())

    def downloads(self, like: Array, key: Key) -> Iterator[Way]:
        """call(view(device array, key)) gives a new pageable NumPy array in C order."""
        return iter(())

    def downloads_into(self, like: Array) -> Iterator[Way]:
        """call(host view, dense device array) is complete on return."""
        return iter(())

    def device_copies(self) -> Iterator[Way]:
        """call(device array, device view)."""
        return iter(())


def describe_numpy(array: Array) -> Found:
    return Found(array.ctypes.data, array.shape, array.dtype.name, array.flags.c_contiguous)


def our_way(method: str, call: Callable[..., Any]) -> Way:
    return Way(OURS, method, call, primed=True, role="ours")


class Ours(Library):
    name = OURS

    def describe(self, array: Any) -> Found:
        c_order = as_strided(
            np.empty(1, array.dtype), array.shape, array.strides
        ).flags.c_contiguous
        return Found(array.pointer, array.shape, array.dtype.name, c_order)

    def empty(self, shape: Shape, dtype: Dtype) -> Any:
        return pk.empty(shape, dtype)

    def uploads(self, like: Array, dtype: Dtype) -> Iterator[Way]:
        same = like.dtype == dtype
        yield our_way("to_device", pk.to_device if same else lambda a: pk.to_device(a, dtype))

    def list_uploads(self) -> Iterator[Way]:
        yield our_way("to_device", pk.to_device)

    def gathers(self) -> Iterator[Way]:
        def gather(table: Array, rows: Array) -> pk.MemoryBuffer:
            result = pk.empty((len(rows), *table.shape[1:]), table.dtype)
            pk.gather(result, table, rows)
            return result

        yield our_way("empty, gather", gather)

    def downloads(self, like: Array, key: Key) -> Iterator[Way]:
        yield our_way("to_numpy", pk.MemoryBuffer.to_numpy)

    def downloads_into(self, like: Array) -> Iterator[Way]:
        yield our_way("copy", pk.copy)

    def device_copies(self) -> Iterator[Way]:
        yield our_way("copy", pk.copy)


class NumPy(Library):
    """The baseline where the device is host memory."""

    name = "NumPy"
    version = np.__version__

    def describe(self, array: Any) -> Found:
        return describe_numpy(array)

    def empty(self, shape: Shape, dtype: Dtype) -> Any:
        return np.empty(shape, dtype)

    def uploads(self, like: Array, dtype: Dtype) -> Iterator[Way]:
        yield Way(self.name, "array", lambda a: np.array(a, dtype, order="C"))

    def list_uploads(self) -> Iterator[Way]:
        yield Way(self.name, "copy", lambda arrays: [a.copy() for a in arrays], primed=True)

    def gathers(self) -> Iterator[Way]:
        yield Way(self.name, "take", lambda table, rows: table.take(rows, 0))

    def downloads(self, like: Array, key: Key) -> Iterator[Way]:
        yield Way(self.name, "copy", np.ndarray.copy)

    def downloads_into(self, like: Array) -> Iterator[Way]:
        yield Way(self.name, "copyto", np.copyto)

    def device_copies(self) -> Iterator[Way]:
        yield Way(self.name, "copyto", np.copyto)
