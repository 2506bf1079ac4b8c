"""Large pageable uploads in a process of their own, whose environment sets the threads."""

import numpy as np

import pykernels as pk
from pykernels.cli.bench import native
from pykernels.cli.bench.race import timed
from pykernels.cli.bench.regions import random_array


class Copier:
    def __init__(self, device: int, nbytes: int) -> None:
        self._data, self._back = random_array(nbytes), np.empty(nbytes, np.uint8)
        self._buffer = pk.zeros(nbytes, np.uint8, device=device)

    def upload(self, passes: int) -> tuple[float, float | None, bool]:
        _, sample = timed(lambda: pk.copy(self._buffer, self._data), pk.synchronize, passes)
        pk.copy(self._back, self._buffer)
        self._buffer.fill(0)
        addresses = self._back.ctypes.data, self._data.ctypes.data
        right = native.first_difference(*addresses, self._data.nbytes) is None
        return sample.seconds, sample.cpu_seconds, right
