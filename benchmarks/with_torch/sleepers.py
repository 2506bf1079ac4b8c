"""One way to put torch's tensors away and back, in a process of its own. It imports torch."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

import pykernels as pk
import pykernels.torch as pkt
from pykernels.cli.bench.race import timed

TENSORS = 128


class Method(NamedTuple):
    scope: Callable[[], Any]
    suspend: Callable[[], object]
    resume: Callable[[], object]


def _ours(_: list[Any]) -> Method:
    pool = pk.Pool(device=torch.cuda.current_device())
    return Method(lambda: pkt.use_pool(pool), pool.suspend, pool.resume)


def _saver(_: list[Any]) -> Method:
    from torch_memory_saver import torch_memory_saver as saver

    saver.hook_mode = "torch"
    return Method(lambda: saver.region(enable_cpu_backup=True), saver.pause, saver.resume)


def _by_hand(tensors: list[Any]) -> Method:
    """The addresses change, and the host's memory stays pinned."""
    pinned: list[Any] = []

    def suspend() -> None:
        pinned[:] = pinned or [torch.empty_like(t, device="cpu", pin_memory=True) for t in tensors]
        torch._foreach_copy_(pinned, tensors, non_blocking=True)
        torch.cuda.synchronize()
        tensors.clear()
        torch.cuda.empty_cache()

    def resume() -> None:
        tensors[:] = [kept.cuda(non_blocking=True) for kept in pinned]

    return Method(contextlib.nullcontext, suspend, resume)


METHODS = {"pykernels": _ours, "torch_memory_saver": _saver, "pinned by hand": _by_hand}


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


class Sleeper:
    def __init__(self, name: str, device: int, nbytes: int) -> None:
        torch.cuda.set_device(device)
        self._tensors: list[Any] = []
        self._method = METHODS[name](self._tensors)
        self._shape = (nbytes // TENSORS // 4,)
        self._rounds = self._resident = 0
        with self._method.scope():
            self._tensors += [torch.empty(self._shape, device="cuda") for _ in range(TENSORS)]

    def _noise(self, index: int) -> Any:
        torch.manual_seed(self._rounds * TENSORS + index)
        return torch.rand(self._shape, device="cuda")

    def fill(self) -> None:
        self._rounds += 1
        for index, tensor in enumerate(self._tensors):
            tensor.copy_(self._noise(index))
        torch.cuda.empty_cache()
        self._resident = self._resident or _resident_bytes()

    def time(self, step: str) -> float:
        return timed(getattr(self._method, step), torch.cuda.synchronize)[1].seconds

    def check(self) -> tuple[bool, int]:
        """Whether the tensors are right, and how much more host memory the process holds."""
        grown = _resident_bytes() - self._resident
        right = all(torch.equal(t, self._noise(i)) for i, t in enumerate(self._tensors))
        return right and len(self._tensors) == TENSORS, grown
