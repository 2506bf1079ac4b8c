"""Reading arrays from one file: straight to their places, or piece by piece through scratch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.dtypes import DTYPE_NAMES
from . import pieces, transfer
from .contents import Contents
from .library import Library
from .stored import Element, Stored

_CAST_IN_PLACE = set(DTYPE_NAMES.values())


class Targets(NamedTuple):
    """Where the arrays of one file go."""

    contents: Contents
    arrays: list[Any]
    pointers: NDArray[np.int64]
    """0 unless the file's elements can go there as they are, in C order."""


class Piece(NamedTuple):
    """A part of an array that has been read into the scratch array."""

    owner: Any
    key: pieces.Key
    """Which part it is."""
    packed: Stored
    """Where it lies in the scratch array."""


class Reader:
    """Queues reads. `consume` gets the scratch array and its pieces before they are overwritten."""

    def __init__(
        self,
        ranges: transfer.Ranges,
        make_scratch: Callable[[int, int | None], tuple[Any, int]],
        consume: Callable[[Any, list[Piece]], None],
    ) -> None:
        self._ranges, self._consume = ranges, consume
        self._scratch = transfer.Scratch(make_scratch)
        self._waiting: list[Piece] = []

    def read_runs(self, runs: pieces.Runs, pointer: int) -> None:
        for offsets in runs.offsets(transfer.MOST_RANGES):
            self._ranges.add(pointer + np.arange(len(offsets)) * runs.length, offsets, runs.length)
            pointer += len(offsets) * runs.length

    def read_pieces(self, owner: Any, stored: Stored, device: int | None, most: int) -> None:
        """Read an array that is not empty, in pieces of up to `most` bytes."""
        for key, runs in pieces.split(stored, most):
            offset, address = self._scratch.take(runs.nbytes, device, self.drain)
            self.read_runs(runs, address)
            packed = runs.packed._replace(offset=offset + runs.packed.offset)
            self._waiting.append(Piece(owner, key, packed))

    def drain(self) -> None:
        self._ranges.flush()
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._consume(self._scratch.array, waiting)


def fill(ranges: transfer.Ranges, targets: Targets, library: Library) -> None:
    def unpack(scratch: Any, waiting: list[Piece]) -> None:
        for array, key, packed in waiting:
            library.unpack(array[key], scratch, packed)

    contents, arrays, pointers = targets
    reader = Reader(ranges, library.scratch, unpack)
    sizes = contents.sizes
    in_c_order = np.array([form.strides is None for form in contents.forms], bool)
    whole = in_c_order[contents.form_numbers] & (pointers != 0)
    if whole.any():
        ranges.add(pointers[whole], contents.offsets[whole], sizes[whole])
    for row in np.flatnonzero(~whole & (sizes != 0)).tolist():
        stored, array, pointer = contents.at(row), arrays[row], int(pointers[row])
        if pointer and (runs := pieces.runs_of(stored)).is_the_array():
            reader.read_runs(runs, pointer)
        else:
            place = library.describe(array, written=True)
            reader.read_pieces(array, stored, place.device, _piece_bytes(stored, place.element))
    reader.drain()


def _piece_bytes(stored: Stored, target: Element) -> int:
    """Pieces are small where unpacking one may take temporaries as large as both its forms."""
    source = stored.element
    forward = min(stored.strides or (0,)) >= 0
    if forward and not source.is_swapped and {source.name, target.name} <= _CAST_IN_PLACE:
        return transfer.SCRATCH_BYTES
    return transfer.TEMPORARY_BYTES * source.itemsize // (source.itemsize + target.itemsize)
