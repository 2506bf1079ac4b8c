"""Copies by one installation, in a process of its own.

The installation may be any release, so this uses only what the first one had, and nothing of the
benchmark's runner.
"""

import ctypes
import functools
import itertools
import mmap
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pykernels as pk

Bytes = NDArray[np.uint8]
# The seconds and the CPU seconds of one copy, and whether the bytes were right.
Answer = tuple[float, float, bool]

PIECE_BYTES = 4 << 20  # what one thread fills or compares at a time
PAGE = 4096
# Workers spin briefly after a copy, and the kernel books a thread's time only when it stops.
SETTLE_SECONDS = 0.001


class _Clock:
    """Adds up the time spent inside its `with`."""

    def __init__(self) -> None:
        self._seconds = self._cpu_seconds = 0.0

    def __enter__(self) -> None:
        self._cpu_seconds -= time.process_time()
        self._seconds -= time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._seconds += time.perf_counter()
        time.sleep(SETTLE_SECONDS)
        self._cpu_seconds += time.process_time()

    def answer(self, copies: int, right: bool) -> Answer:
        return self._seconds / copies, self._cpu_seconds / copies, right


def _pieces(array: Bytes) -> list[Bytes]:
    return [array[at : at + PIECE_BYTES] for at in range(0, array.size, PIECE_BYTES)]


def _check_and_spoil(found: Bytes, expected: Bytes) -> bool:
    """Afterwards every page is wrong, so that the next copy cannot pass by doing nothing."""
    right = np.array_equal(found.view(np.uint64), expected.view(np.uint64))
    found[::PAGE] = ~expected[::PAGE]
    return right


class Copier:
    """Copies go through consecutive slices of `span` bytes, so that the caches do not help."""

    def __init__(self, device: int, span: int) -> None:
        self._check(pk.lib.pk_set_device(device))
        self._threads = ThreadPoolExecutor(min(16, len(os.sched_getaffinity(0))))
        self._data, self._back = np.empty(span, np.uint8), np.empty(span, np.uint8)
        for array in self._data, self._back:
            fills = self._threads.map(
                lambda piece: np.random.default_rng().random(out=piece.view(np.float64)),
                _pieces(array),
            )
            list(fills)
        self._stream = pk.Stream(device=device)
        self._handle = pk.ffi.cast("pk_stream", self._stream.handle)
        self._source = pk.to_device(self._data, stream=self._stream)
        self._target = pk.empty(span, np.uint8, stream=self._stream)
        self._stream.synchronize()

    @staticmethod
    def _check(status: int) -> None:
        if status:
            raise RuntimeError(pk.ffi.string(pk.lib.pk_last_error()).decode())

    def _run(self, dst: int, src: int, nbytes: int, count: int, wait: bool) -> Callable[[], None]:
        """A call that copies `count` slices, and waits after each or only after the last."""
        to, start = pk.ffi.cast("char*", dst), pk.ffi.cast("char*", src)
        ends = [(to + n * nbytes, start + n * nbytes) for n in range(count)]
        copy, finish, stream = pk.lib.pk_memcpy, pk.lib.pk_stream_synchronize, self._handle

        def run() -> None:
            for to, start in ends:
                if status := copy(to, start, nbytes, stream) or (wait and finish(stream)):
                    self._check(status)
            self._check(finish(stream))

        return run

    def _right(self, found: Sequence[Bytes], expected: Sequence[Bytes]) -> bool:
        ends = ([piece for array in end for piece in _pieces(array)] for end in (found, expected))
        same_sizes = [a.size for a in found] == [a.size for a in expected]
        return same_sizes and all(list(self._threads.map(_check_and_spoil, *ends)))

    def _arrived(self, found: Bytes) -> bool:
        return self._right([found], [self._data[: found.size]])

    def ready(self) -> str:
        return str(pk.library_path())

    def download(self, nbytes: int, passes: int) -> Answer:
        """Back to back into memory that is in use, after a pass that is not timed."""
        count, clock = self._data.size // nbytes, _Clock()
        run = self._run(self._back.ctypes.data, self._source.pointer, nbytes, count, wait=False)
        run()
        with clock:
            for _ in range(passes):
                run()
        return clock.answer(passes * count, self._arrived(self._back[: count * nbytes]))

    def upload(self, nbytes: int, count: int, wait: bool, passes: int = 1) -> Answer:
        clock, total = _Clock(), count * nbytes
        run = self._run(self._target.pointer, self._data.ctypes.data, nbytes, count, wait)
        with clock:
            for _ in range(passes):
                run()
        self._run(self._back.ctypes.data, self._target.pointer, total, 1, wait=True)()
        self._target.fill(0, stream=self._stream)
        self._stream.synchronize()
        return clock.answer(passes * count, self._arrived(self._back[:total]))

    def download_to_new(self, nbytes: int, count: int) -> Answer:
        """Into a mapping that was given no advice, as malloc's are. NumPy asks for huge pages."""
        clock, right = _Clock(), True
        for _ in range(count):
            memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
            address = np.frombuffer(memory, np.uint8).ctypes.data
            run = self._run(address, self._source.pointer, nbytes, 1, wait=False)
            with clock:
                run()
            # This array does not hold the mapping open, as one from frombuffer would.
            found = np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))
            right &= self._arrived(found)
            with clock:
                memory.close()
        return clock.answer(count, right)

    def make_state(self, device: str, sizes: list[int]) -> bool:
        """Returns False if this installation has no pykernels.torch."""
        # An import could find another installation's, since the package extends its own path.
        if not Path(pk.__file__).with_name("torch").exists():
            return False
        import torch

        import pykernels.torch as pkt

        starts = itertools.accumulate(sizes, initial=0)
        room = self._data.size - max(sizes) + PAGE
        self._expected = [self._data[at % room :][:n] for at, n in zip(starts, sizes, strict=False)]
        tensors = (torch.from_numpy(part).view(torch.float32) for part in self._expected)
        state = {str(n): tensor.to(device) for n, tensor in enumerate(tensors)}
        self._to_host: Callable[[], Any] = functools.partial(pkt.to, state, "cpu")
        if device == "cpu":  # where pkt.to returns the tensors themselves, which must not be spoilt
            self._to_host = lambda: {k: v.clone() for k, v in pkt.to(state, "cpu").items()}
        return True

    def state_to_host(self) -> Answer:
        ctypes.CDLL(None).malloc_trim(0)  # or the last round's memory would come back, warm
        with (clock := _Clock()):
            state = self._to_host()
        found = [tensor.numpy().view(np.uint8) for tensor in state.values()]
        return clock.answer(1, self._right(found, self._expected))
