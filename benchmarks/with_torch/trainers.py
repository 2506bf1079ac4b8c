"""One training process for each allocator, since torch cannot change its own once it is in use."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import pykernels as pk
from pykernels.cli.bench import servers
from pykernels.cli.bench.report import OURS

DEFAULT, EXPANDABLE = "torch", "expandable"
ALLOCATORS = (OURS, DEFAULT, EXPANDABLE)


@dataclass(frozen=True)
class Pass:
    """One run through the model's sequence lengths."""

    losses: list[float]
    step_seconds: float
    peak_reserved: int  # since the process began


@dataclass(frozen=True)
class Trainer:
    allocator: str
    server: servers.Server

    def begin(self, batch: int) -> None:
        self.server.send("train", batch)

    def finish(self) -> Pass:
        return Pass(**self.server.receive())


@contextlib.contextmanager
def started(device: int) -> Iterator[list[Trainer]]:
    with contextlib.ExitStack() as stack:
        worker = f"{__name__}:Worker"
        starts = {a: servers.started(a, worker, [a, device], _environment(a)) for a in ALLOCATORS}
        yield [Trainer(name, stack.enter_context(start)) for name, start in starts.items()]


def train_together(trainers: list[Trainer], batch: int) -> dict[str, Pass]:
    """A pass of each, at the same time, so the times mean nothing."""
    for trainer in trainers:
        trainer.begin(batch)
    return {trainer.allocator: trainer.finish() for trainer in trainers}


def _environment(allocator: str) -> dict[str, str]:
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_ALLOC_CONF")}
    environment["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # for results that repeat
    if allocator == EXPANDABLE:
        environment["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    return environment


class Worker:
    def __init__(self, allocator: str, device: int) -> None:
        import torch

        from benchmarks.with_torch.transformer import Transformer

        self._peak = torch.cuda.max_memory_reserved
        if allocator == OURS:
            pk.integrations.install("torch")
            self._peak = lambda: pk.default_pool("device", device).stats().peak_reserved
        torch.cuda.set_device(device)
        self._model = Transformer("cuda")

    def train(self, batch: int) -> object:
        start = time.perf_counter()
        losses = self._model.train(batch)
        return asdict(Pass(losses, (time.perf_counter() - start) / len(losses), self._peak()))
