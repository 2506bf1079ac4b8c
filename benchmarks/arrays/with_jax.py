"""The cases in JAX, which compiles for each shape, and copies in threads of its own."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pykernels.cli.bench.arrays.library import WHOLE, Dtype, Found, Key, Library, Way
from pykernels.cli.bench.arrays.stock import Array, Shape, Stock, is_transposed


class Jax(Library):
    name = "JAX"

    def __init__(self, jax: Any, device: int) -> None:
        self.version = jax.__version__
        self._jax = jax
        jax.config.update("jax_enable_x64", True)  # or a float64 would quietly become a float32
        self._gpu = jax.devices("gpu")[device]

    def describe(self, array: Any) -> Found:
        return Found(array.unsafe_buffer_pointer(), array.shape, array.dtype.name, True)

    def empty(self, shape: Shape, dtype: Dtype) -> Any:
        return self._put(np.empty(shape, dtype))

    def _put(self, array: Array) -> Any:
        return self._jax.device_put(array, self._gpu).block_until_ready()

    def hold(self, stock: Stock, source: Array) -> Any:
        return self._put(source)

    def view(self, array: Any, key: Key) -> Any:
        if key != WHOLE:
            return array
        # An array remembers its host value, so each download needs one that has had none.
        return self._jax.device_put(array, self._gpu, may_alias=False).block_until_ready()

    def _way(self, method: str, call: Callable[..., Any]) -> Way:
        return Way(self.name, method, call, primed=True)

    def uploads(self, like: Array, dtype: Dtype) -> Iterator[Way]:
        put, gpu, turned = self._jax.device_put, self._gpu, is_transposed(like)
        if dtype == like.dtype and not turned:
            yield self._way("device_put", self._put)
            return
        finish = self._jax.jit(lambda x: (x.T if turned else x).astype(dtype))
        yield self._way(
            "device_put, jit", lambda a: finish(put(a.T if turned else a, gpu)).block_until_ready()
        )

    def list_uploads(self) -> Iterator[Way]:
        def put(arrays: list[Array]) -> Any:
            return self._jax.block_until_ready(self._jax.device_put(arrays, self._gpu))

        yield Way(self.name, "device_put", put)

    def gathers(self) -> Iterator[Way]:
        yield self._way("take, device_put", lambda table, rows: self._put(table.take(rows, 0)))

    def downloads(self, like: Array, key: Key) -> Iterator[Way]:
        if key == WHOLE:
            yield self._way("asarray", np.asarray)
        else:
            select = self._jax.jit(lambda x: x[key])
            yield self._way("jit, asarray", lambda x: np.asarray(select(x)))

    def downloads_into(self, like: Array) -> Iterator[Way]:
        yield Way(self.name, "asarray, copyto", lambda a, x: np.copyto(a, np.asarray(x)))
