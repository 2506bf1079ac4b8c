"""Large pageable copies in a process of their own, whose environment sets the threads."""

import sys
import time

import numpy as np

import pykernels as pk
from pykernels.cli.bench import native, servers
from pykernels.cli.bench.race import with_cpu_time


class _Copier:
    def __init__(self, device: int, nbytes: int) -> None:
        self._data, self._back = np.empty(nbytes, np.uint8), np.empty(nbytes, np.uint8)
        native.fill_random(self._data.ctypes.data, nbytes)
        self._buffer = pk.to_device(self._data, device=device)

    def answer(self, step: str, count: int = 0) -> object:
        """A direction gives its start, its end and its CPU time, and "check" whether it worked."""
        if step == "check":
            right = self._arrived()
            self._back[::4096] = ~self._data[::4096]
            return right
        if step == "spoil":
            self._buffer.fill(0)
            pk.synchronize()
            return None
        self._uploaded = step == "up"
        ends = (self._buffer, self._data) if self._uploaded else (self._back, self._buffer)

        def copies() -> tuple[float, float]:
            start = time.monotonic()  # one clock for all processes
            for _ in range(count):
                pk.copy(*ends)
            return start, time.monotonic()

        (start, end), cpu_seconds = with_cpu_time(copies)
        return start, end, cpu_seconds

    def _arrived(self) -> bool:
        if self._uploaded:
            pk.copy(self._back, self._buffer)
        addresses = self._back.ctypes.data, self._data.ctypes.data
        return native.first_difference(*addresses, self._data.nbytes) is None


if __name__ == "__main__":
    servers.serve(_Copier(*map(int, sys.argv[1:])).answer)
