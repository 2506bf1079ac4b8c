"""Other libraries on our pools. A plug-in cannot be removed, so it gets a process of its own."""

import contextlib
import importlib.util
from dataclasses import dataclass, replace
from typing import Any

import pykernels as pk
from benchmarks.sweep.case import EACH, ENDS, ONCE, Case, Shape
from benchmarks.sweep.operands import Absent, Operands
from benchmarks.sweep.statements import Statement
from pykernels.cli.bench.driver import Driver
from pykernels.cli.bench.servers import Server
from pykernels.cli.common import system
from pykernels.cli.common.errors import CommandError, WrongBytesError, one_line

RECIPES = {
    "card": "gpu if on_gpu else absent()",
    "core_device": "[d := core.Device(device), d.set_current()][0]",
    "core_stream": "core_device.create_stream()",
    "resource": "our_core.PoolMemoryResource()",
    "round_trip": "lambda x: protocol.deserialize(*protocol.serialize(x, ('dask', 'pickle')))",
}
ERRORS = {kind.__name__: kind for kind in (Absent, WrongBytesError)}


def _unchanged(
    label: str, source: str, want: str | None = None, shapes: tuple[Shape, ...] = ONCE
) -> Case:
    return Case(f"plug-in: {label}", source, [source], want, shapes)


# fmt: off
_CASES = [
    _unchanged("torch.empty", "torch.empty((m, n), device=card)", "blank", ENDS),
    _unchanged("tensor + tensor", "card; x_torch + x_torch", "x_np + x_np", EACH),
    _unchanged("torch, side stream", "with cuda.stream(torch_stream): torch.empty(n, device=card)"),
    _unchanged("record_stream", "torch.empty((m, n), device=card).record_stream(torch_stream)"),
    _unchanged("memory_allocated", "cuda.memory_allocated()"),
    _unchanged("empty_cache", "torch.empty(1 << 26, device=card); cuda.empty_cache()"),
    _unchanged("cupy.empty", "cupy.empty((m, n), 'f4')", "blank", ENDS),
    _unchanged("cupy's copy", "x_cupy.copy()", "x_np", EACH),
    _unchanged("cupy.asarray", "cupy.asarray(x_np)", "x_np", EACH),
    _unchanged("CuPy, side stream", "with cupy_stream: cupy.empty((m, n), 'f4')"),
    _unchanged("empty_pinned", "cupyx.empty_pinned((m, n), 'f4')", "blank"),
    Case("cuda.core: allocate, close", "resource.allocate(nbytes, stream=core_stream).close()",
         ["core_device.allocate(nbytes, stream=core_stream).close()"]),
    Case("cuda.core: as_core_buffer", "core_device; our_core.as_core_buffer(lent_pk)",
         ["core_device; core.Buffer.from_handle(x_cupy.data.ptr, nbytes, owner=x_cupy)"]),
    Case("Dask: a round trip", "our_dask; round_trip(x_pk)",
         ["round_trip(x_cupy)", "round_trip(x_torch)"], "x_np", EACH),
]
# fmt: on
CASES = [replace(case, route="plug-in") for case in _CASES]


class Worker:
    """Holds one statement at a time, in the process that has the plug-ins."""

    def __init__(self, device: int) -> None:
        system.select_device(device)
        self._device = device
        self._driver = Driver(device) if pk.backend() == "cuda" else None
        if self._driver and (libraries := [*filter(importlib.util.find_spec, ("torch", "cupy"))]):
            pk.integrations.install(*libraries)
        self._stack = contextlib.ExitStack()

    def attempt(self, method: str, *arguments: Any) -> dict[str, Any]:
        try:
            target = self if method == "load" else self._statement
            return {"value": getattr(target, method)(*arguments)}
        except Exception as error:  # it is that row's failure alone
            return {"error": type(error).__name__, "message": one_line(error)}

    def load(self, source: str, m: int, n: int) -> None:
        self._stack.close()
        operands = Operands((m, n), self._device, self._driver, RECIPES)
        self._statement = Statement(source, self._stack.enter_context(operands))


@dataclass(frozen=True)
class Remote:
    """The Worker's statement."""

    server: Server

    def ask(self, *request: object) -> Any:
        answer = self.server.ask("attempt", *request)
        if "error" in answer:
            raise ERRORS.get(answer["error"], CommandError)(answer["message"])
        return answer["value"]

    def seconds(self, count: int) -> float:
        return float(self.ask("seconds", count))

    def check(self, want: str) -> None:
        self.ask("check", want)
