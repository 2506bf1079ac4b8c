"""One training process for each allocator, since torch cannot change its own once it is in use."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import IO

import pykernels as pk
from pykernels.cli.bench.isolated import MARK
from pykernels.cli.bench.report import OURS
from pykernels.cli.common.errors import CommandError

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
    process: "subprocess.Popen[str]"
    log: IO[str]

    def begin(self, batch: int) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # finish says why
            os.write(self.process.stdin.fileno(), b"%d\n" % batch)

    def finish(self) -> Pass:
        assert self.process.stdout
        for line in self.process.stdout:
            if MARK in line:
                return Pass(**json.loads(line.partition(MARK)[2]))
        status = self.process.wait()
        self.log.seek(0)
        last_words = " ".join(self.log.read().strip().splitlines()[-5:])
        raise CommandError(f"The '{self.allocator}' run ended with status {status}. {last_words}")


@contextlib.contextmanager
def started(device: int) -> Iterator[list[Trainer]]:
    """All start at once, so that their imports overlap."""
    with contextlib.ExitStack() as stack:
        trainers = []
        for allocator in ALLOCATORS:
            log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, allocator, str(device)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(allocator),
                text=True,
                errors="replace",
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            trainers.append(Trainer(allocator, process, log))
        yield trainers


def train_together(trainers: list[Trainer], batch: int) -> dict[str, Pass]:
    """A pass of each, at the same time, so the times mean nothing."""
    for trainer in trainers:
        trainer.begin(batch)
    return {trainer.allocator: trainer.finish() for trainer in trainers}


def _environment(allocator: str) -> dict[str, str]:
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_ALLOC_CONF")}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    environment["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # for results that repeat
    if allocator == EXPANDABLE:
        environment["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    return environment


def _serve(allocator: str, device: int) -> None:
    import torch

    from pykernels.cli.bench.transformer import Transformer

    if allocator == OURS:
        pk.integrations.install("torch")
    torch.cuda.set_device(device)
    model = Transformer("cuda")
    for line in sys.stdin:
        start = time.perf_counter()
        losses = model.train(int(line))
        seconds = (time.perf_counter() - start) / len(losses)
        if allocator == OURS:
            peak = pk.default_pool("device", device).stats().peak_reserved
        else:
            peak = torch.cuda.max_memory_reserved()
        print(MARK + json.dumps(asdict(Pass(losses, seconds, peak))), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
