"""Reading arrays from one file: straight to their places, or piece by piece through scratch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._base.dtypes import DTYPE_NAMES
from . import pieces, transfer
from .contents import Contents, Memo
from .library import Library
from .stored import Element, Stored, name_of

_CAST_IN_PLACE = set(DTYPE_NAMES.values())
_TOO_FEW_FOR_NUMPY = 48


class Targets(NamedTuple):
    """Where the arrays of one file go."""

    contents: Contents
    arrays: list[Any]
    pointers: list[int]
    """0 unless the array is its elements in C order, and nothing else."""
    as_stored: Sequence[bool]
    """Whether each has the very bytes of the file's elements."""
    devices: list[int | None]


class Piece(NamedTuple):
    """A part of an array that has been read into the scratch array."""

    row: int
    """The array's, in its Contents."""
    key: pieces.Key | None
    """Which part it is, unless it is the whole."""
    packed: Stored
    """Where it lies in the scratch array."""


Consumer: TypeAlias = Callable[[Any, list[Piece]], None]


def read_runs(ranges: transfer.Ranges, runs: pieces.Runs, base: int, pointer: int) -> None:
    """Queue reads to `pointer`, of runs whose offsets count from `base` in the file."""
    if not runs.outer:
        ranges.add(pointer, base + runs.first, runs.length)
        return
    if len(runs.outer) == 1 and runs.outer[0][0] <= _TOO_FEW_FOR_NUMPY:
        (count, step), size = runs.outer[0], ranges.in_memory(runs.length)
        first = base + runs.first
        pointers = range(pointer, pointer + count * size, size) if size else [0] * count
        ranges.add_each(pointers, range(first, first + count * step, step), [runs.length] * count)
        return
    for offsets in runs.offsets(transfer.MOST_RANGES):
        ranges.add_runs(pointer, offsets + base, runs.length)
        pointer += ranges.in_memory(len(offsets) * runs.length)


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
            begin, address = self._scratch.take(nbytes, device, self.drain)
            read_runs(self._ranges, runs, base, address)
            packed = Stored(element, shape, begin + offset, nbytes, strides)
            self._waiting.append(Piece(row, key if len(parts) > 1 else None, packed))

    def drain(self) -> None:
        self._ranges.flush()
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._consume(self._scratch.array, waiting)


def fill(ranges: transfer.Ranges, targets: Targets, library: Library) -> list[int]:
    """Return the rows of the arrays in which a cast may have overflowed."""
    contents, arrays, pointers, as_stored, _ = targets
    forms = contents.forms
    if all(as_stored) and all(pointers) and all(form.strides is None for form in forms):
        ranges.add_each(pointers, contents.offsets, contents.sizes)
        ranges.flush()
        return []

    def casting(types: tuple[Element, Any]) -> transfer.Ranges | None:
        source, target = types[0], name_of(types[1])
        # torch rounds a float64 twice on the way to 16 bits, so that is left to each library.
        is_alike = source.name != "float64" or target == "float32"
        if not (
            is_alike and are_usual_floats(source, target) and getattr(types[1], "isnative", True)
        ):
            return None
        casts.append(transfer.CastRanges(ranges, source.name, target, kept=True))
        return casts[-1]

    casts: list[transfer.CastRanges] = []
    indirect: list[int] = []
    by_types = Memo(casting)
    for row, (number, offset) in enumerate(
        zip(contents.form_numbers, contents.offsets, strict=True)
    ):
        element, shape, _, nbytes, strides = forms[number]
        if not nbytes:
            continue
        reads = ranges if as_stored[row] else by_types[element, arrays[row].dtype]
        if reads is None or not pointers[row]:
            indirect.append(row)
        elif strides is None:
            reads.add(pointers[row], offset, nbytes)
        elif runs := pieces.runs_in_order(element.itemsize, shape, strides):
            read_runs(reads, runs, offset, pointers[row])
        else:
            indirect.append(row)
    for reads in *casts, ranges:
        reads.flush()
    if indirect:
        _fill_through_scratch(ranges, targets, indirect, library)
    return list(range(len(arrays))) if any(cast.overflowed for cast in casts) else indirect


def are_usual_floats(source: Element, target: str) -> bool:
    """Say whether CastRanges takes the two."""
    return source.name in transfer.FLOATS and target in transfer.FLOATS and not source.is_swapped


def _fill_through_scratch(
    ranges: transfer.Ranges, targets: Targets, rows: list[int], library: Library
) -> None:
    contents, arrays, pointers, _, devices = targets

    def unpack(scratch: Any, waiting: list[Piece]) -> None:
        together: list[tuple[Any, Stored]] = []
        for row, key, packed in waiting:
            part = arrays[row] if key is None else arrays[row][key]
            if row in simple:
                together.append((part, packed))
            else:
                library.unpack(part, scratch, packed)
        if together:
            library.unpack_many(scratch, *zip(*together, strict=True))

    reader, simple = Reader(ranges, contents, library.scratch, unpack), set[int]()
    for row in rows:
        most = _bytes_with_temporaries(
            contents.forms[contents.form_numbers[row]], arrays[row].dtype
        )
        if most is None and pointers[row]:
            simple.add(row)
        reader.read_pieces(row, devices[row], transfer.SCRATCH_BYTES if most is None else most)
    reader.drain()


def _bytes_with_temporaries(stored: Stored, dtype: Any) -> int | None:
    """Return the size of a piece, if unpacking one may take temporaries as large as both forms."""
    source = stored.element
    forward = min(stored.strides or (0,)) >= 0
    if forward and not source.is_swapped and {source.name, name_of(dtype)} <= _CAST_IN_PLACE:
        return None
    return int(transfer.TEMPORARY_BYTES * source.itemsize // (source.itemsize + dtype.itemsize))
