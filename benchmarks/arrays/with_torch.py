"""The cases in PyTorch."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.arrays.library import (
    REVERSED,
    SMALL_BYTES,
    Dtype,
    Found,
    Key,
    Library,
    Way,
)
from benchmarks.arrays.stock import Array, Shape, is_transposed

PLAIN = "torch"
PINNED = "torch pinned"  # Tensor.pin_memory()
STAGED = "torch staged"  # by hand through a pinned tensor, with torch's threads doing the packing


class Torch(Library):
    name = "torch"
    # OpenMP's workers spin for several milliseconds before they sleep.
    linger_seconds = 0.01

    def __init__(self, torch: Any, device: int) -> None:
        self.version = torch.__version__
        self._torch = torch
        self._gpu = torch.device("cuda", device)
        torch.cuda.set_device(self._gpu)
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")

    def describe(self, array: Any) -> Found:
        dtype = str(array.dtype).removeprefix("torch.")
        return Found(array.data_ptr(), tuple(array.shape), dtype, array.is_contiguous())

    def empty(self, shape: Shape, dtype: Dtype) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype.name), device=self._gpu)

    def view(self, array: Any, key: Key) -> Any:
        return array if key == REVERSED else array[key]

    def _pinned(self, shape: Shape, dtype: Any) -> Any:
        return self._torch.empty(shape, dtype=dtype, pin_memory=True)

    def uploads(self, like: Array, dtype: Dtype) -> Iterator[Way]:
        gpu, wanted, wrap = self._gpu, getattr(self._torch, dtype.name), self._torch.from_numpy
        backwards = like.strides[0] < 0  # which a tensor cannot be
        narrows = dtype.itemsize < like.itemsize
        tensor = (lambda a: wrap(np.ascontiguousarray(a))) if backwards else wrap

        def finished(send: Callable[[Array], Any]) -> Callable[[Array], Any]:
            if dtype == like.dtype and not is_transposed(like):
                return send
            return lambda a: send(a).to(wanted).contiguous()

        def staged(a: Array) -> Any:
            packed = self._pinned(a.shape, wanted).copy_(wrap(a[::-1] if backwards else a))
            sent = packed.to(gpu, non_blocking=True)
            return sent.flip(0) if backwards else sent

        yield Way(PLAIN, "to", finished(lambda a: tensor(a).to(gpu)))
        if narrows:
            yield Way(PLAIN, "to, converting on the host", lambda a: tensor(a).to(gpu, wanted))
        pinned = finished(lambda a: tensor(a).pin_memory().to(gpu, non_blocking=True))
        yield Way(PINNED, "pin_memory, to", pinned, primed=True)
        # For the rest, this is what pin_memory does.
        if narrows or not (like.flags.c_contiguous or like.flags.f_contiguous):
            yield Way(STAGED, "copy_ to pinned, to", staged, primed=True)

    def list_uploads(self) -> Iterator[Way]:
        gpu, wrap = self._gpu, self._torch.from_numpy

        def pinned(arrays: list[Array]) -> list[Any]:
            return [wrap(a).pin_memory().to(gpu, non_blocking=True) for a in arrays]

        yield Way(PLAIN, "to", lambda arrays: [wrap(a).to(gpu) for a in arrays], primed=True)
        yield Way(PINNED, "pin_memory, to", pinned, primed=True)

    def gathers(self) -> Iterator[Way]:
        gpu, wrap = self._gpu, self._torch.from_numpy

        def select(table: Array, rows: Array) -> Any:
            return wrap(table).index_select(0, wrap(rows))

        def pinned(table: Array, rows: Array) -> Any:
            return select(table, rows).pin_memory().to(gpu, non_blocking=True)

        def staged(table: Array, rows: Array) -> Any:
            source = wrap(table)
            packed = self._pinned((len(rows), *table.shape[1:]), source.dtype)
            self._torch.index_select(source, 0, wrap(rows), out=packed)
            return packed.to(gpu, non_blocking=True)

        yield Way(PLAIN, "index_select, to", lambda table, rows: select(table, rows).to(gpu))
        yield Way(PINNED, "index_select, pin_memory, to", pinned, primed=True)
        yield Way(STAGED, "index_select to pinned, to", staged, primed=True)

    def downloads(self, like: Array, key: Key) -> Iterator[Way]:
        wrap, shape, dtype = self._torch.from_numpy, like.shape, like.dtype
        backwards = key == REVERSED

        def direct(x: Any) -> Array:
            result = np.empty(shape, dtype)  # has huge pages, unlike the result of cpu()
            wrap(result).copy_(x.flip(0) if backwards else x)
            return result

        def staged(x: Any) -> Array:
            result = np.empty(shape, dtype)
            wrap(result).copy_(self._pinned(shape, x.dtype).copy_(x.flip(0) if backwards else x))
            return result

        yield Way(PLAIN, "copy_ to np.empty", direct)
        if like.nbytes <= SMALL_BYTES and not backwards:
            yield Way(PLAIN, "cpu", lambda x: x.cpu().numpy())
        yield Way(STAGED, "copy_ to pinned, copy_ to np.empty", staged, primed=True)

    def downloads_into(self, like: Array) -> Iterator[Way]:
        wrap = self._torch.from_numpy

        def forwards(copy: Callable[[Array, Any], Any]) -> Callable[[Array, Any], Any]:
            return (lambda a, x: copy(a[::-1], x.flip(0))) if like.strides[0] < 0 else copy

        def staged(a: Array, x: Any) -> None:
            wrap(a).copy_(self._pinned(a.shape, x.dtype).copy_(x))

        yield Way(PLAIN, "copy_", forwards(lambda a, x: wrap(a).copy_(x)))
        yield Way(STAGED, "copy_ to pinned, copy_", forwards(staged), primed=True)

    def device_copies(self) -> Iterator[Way]:
        yield Way(PLAIN, "copy_", lambda dst, src: dst.copy_(src))
