"""The memory that copies run between, and the check of what they wrote."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import pykernels as pk
from pykernels.cli.bench import native
from pykernels.cli.bench.native import Copier
from pykernels.cli.bench.plan import MIB
from pykernels.cli.common.errors import WrongBytesError

Space = Literal["pageable", "pinned", "device"]
Bytes = NDArray[np.uint8]

PAGE = 4096
# Room to start even the largest copy at many different places.
SLACK_BYTES = 8 * MIB
# Device results come back in pieces of this size, enough to occupy every comparing thread.
READ_BACK_BYTES = 64 * MIB


def _round_up(nbytes: int) -> int:
    return -(-nbytes // PAGE) * PAGE


@dataclass
class Region:
    """Memory handed out in rotation, so that a slice has left the caches before its next use."""

    address: int
    nbytes: int
    owner: object
    cursor: int = 0

    def take(self, nbytes: int) -> int:
        """The offset of the next slice."""
        offset = self.cursor if self.cursor + nbytes <= self.nbytes else 0
        self.cursor = offset + _round_up(nbytes)
        return offset


def random_array(nbytes: int) -> Bytes:
    """Page-aligned NumPy memory, with every page touched."""
    raw = np.empty(nbytes + PAGE, np.uint8)
    array = raw[-raw.ctypes.data % PAGE :][:nbytes]
    native.fill_random(array.ctypes.data, nbytes)
    return array


def compare(
    what: str, address: int, expected: int, nbytes: int, reference: Copier, bounce: Region | None
) -> None:
    """Raises unless the bytes are equal. Those on a device are read back through `bounce`."""
    step = bounce.nbytes if bounce else nbytes
    for done in range(0, nbytes, step):
        found, length = address + done, min(step, nbytes - done)
        if bounce:
            reference.run(bounce.address, found, length)
            found = bounce.address
        wrong = native.first_difference(found, expected + done, length)
        if wrong is not None:
            raise WrongBytesError(
                f"WRONG BYTES from {what}: the first is at offset {done + wrong} of the "
                f"{nbytes} checked."
            )


class Regions:
    """A source and a destination region in each space, made on first use.

    Every source holds the same random `data`. No destination is ever given the same part of it
    at the same place twice, so a copy that does nothing cannot pass the check.
    """

    def __init__(self, region_bytes: int, reference: Copier) -> None:
        self._region_bytes = region_bytes
        self._reference = reference
        self._sources: dict[Space, Region] = {}
        self._destinations: dict[Space, Region] = {}
        self._shifts: defaultdict[Space | None, set[int]] = defaultdict(set)
        self.data = random_array(region_bytes + SLACK_BYTES)

    @functools.cached_property
    def output(self) -> Bytes:
        """The pageable destination."""
        return random_array(self.data.nbytes)

    @functools.cached_property
    def _read_back(self) -> Region:
        return self._allocate("pinned", min(READ_BACK_BYTES, self._region_bytes))

    def _allocate(self, space: Space, nbytes: int | None = None) -> Region:
        if nbytes is None:
            # Pinning is slow, and DMA gains little from the caches: one largest copy is enough.
            nbytes = self._region_bytes // (2 if space == "pinned" else 1) + SLACK_BYTES
        buffer = pk.empty(nbytes, np.uint8, space=space)
        if space == "pinned":
            native.fill_random(buffer.pointer, nbytes)
        return Region(buffer.pointer, nbytes, buffer)

    def load(self, region: Region) -> Region:
        """Makes a region a source, by giving it the start of the data."""
        self._reference.run(region.address, self.data.ctypes.data, region.nbytes)
        return region

    def source(self, space: Space) -> Region:
        if space not in self._sources:
            self._sources[space] = (
                Region(self.data.ctypes.data, self.data.nbytes, self.data)
                if space == "pageable"
                else self.load(self._allocate(space))
            )
        return self._sources[space]

    def destination(self, space: Space) -> Region:
        if space not in self._destinations:
            self._destinations[space] = (
                Region(self.output.ctypes.data, self.output.nbytes, self.output)
                if space == "pageable"
                else self._allocate(space)
            )
        return self._destinations[space]

    def offsets(self, dst: Space | None, source: Region, nbytes: int) -> tuple[int, int]:
        """The next (destination, source) offsets. `dst` is None for a newly allocated result."""
        to = self.destination(dst).take(nbytes) if dst else 0
        start = source.take(nbytes)
        places = (source.nbytes - nbytes) // PAGE + 1
        used = self._shifts[dst]
        for step in range(places):
            offset = (start // PAGE + step) % places * PAGE
            if offset - to not in used:
                used.add(offset - to)
                source.cursor = offset + _round_up(nbytes) + PAGE
                return to, offset
        raise AssertionError("The source region has too little slack for so many rounds.")

    def prepare_to_verify(self, space: Space) -> Region | None:
        """The buffer through which results in this space are read, if they need one."""
        return self._read_back if space == "device" else None

    def verify(self, what: str, space: Space, address: int, offset: int, nbytes: int) -> None:
        """Raises unless `address` holds data[offset:][:nbytes]. Uses no copy of the library's."""
        bounce = self.prepare_to_verify(space)
        compare(what, address, self.data.ctypes.data + offset, nbytes, self._reference, bounce)
