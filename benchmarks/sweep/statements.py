"""Times a statement, and checks its result."""

import ast
import itertools
import os
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import pykernels as pk
from benchmarks.sweep.operands import Blank, Operands, free_names, leaves
from pykernels.cli.bench import native
from pykernels.cli.common.errors import WrongBytesError

_LOOP = """
def loop(_turns):
    result = None
    for _ in _turns:
        pass
    return result
"""


class Timed(Protocol):
    def seconds(self, count: int) -> float:
        """Of that many runs, and of the wait for the work that they leave on the device."""

    def check(self, want: str) -> None:
        """Runs once more, and raises WrongBytesError unless the result is `want`."""


class Statement:
    """Python source, compiled into the timing loop so that no wrapper is timed."""

    def __init__(self, source: str, operands: Operands) -> None:
        self._source, self._operands, self._finish = source, operands, operands.finish
        self._loop = self._compile()

    def _compile(self) -> Callable[[int], Any]:
        self._operands.provide(self._source)
        *body, last = ast.parse(self._source).body
        if isinstance(last, ast.Expr) and "result" not in self._source:
            last = ast.Assign([ast.Name("result", ast.Store())], last.value)
        module: Any = ast.parse(_LOOP)
        module.body[0].body[1].body = [*body, last]
        made: dict[str, Any] = {}
        exec(
            compile(ast.fix_missing_locations(module), "<sweep>", "exec"),
            self._operands.names,
            made,
        )
        return lambda count: made["loop"](itertools.repeat(None, count))

    def seconds(self, count: int) -> float:
        self._finish()
        start = time.perf_counter()
        self._loop(count)
        self._finish()
        return time.perf_counter() - start

    def check(self, want: str) -> None:
        name = self._operands.destination(self._source)
        destination = self._operands.names[name] if name else []
        for array in leaves(destination):
            array[...] = 0
        files = [name for name in free_names(self._source) if name.startswith("new_")]
        for file in files:
            os.remove(self._operands.names[file])
        self._finish()
        result = self._loop(1)
        self._finish()
        for file in files:
            result = self._operands.evaluate(f"{file.replace('new', 'read')}()")
        if hasattr(result, "state_dict"):
            result = result.state_dict()
        found = list(leaves(destination if name else result))
        wanted = list(leaves(self._operands.evaluate(want)))
        if len(found) != len(wanted) or not all(map(_same, map(on_host, found), wanted)):
            raise WrongBytesError(f"WRONG BYTES: the result is not `{want}`.")


def on_host(value: Any) -> NDArray[Any]:
    if isinstance(value, pk.MemoryBuffer):
        return value.to_numpy()
    if hasattr(value, "cpu"):
        value = value.detach().cpu().numpy()
    return np.asarray(value.get() if hasattr(value, "get") else value)


def _same(found: NDArray[Any], wanted: Any) -> bool:
    if not isinstance(wanted, Blank):
        wanted = np.asarray(wanted, order="C")
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return False
    if isinstance(wanted, Blank):
        return True
    found = np.asarray(found, order="C")
    if found.nbytes < 1 << 20:  # not worth starting threads
        return bool(found.tobytes() == wanted.tobytes())
    return native.first_difference(found.ctypes.data, wanted.ctypes.data, found.nbytes) is None
