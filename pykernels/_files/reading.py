"""Reading arrays from one file: straight to their places, or piece by piece through scratch."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from .._base.dtypes import DTYPE_NAMES
from . import pieces, transfer
from .contents import Contents, Memo
from .library import Library
from .stored import Stored, name_of

_CAST_IN_PLACE = set(DTYPE_NAMES.values())


class Targets(NamedTuple):
    """Where the arrays of one file go."""

    contents: Contents
    arrays: list[Any]
    pointers: list[int]
    """0 unless the file's elements can go there as they are, in C order."""
    devices: list[int | None]
    dense: list[bool]
    """Whether each array is its elements in C order, and nothing else."""


class Piece(NamedTuple):
    """A part of an array that has been read into the scratch array."""

    row: int
    """The array's, in its Contents."""
    key: pieces.Key | None
    """Which part it is, unless it is the whole."""
    packed: Stored
    """Where it lies in the scratch array."""
    begin: int
    """Where its runs begin there. They take `packed.nbytes`, with any gaps that were read too."""


Consumer: TypeAlias = Callable[[Any, list[Piece]], None]


def read_runs(ranges: transfer.Ranges, runs: pieces.Runs, base: int, pointer: int) -> None:
    """Queue reads to `pointer`, of runs whose offsets count from `base` in the file."""
    if not runs.outer:
        ranges.add(pointer, base + runs.first, runs.length)
        return
    for offsets in runs.offsets(transfer.MOST_RANGES):
        ranges.add_runs(pointer, offsets + base, runs.length)
        pointer += len(offsets) * runs.length


class Reader:
    """Queues reads. `consume` gets the scratch array and its pieces before they are overwritten."""

    def __init__(
        self,
        ranges: transfer.Ranges,
        contents: Contents,
        make_scratch: Callable[[int, int | None], tuple[Any, int]],
        consume: Consumer,
    ) -> None:
        self._ranges, self._contents, self._consume = ranges, contents, consume
        self._scratch = transfer.Scratch(make_scratch, contents.nbytes)
        self._splits: dict[tuple[int, int], list[tuple[pieces.Key, pieces.Runs]]] = {}
        self._waiting: list[Piece] = []

    def read_pieces(self, row: int, device: int | None, most: int) -> None:
        """Read an array that is not empty, in pieces of up to `most` bytes."""
        number, base = self._contents.form_numbers[row], self._contents.offsets[row]
        if (parts := self._splits.get((number, most))) is None:
            form = self._contents.forms[number]._replace(offset=0)
            parts = self._splits[number, most] = list(pieces.split(form, most))
        for key, runs in parts:
            element, shape, offset, nbytes, strides = runs.packed
            # With no padding between them, pieces of one type can be scanned as one array.
            begin, address = self._scratch.take(nbytes, device, self.drain, element.itemsize)
            read_runs(self._ranges, runs, base, address)
            packed = Stored(element, shape, begin + offset, nbytes, strides)
            self._waiting.append(Piece(row, key if len(parts) > 1 else None, packed, begin))

    def drain(self) -> None:
        self._ranges.flush()
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._consume(self._scratch.array, waiting)


def fill(
    ranges: transfer.Ranges, targets: Targets, library: Library, inspect: Consumer | None = None
) -> None:
    """`inspect` sees all that passes through the scratch array."""
    contents, arrays, pointers, devices, dense = targets
    forms = contents.forms
    if all(pointers) and all(form.strides is None for form in forms):
        ranges.add_each(pointers, contents.offsets, contents.sizes)
        ranges.flush()
        return

    def unpack(scratch: Any, waiting: list[Piece]) -> None:
        if inspect is not None:
            inspect(scratch, waiting)
        together: list[tuple[Any, Stored]] = []
        for row, key, packed, _ in waiting:
            part = arrays[row] if key is None else arrays[row][key]
            if dense[row] and row in simple:
                together.append((part, packed))
            else:
                library.unpack(part, scratch, packed)
        if together:
            library.unpack_many(scratch, *zip(*together, strict=True))

    runs_in_order: Memo[int, pieces.Runs | None] = Memo(lambda n: _runs_in_order(forms[n]))
    piece_bytes: Memo[tuple[int, Any], int | None] = Memo(
        lambda key: _bytes_with_temporaries(forms[key[0]], key[1])
    )
    reader, simple = Reader(ranges, contents, library.scratch, unpack), set[int]()
    for row, number in enumerate(contents.form_numbers):
        if not forms[number].nbytes:
            continue
        if pointers[row] and (runs := runs_in_order[number]):
            read_runs(ranges, runs, contents.offsets[row], pointers[row])
            continue
        if (most := piece_bytes[number, arrays[row].dtype]) is None:
            simple.add(row)
        reader.read_pieces(row, devices[row], transfer.SCRATCH_BYTES if most is None else most)
    reader.drain()


def _runs_in_order(form: Stored) -> pieces.Runs | None:
    runs = pieces.runs_of(form._replace(offset=0))
    return runs if runs.is_the_array() else None


def _bytes_with_temporaries(stored: Stored, dtype: Any) -> int | None:
    """Return the size of a piece, if unpacking one may take temporaries as large as both forms."""
    source = stored.element
    forward = min(stored.strides or (0,)) >= 0
    if forward and not source.is_swapped and {source.name, name_of(dtype)} <= _CAST_IN_PLACE:
        return None
    return int(transfer.TEMPORARY_BYTES * source.itemsize // (source.itemsize + dtype.itemsize))
