"""Made-up sequences of allocations. A seed gives every contender, and every run, the same one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pykernels.cli.bench.heap import Steps, make_steps

# The device's alignment: anything smaller is the same request.
SMALLEST_BYTES = 256
# Live blocks in a mix: enough that frees come in no particular order, and leave holes.
WINDOW = 64


@dataclass(frozen=True)
class Workload:
    fill: Steps  # gives every slot a block
    cycle: Steps  # each step is a free and an allocation; repeated for as long as timing needs


class Mixer:
    """Draws sizes whose logarithms are uniform, so that each power of two is as common."""

    def __init__(self, largest: int, seed: int = 0) -> None:
        self._bounds = np.log([SMALLEST_BYTES, largest])
        self._random = np.random.default_rng(seed)

    def _sizes(self, count: int) -> NDArray[np.float64]:
        return np.rint(np.exp(self._random.uniform(self._bounds[0], self._bounds[1], count)))

    def fill(self, slots: int) -> Steps:
        return make_steps(np.arange(slots), self._sizes(slots))

    def replace(self, slots: int, pairs: int) -> Steps:
        """Replaces random blocks among the first `slots`."""
        return make_steps(self._random.integers(slots, size=pairs), self._sizes(pairs))


def mixed(largest: int, pairs: int, seed: int = 0) -> Workload:
    mixer = Mixer(largest, seed)
    return Workload(mixer.fill(WINDOW), mixer.replace(WINDOW, pairs))


def one_size(nbytes: int, pairs: int) -> Workload:
    return Workload(make_steps([0], nbytes), make_steps([0] * pairs, nbytes))
