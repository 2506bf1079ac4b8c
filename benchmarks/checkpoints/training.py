"""The `checkpoints` section: a model and its Adam state, saved in training and loaded again."""

import os
import shutil
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed.checkpoint as dcp
import torch.utils.serialization

import pykernels.torch as pkt
from pykernels._files import named_leaves
from pykernels.cli.bench.race import Sample, figure_of
from pykernels.cli.bench.report import OURS, Figure, Role, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units
from pykernels.cli.common.errors import CommandError, WrongBytesError

T = TypeVar("T")

# 27 layers of a transformer in float32, and Adam's two moments of each weight: 4.1 GB.
WIDTH, LAYERS, TOKENS = 1024, 27, (8, 512)
# With no GPU the section only shows that it works.
TINY_WIDTH, TINY_LAYERS, TINY_TOKENS = 32, 2, (2, 8)
# torch's saves take seconds each.
OUR_ROUNDS, THEIR_ROUNDS, USUAL_STEPS = 3, 2, 8


class Run:
    """A training run, and a copy of its state as it was last saved."""

    def __init__(self, device: torch.device) -> None:
        full = device.type == "cuda"
        width, layers = (WIDTH, LAYERS) if full else (TINY_WIDTH, TINY_LAYERS)
        layer = partial(torch.nn.TransformerEncoderLayer, width, 16, 4 * width, batch_first=True)
        self.device = device
        self.model = torch.nn.Sequential(*(layer(device=device) for _ in range(layers)))
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-5)
        self.batch = torch.randn(*(TOKENS if full else TINY_TOKENS), width, device=device)
        self.saved: dict[str, Any] = {}
        self.step()
        self.nbytes = sum(tensor.nbytes for tensor in _tensors(self.state()).values())

    def step(self) -> float:
        """Train once, and return the seconds."""
        start = time.perf_counter()
        self.optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=self.device.type == "cuda"):
            loss = (self.model(self.batch).float() - self.batch).square().mean()
        loss.backward()
        self.optimizer.step()
        loss.item()
        return time.perf_counter() - start

    def state(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "adam": self.optimizer.state_dict(), "step": 1}

    def time(self, call: Callable[[], T]) -> tuple[T, float]:
        self._synchronize()
        start = time.perf_counter()
        result = call()
        self._synchronize()
        return result, time.perf_counter() - start

    def time_save(self, save: Callable[[Any], T]) -> tuple[T, float]:
        state = self.state()
        self.saved = {name: tensor.clone() for name, tensor in _tensors(state).items()}
        return self.time(partial(save, state))

    def check(self, loaded: Any, who: str) -> None:
        found = _tensors(loaded)
        if found.keys() != self.saved.keys() or not all(
            torch.equal(_bits(found[name].to(right.device)), _bits(right))
            for name, right in self.saved.items()
        ):
            raise WrongBytesError(f"A checkpoint has other values with {who}.")

    def _synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def _tensors(state: Any) -> dict[str, Any]:
    return {name: leaf for name, leaf in named_leaves(state) if isinstance(leaf, torch.Tensor)}


def _bits(tensor: Any) -> Any:
    return tensor.reshape(-1).view(torch.uint8)


def _figure(name: str, role: Role, seconds: list[float]) -> Figure:
    return figure_of(name, role, list(map(Sample, seconds)))


def measure(session: Session) -> Iterator[Table]:
    run = Run(torch.device(f"cuda:{session.device.index}" if session.gpu else "cpu"))
    with tempfile.TemporaryDirectory(prefix="pykernels-") as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is")  # that there is one process
        if shutil.disk_usage(folder).free < 3 * run.nbytes:
            raise CommandError(f"It needs {units.size(3 * run.nbytes)} in {folder}; set TMPDIR.")
        path, sharded = os.path.join(folder, "state.pt"), os.path.join(folder, "dcp")
        stalls, steps = _in_background(run, path)
        theirs = _figure("dcp.async_save", "baseline", _through_dcp(run, sharded, None))
        staged = _figure(OURS, "ours", _through_dcp(run, sharded, pkt.Stager()))
        rows = [Row("save_async", [stalls, theirs]), Row("Stager", [staged, theirs])]
        title = f"The stall of a background save of {units.size(run.nbytes)}"
        yield Table("checkpoints/stall", title, "seconds", rows)
        yield Table("checkpoints/steps", "A training step during that write", "seconds", [steps])
        rows = [_save(run, path), _load(run, path)]
        yield Table("checkpoints/pt", "The same state as a .pt file", "seconds", rows)


