"""The names that the sweep's statements use. Each is made when it is first needed.

`x_torch` is the operand `x` in the place `torch`. Every library has arrays of its own, since an
export would slow our later calls on that buffer.
"""

import ast
import builtins
import functools
import importlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

import pykernels as pk
from benchmarks.sweep.case import Shape
from pykernels.cli.bench.driver import Driver

# `m` and `n` are the extents of the row's shape.
OPERANDS = {
    "x": "rng.random((m, n), 'f4')",
    "lent": "x_np.copy()",  # for exports, pins and other streams, which leave their mark on it
    "wide": "x_np.astype('f8')",
    "pixels": "rng.integers(0, 256, (m, n), 'u1')",
    "one": "x_np[0, :1].reshape(())",
    "index": "np.array(5)",
    "rows": "rng.permutation(m)",
    "batch": "{'x': x_np, 'labels': rows_np}",
    "state": "like_resnet(x_np)",
}
# Destinations, which are zeroed before each check.
DESTINATIONS = {
    "y": "np.zeros((m, n), 'f4')",
    "yhalf": "np.zeros((m, n), 'f2')",
    "yturned": "np.zeros((n, m), 'f4')",
    "ystate": "{name: np.zeros_like(array) for name, array in state_np.items()}",
}
# How the NumPy array `a` gets to each place.
PLACES = {
    "np": "a",
    "pk": "pk.to_device(a)",
    "pin": "filled(pk.empty_like(a, space='pinned'), a)",
    "host": "filled(pk.empty_like(a, space='pageable'), a)",
    "torch": "torch.tensor(a, device=gpu)",
    "cpu": "torch.from_numpy(a.copy())",
    "tpin": "torch.tensor(a).pin_memory() if on_gpu else torch.tensor(a)",
    "cupy": "cupy.array(a)",
    "file": "mapped(keep(tempfile.TemporaryFile()), a)",
    "cpin": "filled(cupyx.empty_like_pinned(a), a)",
}
# `@` stands for any place. `keep` enters a context, which ends with the shape's last row.
OTHERS = {
    "xs_@": "list(x_@)",
    "ys_@": "list(y_@)",
    "batches_@": "[batch_@] * 32",
    "pairs": "x_np.tolist()",
    "nbytes": "4 * m * n",
    "blank": "Blank((m, n), 'float32')",
    "gpu": "torch.device('cuda', device) if on_gpu else torch.device('cpu')",
    "from_numpy": "torch.from_numpy",
    "cuda": "torch.cuda if on_gpu else absent()",
    "current": "cuda.current_stream()",
    "torch_wait": "torch.cuda.current_stream().synchronize if on_gpu else int",
    "cupy_wait": "cupy.cuda.get_current_stream().synchronize",
    "runtime": "cupy.cuda.runtime",
    "stream": "keep(pk.Stream())",
    "stream2": "keep(pk.Stream())",
    "torch_stream": "cuda.Stream()",
    "torch_stream2": "cuda.Stream()",
    "cupy_stream": "cupy.cuda.Stream(non_blocking=True)",
    "cupy_stream2": "cupy.cuda.Stream(non_blocking=True)",
    "pool": "keep(pk.Pool())",
    "cupy_pool": "cupy.cuda.MemoryPool()",
    "workspace": "keep(closing(pk.Workspace(8 * nbytes + 4096)))",
    "folder": "keep(tempfile.TemporaryDirectory(prefix='pykernels-'))",
}
MODULES = {
    "pkt": "pykernels.torch",
    "st": "safetensors.torch",
    "shared_memory": "multiprocessing.shared_memory",
    "reductions": "torch.multiprocessing.reductions",
    "dcp": "torch.distributed.checkpoint",
    "staging": "torch.distributed.checkpoint.staging",
    "core": "cuda.core",
    "our_core": "pykernels.integrations.cuda_core",
    "protocol": "distributed.protocol",
    "our_dask": "pykernels.integrations.dask",
    **{name: name for name in ("torch", "cupy", "cupyx", "safetensors")},
    **{name: name for name in ("copy", "operator", "pickle", "subprocess", "sys")},
}
GPU_MODULES = ("cupy", "cupyx", "core", "our_core")
RESNET_LAYERS = 53


class Absent(Exception):
    """A statement needs a library or a device that is not here."""


class Blank:
    """Stands for an array whose values do not matter."""

    def __init__(self, shape: Shape, dtype: str) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)


