"""Refusing a checkpoint that has different values for two names of one array."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._cffi import lib
from .._errors import InvalidValueError
from . import pieces, transfer
from .checkpoint import File
from .errors import brief
from .fitting import host_scratch
from .reading import read_runs
from .stored import Stored
from .threads import in_threads

# One of each array is in memory at a time, and the comparison takes up to as much again.
_PIECE_BYTES = transfer.SCRATCH_BYTES // 4
_PARTS = 8


class _Entry(NamedTuple):
    name: str
    file: File

    @property
    def stored(self) -> Stored:
        return self.file.arrays[self.name]


def require_ties_agree(files: list[File], identities: Mapping[str, Hashable]) -> None:
    """`identities` are equal for the names of one array. Nothing is read unless two are."""
    if len(set(identities.values())) == len(identities):
        return
    firsts: dict[Hashable, _Entry] = {}
    for file in files:
        for name in filter(identities.__contains__, file.arrays):
            first = firsts.setdefault(identities[name], entry := _Entry(name, file))
            if first is not entry and not _are_equal(first, entry):
                raise InvalidValueError(
                    f"{brief(first.name)} and {brief(name)} are one array in `out`, but differ in "
                    f"{file.path!r}. Untie them, or leave one out with `select`."
                )


def _are_equal(first: _Entry, second: _Entry) -> bool:
    one, other = first.stored, second.stored
    if not (one.nbytes or other.nbytes) or (first.file is second.file and one == other):
        return True
    if (one.element, one.shape) != (other.element, other.shape):
        return False
    with first.file.opened() as first_fd, second.file.opened() as second_fd:
        for key, runs in pieces.split(one, _PIECE_BYTES):
            sides = _parts_of(first, first_fd, key), _parts_of(second, second_fd, key)
            jobs = [partial(np.array_equal, *pair) for pair in zip(*sides, strict=True)]
            if not all(in_threads(jobs, 2 * runs.nbytes)):
                return False
            del sides, jobs
    return True


def _parts_of(entry: _Entry, fd: int, key: pieces.Key) -> list[NDArray[Any]]:
    """Return a piece's bits, so that a NaN equals itself, in parts for threads to share."""
    runs = pieces.runs_of(pieces.select(entry.stored, key, entry.stored.offset))
    scratch, address = host_scratch(runs.nbytes, None)
    ranges = transfer.Ranges(lib.pk_read_many, fd, entry.file.path, lambda: 0, None)
    read_runs(ranges, runs, 0, address)
    ranges.flush()
    element, shape, offset, _, _ = runs.packed
    strides = pieces.strides_of(runs.packed)
    bits = np.ndarray(shape, f"u{element.itemsize}", scratch, offset, strides)
    return np.array_split(bits.reshape(-1), _PARTS)
