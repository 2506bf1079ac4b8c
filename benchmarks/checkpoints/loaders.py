"""One loader in a process of its own, so that its first load is a first."""

import functools
import json
import mmap
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import pykernels as pk
from pykernels.cli.bench import native
from pykernels.cli.bench.race import timed

THREADS = 16
DIRECT_BYTES = 4 << 20
# A load is checked in parts, so that the loaders fit on a card of 80 GB together.
CHECKED_PARTS = 27

Load = Callable[[str], Any]


def _data_start(path: str) -> int:
    with open(path, "rb") as file:
        return 8 + int.from_bytes(file.read(8), "little")


def _ours(device: str) -> Load:
    return functools.partial(pk.load, device=None if device == "cpu" else device)


def _ours_in_torch(device: str) -> Load:
    import pykernels.torch as pkt

    return functools.partial(pkt.load, device=device)


def _safetensors(device: str) -> Load:
    from safetensors.torch import load_file

    return functools.partial(load_file, device=device)


def _prefetching(device: str) -> Load:
    import safetensors

    if not hasattr(safetensors.safe_open, "prefetch"):
        raise ImportError(f"safetensors {safetensors.__version__} has no prefetch")

    def load(path: str) -> Any:
        with safetensors.safe_open(path, "pt", device=device) as file:
            return dict(file.prefetch(threads=THREADS))

    return load


def _instanttensor(device: str, backend: str) -> Load:
    os.environ["INSTANTTENSOR_BACKEND"] = backend
    import instanttensor

    def load(path: str) -> Any:
        with instanttensor.safe_open(path, framework="pt", device=device) as file:
            return dict(file.tensors())

    return load


def _kvikio(device: str) -> Load:
    """It fills one buffer with one call, and the tensors are views of that."""
    os.environ.setdefault("KVIKIO_NTHREADS", str(THREADS))
    os.environ.setdefault("KVIKIO_COMPAT_MODE", "ON")
    import kvikio
    import torch

    def load(path: str) -> Any:
        start = _data_start(path)
        count = (os.path.getsize(path) - start) // 2
        whole = torch.empty(count, dtype=torch.float16, device=device)
        with open(path, "rb") as file:
            header = json.loads(file.read(start)[8:])
        with kvikio.CuFile(path, "r") as data:
            data.read(whole.view(torch.uint8), file_offset=start)
        entries = header.items()
        sizes = [(entry["data_offsets"][1] - entry["data_offsets"][0]) // 2 for _, entry in entries]
        parts = zip(entries, whole.split(sizes), strict=True)
        return {name: part.view(entry["shape"]) for (name, entry), part in parts}

    return load


LOADERS: dict[str, Callable[[str], Load]] = {
    "pykernels": _ours,
    "pykernels torch": _ours_in_torch,
    "safetensors": _safetensors,
    "safetensors prefetch": _prefetching,
    "InstantTensor buffered": functools.partial(_instanttensor, backend="BUFFERED"),
    "InstantTensor mapped": functools.partial(_instanttensor, backend="MMAP"),
    "kvikio": _kvikio,
}


def read_directly(path: str) -> float:
    """Return the seconds that reading the file takes past the page cache, into nothing."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
    offsets = iter(range(0, os.path.getsize(path), DIRECT_BYTES))

    def read(_: int) -> None:
        with mmap.mmap(-1, DIRECT_BYTES, mmap.MAP_PRIVATE) as buffer:
            buffer.madvise(mmap.MADV_HUGEPAGE)
            for offset in offsets:
                os.preadv(fd, [buffer], offset)

    try:
        start = time.perf_counter()
        with ThreadPoolExecutor(THREADS) as threads:
            list(threads.map(read, range(THREADS)))
        return time.perf_counter() - start
    finally:
        os.close(fd)


def _same_data(a: str, b: str) -> bool:
    x, y = (np.memmap(path, mode="r", offset=_data_start(path)) for path in (a, b))
    return (
        x.size == y.size and native.first_difference(x.ctypes.data, y.ctypes.data, x.size) is None
    )


class Loader:
    """The tensors' names sort in the order of their data."""

    def __init__(self, name: str, device: str) -> None:
        self._name, self._device = name, device
        self._expected: dict[str, Any] = {}

    def start(self, *paths: str) -> str:
        """Return why it cannot take part, if it cannot."""
        import torch

        try:
            self._load = LOADERS[self._name](self._device)
        except Exception as error:  # a peer may raise anything
            return str(error).partition("\n")[0] or type(error).__name__
        for path in paths:
            data = np.memmap(path, mode="c", offset=_data_start(path))
            self._expected[path] = torch.from_numpy(data).to(self._device, copy=True)
        return ""

    def _timed(self, work: Callable[[], Any]) -> tuple[Any, float]:
        import torch

        on_host = self._device == "cpu"
        result, sample = timed(work, lambda: on_host or torch.cuda.synchronize(self._device))
        return result, sample.seconds

    def load(self, path: str) -> float | None:
        """Return the seconds, or None for wrong bytes."""
        import torch

        loaded, seconds = self._timed(lambda: self._load(path))
        pieces = [loaded[name] for name in sorted(loaded)]
        step, rest = -(-len(pieces) // CHECKED_PARTS), self._expected[path]
        for first in range(0, len(pieces), step):
            part = self._take_bytes(pieces[first : first + step])
            if not torch.equal(part, rest[: len(part)]):
                return None
            rest = rest[len(part) :]
        return seconds if len(rest) == 0 else None

    def _take_bytes(self, pieces: list[Any]) -> Any:
        """Return them joined, and leave zeros for the next load, which gets this memory."""
        import torch

        if isinstance(pieces[0], pk.MemoryBuffer):  # an export would delay the blocks' reuse
            ends = np.cumsum([piece.nbytes for piece in pieces])
            joined = torch.empty(int(ends[-1]), dtype=torch.uint8, device=self._device)
            flat, rooms = [piece.view("u1").reshape(-1) for piece in pieces], pk.as_buffer(joined)
            pk.copy_many(
                [rooms[end - len(p) : end] for p, end in zip(flat, ends, strict=True)], flat
            )
            for piece in flat:
                piece.fill(0)
            return joined
        flat = [piece.reshape(-1).view(torch.uint8) for piece in pieces]
        joined = torch.cat(flat)
        if self._device != "cpu":
            torch._foreach_zero_(flat)
        return joined

    def save(self, source: str, target: str) -> float | None:
        state = self._load(source)

        def by_safetensors() -> None:
            from safetensors.torch import save_file

            save_file(state, target)
            with open(target, "rb") as file:
                os.fsync(file.fileno())

        ours = functools.partial(pk.save, target, dict(sorted(state.items())))
        _, seconds = self._timed(ours if self._name == "pykernels" else by_safetensors)
        right = _same_data(source, target)
        os.unlink(target)
        return seconds if right else None
