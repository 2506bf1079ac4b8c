"""The `torch` section: pykernels.torch against torch's own calls. It imports torch."""

import copy
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader

import pykernels as pk
import pykernels.torch as pkt
from pykernels.cli.bench import native
from pykernels.cli.bench.race import Contender, Sample, race, timed
from pykernels.cli.bench.report import OURS, Role, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units
from pykernels.cli.common.errors import WrongBytesError

MANY, ROWS, SMALL_BYTES, TINY_BYTES, TINY_REPEATS = 10_000, 1000, 4096, 1024, 1000
LAYERS, WIDTH = 8, 2048  # 1.6 GB of float32
BATCH_SHAPE, BATCHES, WORKERS = (64, 3, 224, 224), 32, 4

Call = Callable[[], Any]


def _noise(*shape: int) -> Any:
    """Random bits, as integers that compare equal to themselves."""
    tensor = torch.empty(shape, dtype=torch.int32)
    native.fill_random(tensor.data_ptr(), tensor.nbytes)
    return tensor


class _Opaque(list[Any]):
    """For all that prefetch knows, it overwrites a batch when it is asked for the next."""


class _Races:
    def __init__(self, session: Session, device: Any) -> None:
        self._session, self._device = session, device
        self._scale = min(1, session.plan.region_bytes / 2**31)

    def _finish(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def _row(
        self,
        case: str,
        nbytes: int | None,
        calls: dict[str, Call],
        is_right: Callable[[str, Any], bool],
        repeats: int = 1,
        other: Role = "baseline",
    ) -> Row:
        def contender(name: str, call: Call) -> Contender:
            def run(_: int) -> Sample:
                result, sample = timed(call, self._finish, repeats)
                if not is_right(name, result):
                    raise WrongBytesError(f"'{case}' gave wrong values with {name}.")
                return Sample(sample.seconds)  # the CPU time would leave out a loader's workers

            return Contender(name, "ours" if name == OURS else other, run)

        self._session.progress(case)
        plan = replace(self._session.plan, row_seconds=3 * self._session.plan.row_seconds)
        return Row(case, race([contender(*pair) for pair in calls.items()], plan), nbytes)

    def module(self) -> Row:
        width = int(WIDTH * self._scale**0.5) // 8 * 8
        layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, device="meta")
        model = torch.nn.Sequential(*(copy.deepcopy(layer) for _ in range(LAYERS)))
        expected = [_noise(*p.shape) for p in model.to_empty(device="cpu").parameters()]
        for parameter, bits in zip(model.parameters(), expected, strict=True):
            parameter.data = bits.clone().view(torch.float32)
        # Each has a model of its own, so that it frees only memory that it has allocated.
        ours, device = copy.deepcopy(model), self._device
        calls = {
            OURS: lambda: pkt.to(pkt.to(ours, device), "cpu"),
            "torch": lambda: model.to(device).cpu(),
        }

        def is_right(_: str, moved: Any) -> bool:
            found = (parameter.data.view(torch.int32) for parameter in moved.parameters())
            return all(map(torch.equal, found, expected))

        nbytes = sum(bits.nbytes for bits in expected)
        return self._row(f"a module of {units.size(nbytes)}, and back", 2 * nbytes, calls, is_right)

    def many(self) -> Row:
        whole, device = _noise(int(MANY * self._scale), SMALL_BYTES // 4), self._device
        tensors = [row.clone() for row in whole]
        calls = {
            OURS: lambda: pkt.to(tensors, device),
            "torch": lambda: [tensor.to(device) for tensor in tensors],
        }

        def is_right(_: str, moved: list[Any]) -> bool:
            right = torch.equal(torch.stack(moved).cpu(), whole)
            if device.type == "cuda":  # the next results get this memory
                torch._foreach_zero_(moved)
            return bool(right)

        return self._row(f"{len(tensors):,} tensors of 4 KiB", whole.nbytes, calls, is_right)

    def tiny(self) -> Row:
        tensor, device = _noise(TINY_BYTES // 4), self._device
        calls = {OURS: lambda: pkt.to(tensor, device), "torch": lambda: tensor.to(device)}
        return self._row(
            "one tensor of 1 KiB",
            None,
            calls,
            lambda _, moved: torch.equal(moved.cpu(), tensor),
            TINY_REPEATS,
        )

    def row_views(self) -> Row:
        source = _noise(ROWS, SMALL_BYTES // 4)
        tensor = torch.zeros_like(source, device=self._device)
        pageable, buffer = (
            pk.empty(source.shape, "i4", space="pageable"),
            pk.zeros(source.shape, "i4"),
        )
        pk.copy(pageable, source)
        tensors, buffers = (list(tensor), list(source)), (list(buffer), list(pageable))
        calls = {
            OURS: lambda: pk.copy_many(*tensors),
            "our buffers": lambda: pk.copy_many(*buffers),
        }

        def is_right(name: str, _: None) -> bool:
            result = pk.as_buffer(tensor if name == OURS else buffer)
            right = torch.equal(torch.from_numpy(result.to_numpy()), source)
            result.fill(0)
            return bool(right)

        case = f"copy_many on {ROWS:,} row views"
        return self._row(case, source.nbytes, calls, is_right, repeats=20, other="limit")

    def epoch(self, workers: int, kind: type[list[Any]] = list) -> Row:
        """The batches are ready made, so that the copies are all there is to do."""
        batches = [_noise(*BATCH_SHAPE) for _ in range(max(2, int(BATCHES * self._scale)))]
        expected, device = [int(batch.sum()) for batch in batches], self._device
        if workers:
            batches = [batch.share_memory_() for batch in batches]
        options = {"batch_size": None, "num_workers": workers, "persistent_workers": workers > 0}
        ours = pkt.prefetch(DataLoader(kind(batches), **options), device)
        pinning = DataLoader(batches, pin_memory=device.type == "cuda", **options)
        calls = {
            OURS: lambda: [batch.sum() for batch in ours],
            "torch": lambda: [batch.to(device, non_blocking=True).sum() for batch in pinning],
        }
        return self._row(
            f"an epoch, {workers} loader workers" + ("" if kind is list else ", opaque dataset"),
            sum(batch.nbytes for batch in batches),
            calls,
            lambda _, sums: list(map(int, sums)) == expected,
        )


def measure(session: Session) -> Iterator[Table]:
    races = _Races(session, torch.device(f"cuda:{session.device.index}" if session.gpu else "cpu"))
    rows = [races.module(), races.many(), races.tiny(), races.row_views(), races.epoch(0)]
    rows.append(races.epoch(0, _Opaque))
    if shutil.disk_usage("/dev/shm").free > 2 * session.plan.region_bytes:
        rows.append(races.epoch(WORKERS))
    else:
        session.note("/dev/shm is too small for an epoch with loader workers.")
    yield Table("torch", "Tensors to the device, by pykernels.torch", "seconds", rows)
