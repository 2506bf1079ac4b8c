"""Statements of C calls, which the loop of csrc/bench/timed_calls.cpp makes.

The statement runs once in Python, where each C function only records its call. An array stands for
its address, a Cell for an output, and `cell[0]` for what the cell holds when that call is made.
"""

import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import pykernels as pk
from benchmarks.sweep.operands import free_names
from benchmarks.sweep.statements import Statement
from pykernels.cli.bench import native
from pykernels.cli.common.errors import CommandError
from pykernels.cli.common.installation import installed_path

FUNCTION = re.compile(r"pk_|_[A-Z]|cu[A-Z]|libc_|offload_")
# These return nothing, or something other than a status.
NO_STATUS = re.compile(r"offload_|libc_(?!madvise)|pk_transfer_destroy")
MAX_ARGUMENTS = 8
CELL_BYTES = 64


class Cell:
    def __init__(self) -> None:
        self.memory = np.zeros(CELL_BYTES, np.uint8)

    def __getitem__(self, _: int) -> "Held":
        return Held(self)

    def __setitem__(self, _: int, call: "Call") -> None:
        call.result = self


@dataclass
class Held:
    cell: Cell


@dataclass
class Call:
    function: int
    arguments: tuple[Any, ...]  # which this keeps alive
    result: Cell | None

    def words(self) -> list[int]:
        padding = [0] * (MAX_ARGUMENTS - len(self.arguments))
        indirect = sum(isinstance(a, Held) << i for i, a in enumerate(self.arguments))
        return [self.function, *map(word, self.arguments), *padding, indirect, word(self.result)]


def word(value: Any) -> int:
    """What C is given for an argument."""
    if isinstance(value, Held | Cell):
        return word(value.cell if isinstance(value, Held) else value.memory)
    if isinstance(value, np.ndarray):
        return int(value.ctypes.data)
    if isinstance(value, pk.MemoryBuffer):
        return value.pointer
    if isinstance(value, pk.ffi.CData):
        return int(pk.ffi.cast("uintptr_t", value))
    return int(value.data_ptr() if hasattr(value, "data_ptr") else value or 0) % 2**64


class CStatement(Statement):
    def _compile(self) -> Callable[[int], Any]:
        def record(function: int, status: bool, *arguments: Any) -> Call:
            calls.append(Call(function, arguments, None if status else Cell()))
            return calls[-1]

        calls: list[Call] = []
        functions = {
            name: partial(record, self._address(name), not NO_STATUS.match(name))
            for name in filter(FUNCTION.match, free_names(self._source))
        }
        self._operands.provide(self._source, *functions)
        exec(self._source, self._operands.names | functions)
        program = np.array([call.words() for call in calls], np.uint64)
        repeat = partial(
            native.library().pk_bench_repeat_calls, program.ctypes.data_as(ctypes.c_void_p)
        )

        def loop(count: int) -> None:
            if status := repeat(len(calls), count):
                raise CommandError(f"A call gave error {status}.")

        return loop

    def _address(self, name: str) -> int:
        if name.startswith("cu"):
            return int(self._operands.evaluate("driver").function(name))
        path: object = None if name.startswith("libc_") else pk.library_path()
        if name.startswith("offload_"):
            path = installed_path("lib/libpykernels_cp2k.so")
        function = ctypes.CDLL(str(path) if path else None)[name.removeprefix("libc_")]
        return ctypes.cast(function, ctypes.c_void_p).value or 0