def _in_background(run: Run, path: str) -> tuple[Figure, Row]:
    stalls, usual, during = [], [], []
    for _ in range(3):
        run.step()
    for _ in range(OUR_ROUNDS):
        usual.append(statistics.fmean(run.step() for _ in range(USUAL_STEPS)))
        pending, seconds = run.time_save(partial(pkt.save_async, path=path))
        steps = [run.step()]
        while not pending.done():
            steps.append(run.step())
        pending.wait()
        stalls.append(seconds)
        during.append(statistics.fmean(steps))  # a median would hide a few long ones
        run.check(pkt.load(path, run.device), "save_async")
    os.unlink(path)
    figures = [_figure(OURS, "ours", during), _figure("no save", "limit", usual)]
    return _figure(OURS, "ours", stalls), Row("step", figures)


def _through_dcp(run: Run, folder: str, stager: pkt.Stager | None) -> list[float]:
    """Only the stall is timed, so the files are not flushed. The first save is a warm-up."""
    dcp.async_save({"x": run.batch}, checkpoint_id=folder, async_stager=stager).result()
    stalls = []
    for _ in range(THEIR_ROUNDS):
        shutil.rmtree(folder)
        writer = dcp.FileSystemWriter(folder, sync_files=False, thread_count=4)
        save = partial(dcp.async_save, storage_writer=writer, async_stager=stager)
        future, seconds = run.time_save(save)
        run.step()
        future.result()
        stalls.append(seconds)
    if stager is not None:
        blank = {name: torch.zeros_like(tensor) for name, tensor in run.saved.items()}
        dcp.load(blank, checkpoint_id=folder)
        run.check(blank, "Stager")
    shutil.rmtree(folder)
    return stalls


def _save(run: Run, path: str) -> Row:
    def by_torch(state: Any, *, pinned: bool) -> None:
        with torch.utils.serialization.config.patch("save.use_pinned_memory_for_d2h", pinned):
            torch.save(state, path)
        with open(path, "rb") as file:
            os.fsync(file.fileno())

    def times(save: Callable[[Any], None], rounds: int) -> list[float]:
        seconds = []
        for _ in range(rounds):
            if os.path.exists(path):
                os.unlink(path)
            seconds.append(run.time_save(save)[1])
        return seconds

    figures = [_figure(OURS, "ours", times(partial(pkt.save, path=path), OUR_ROUNDS))]
    run.check(torch.load(path, "cpu", mmap=True), "pkt.save")
    for name, pinned in ("torch, pinned", True), ("torch", False):
        figures.append(_figure(name, "baseline", times(partial(by_torch, pinned=pinned), 1)))
    return Row("save, flushed", figures, run.nbytes)


def _load(run: Run, path: str) -> Row:
    """The file is torch's, and in the page cache."""
    loaders: dict[str, Callable[[], Any]] = {
        OURS: partial(pkt.load, path, run.device),
        "torch": partial(torch.load, path, run.device),
        "torch, mmap": partial(torch.load, path, run.device, mmap=True),
    }
    seconds: dict[str, list[float]] = {name: [] for name in loaders}
    for _ in range(OUR_ROUNDS):
        for name, load in loaders.items():
            loaded, taken = run.time(load)
            seconds[name].append(taken)
            run.check(loaded, name)
            del loaded
    figures = [_figure(n, "ours" if n == OURS else "baseline", seconds[n]) for n in loaders]
    return Row("load", figures, run.nbytes)