def absent() -> None:
    raise Absent("a GPU")


def filled(array: Any, values: NDArray[Any]) -> Any:
    array[...] = values
    return array


def mapped(file: IO[bytes], values: NDArray[Any]) -> Any:
    array: Any = np.memmap(file, values.dtype, "w+", shape=values.shape)
    array.fd = file.fileno()
    return filled(array, values)


def like_resnet(x: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Weights of growing sizes, each with a batch norm's four vectors and its counter."""
    layers = min(RESNET_LAYERS, len(x) // 8 + 1)
    cuts = np.arange(1, layers) + (len(x) - layers) * np.arange(1, layers) ** 3 // layers**3
    state = {}
    for layer, weight in enumerate(np.split(x, cuts)):
        state[f"{layer}.weight"] = weight
        for number, name in enumerate(("scale", "bias", "mean", "variance")):
            state[f"{layer}.{name}"] = weight[0, number : number + 64 + 8 * layer].copy()
        state[f"{layer}.count"] = np.array(layer)
    return state


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, Mapping):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, list | tuple):
        for branch in tree:
            yield from leaves(branch)
    else:
        yield tree


@functools.cache
def free_names(source: str) -> tuple[str, ...]:
    tree = list(ast.walk(ast.parse(source)))
    nodes = [node for node in tree if isinstance(node, ast.Name)]
    bound = {node.id for node in nodes if isinstance(node.ctx, ast.Store)} | set(dir(builtins))
    bound |= {node.arg for node in tree if isinstance(node, ast.arg)}
    return tuple(dict.fromkeys(node.id for node in nodes if node.id not in bound))


class Operands(ExitStack):
    """The names for one shape. `recipes` adds to OTHERS, with expressions or with the objects."""

    def __init__(
        self, shape: Shape, device: int, driver: Driver | None, recipes: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.finish: Callable[[], None] = driver.synchronize if driver else pk.synchronize
        self._recipes = {**OTHERS, **recipes, "driver": driver or "absent()"}
        self._on_gpu = on_gpu = driver is not None
        self._destinations: dict[str, str] = {}  # for each name, the one that it is or is a view of
        self.names: dict[str, Any] = {
            **{
                f.__name__: f
                for f in (absent, filled, mapped, like_resnet, Blank, closing, os, tempfile)
            },
            **{"np": np, "pk": pk, "rng": np.random.default_rng(), "keep": self.enter_context},
            **{"m": shape[0], "n": shape[1], "device": device, "on_gpu": on_gpu},
        }
        self.callback(self.names.clear)

    def provide(self, source: str, *given: str) -> None:
        """Makes the names that `source` uses, apart from those given."""
        for name in free_names(source):
            if name not in self.names and name not in given:
                self.names[name] = self._make(name)

    def evaluate(self, expression: str) -> Any:
        self.provide(expression)
        return eval(expression, self.names)

    def destination(self, source: str) -> str | None:
        found = (self._destinations.get(name) for name in free_names(source))
        return next(filter(None, found), None)

    def _make(self, name: str) -> Any:
        operand, _, place = name.rpartition("_")
        if name in MODULES:
            return self._import(name)
        if name in self._recipes or f"{operand}_@" in self._recipes:
            recipe = self._recipes.get(name) or self._recipes[f"{operand}_@"].replace("@", place)
            if not isinstance(recipe, str):
                return recipe
            value = self.evaluate(recipe)
            if destination := self.destination(recipe):
                self._destinations[name] = destination
            return value
        if place not in PLACES:
            raise NameError(f"The sweep has no operand '{name}'.")
        self.provide(PLACES[place], "a")
        put: Callable[[Any], Any] = eval(f"lambda a: {PLACES[place]}", self.names)
        if operand in DESTINATIONS:
            self._destinations[name] = name
            values = self.evaluate(DESTINATIONS[operand])
        else:
            values = self.evaluate(OPERANDS[operand] if place == "np" else f"{operand}_np")
        return {k: put(a) for k, a in values.items()} if isinstance(values, dict) else put(values)

    def _import(self, name: str) -> Any:
        if name in GPU_MODULES and not self._on_gpu:
            absent()
        try:
            return importlib.import_module(MODULES[name])
        except ImportError as error:
            raise Absent(re.sub(r"\..*", "", error.name or MODULES[name])) from error
