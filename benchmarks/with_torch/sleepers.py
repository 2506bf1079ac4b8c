"""One way to put torch's tensors away and back, in a process of its own. It imports torch."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

import pykernels as pk
import pykernels.torch as pkt
from pykernels.cli.bench import servers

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


def _timed(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


class _Sleeper:
    def __init__(self, name: str, nbytes: int) -> None:
        self._tensors: list[Any] = []
        self._method = METHODS[name](self._tensors)
        self._shape = (nbytes // TENSORS // 4,)
        self._rounds = self._resident = 0
        with self._method.scope():
            self._tensors += [torch.empty(self._shape, device="cuda") for _ in range(TENSORS)]

    def _noise(self, index: int) -> Any:
        torch.manual_seed(self._rounds * TENSORS + index)
        return torch.rand(self._shape, device="cuda")

    def answer(self, step: str) -> Any:
        if step == "fill":
            self._rounds += 1
            for index, tensor in enumerate(self._tensors):
                tensor.copy_(self._noise(index))
            torch.cuda.empty_cache()
            self._resident = self._resident or _resident_bytes()
            return None
        if step == "check":
            grown = _resident_bytes() - self._resident
            right = all(torch.equal(t, self._noise(i)) for i, t in enumerate(self._tensors))
            return right and len(self._tensors) == TENSORS, grown
        return _timed(getattr(self._method, step))


if __name__ == "__main__":
    torch.cuda.set_device(int(sys.argv[2]))
    servers.serve(_Sleeper(sys.argv[1], int(sys.argv[3])).answer)
