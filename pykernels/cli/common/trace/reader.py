"""Reads a trace of allocations and frees. docs/replay.md describes the format."""

import os
import re
from array import array
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pykernels.cli.common.errors import UsageError
from pykernels.cli.common.trace.sheet import Sheet, open_sheet, quoted, tidy
from pykernels.cli.common.trace.sizes import PLAIN_DIGITS, SizeReader, is_scientific

SPACES = ("device", "pinned", "pageable")
_IS_ALLOC = {"alloc": True, "free": False}
_TOTALS = ("total", "totals", "grand total", "sum")


class Memory(NamedTuple):
    """The memory of one pool. `device` is -1 on the host."""

    space: str
    device: int

    def __str__(self) -> str:
        return f"device {self.device}" if self.space == "device" else self.space


@dataclass(frozen=True, eq=False)
class Trace:
    """The events of one memory, in order. The arrays have an element for each."""

    name: str
    is_alloc: NDArray[np.bool_]
    slot: NDArray[np.int64]  # allocations count from 0, and a free has its allocation's number
    nbytes: NDArray[np.uint64]  # for frees too
    line: NDArray[np.int64]  # in the file
    slots: int
    peak_live: int
    memory: Memory
    notes: tuple[str, ...]  # what the user should know about how the file was read


def read_trace(
    path: str | os.PathLike[str], *, space: str | None = None, device: int | None = None
) -> Trace:
    """Raises UsageError for a bad file. Of several memories, it prefers the first device's."""
    path = Path(path)
    with open_sheet(path, ("op", "id", "bytes"), ("space", "device")) as sheet:
        parser = _Parser(sheet)
        parser.read_all()
    present = sorted(memory for memory, events in parser.memories.items() if events.sizes)
    memory = _choose(path, present, space, device)
    if len(present) > 1:
        others = ", ".join(str(other) for other in present if other != memory)
        parser.notes.append(f"Only {memory} memory is replayed; the trace also has {others}.")
    events = parser.memories[memory]
    signed = np.array(events.signed_slots, np.int64)
    is_alloc = signed >= 0
    slot = np.where(is_alloc, signed, ~signed)
    nbytes = np.array(events.sizes, np.int64)[slot]
    file_name = os.fsencode(path.name).decode(errors="replace")
    return Trace(
        name=re.sub(r"(?i)(?<=.)(\.(csv|tsv|txt))?(\.gz)?$", "", file_name),
        is_alloc=is_alloc,
        slot=slot,
        nbytes=nbytes.astype(np.uint64),
        line=np.array(events.lines, np.int64),
        slots=len(events.sizes),
        peak_live=max(accumulate(np.where(is_alloc, nbytes, -nbytes).tolist())),
        memory=memory,
        notes=tuple(parser.notes),
    )


def _choose(path: Path, present: list[Memory], space: str | None, device: int | None) -> Memory:
    if not present:
        raise UsageError(f"{path} has no allocations.")
    for memory in sorted(present, key=lambda memory: SPACES.index(memory.space)):
        if space in (None, memory.space) and device in (None, memory.device):
            return memory
    wanted = space if device is None else Memory(space or "device", device)
    raise UsageError(f"{path} has no {wanted} memory, only {', '.join(map(str, present))}.")


class _Events:
    def __init__(self) -> None:
        self.signed_slots = array("q")  # a free is the complement of its slot
        self.lines = array("q")
        self.sizes = array("q")  # by slot
        self.live: dict[str, int] = {}  # slots by id

    def line_of(self, slot: int) -> int:
        return self.lines[self.signed_slots.index(slot)]


class _IncompleteRowError(Exception):
    """The row is wrong in a way that cutting it short would explain."""


class _Parser:
    def __init__(self, sheet: Sheet) -> None:
        self.memories: dict[Memory, _Events] = {}
        self.notes: list[str] = []
        self._sheet = sheet
        self._sizes = SizeReader(sheet)
        self._totals = array("q")  # their lines
        self._by_cells: dict[tuple[str, str], _Events] = {}
        columns = sheet.columns
        self._op, self._id, self._bytes = columns["op"], columns["id"], columns["bytes"]
        self._space, self._device = columns.get("space"), columns.get("device")
        self._width = len(sheet.header)

    def read_all(self) -> None:
        sheet = self._sheet
        for row in sheet.rows():
            try:
                self._read(row)
            except _IncompleteRowError as error:
                if sheet.line_ended:
                    raise sheet.error(str(error)) from None
                self.notes.append(f"Line {sheet.line} is cut off, as by a crash, and is left out.")
        if self._totals:
            first, more = self._totals[0], len(self._totals) - 1
            what = f"and {more} more are totals, and are" if more else "is a total, and is"
            self.notes.append(f"Line {first} {what} left out.")
        self.notes += self._sizes.finish()

    def _read(self, row: list[str]) -> None:
        if len(row) != self._width:
            if not row:
                return
            self._even_out(row)
        is_alloc = _IS_ALLOC.get(row[self._op])
        if is_alloc is None and (is_alloc := self._read_op(row)) is None:
            return
        name, cell = row[self._id], row[self._bytes]
        if not name.isalnum() and not (name := tidy(name)):
            raise _IncompleteRowError("the id is missing")
        if cell.isdecimal() and len(cell) <= PLAIN_DIGITS:
            size = int(cell)
        elif tidy(cell):
            size = self._sizes.read(cell)
        elif is_alloc:
            raise _IncompleteRowError("the size is missing")
        else:
            size = 0
        events = self._events_of(row)
        events.signed_slots.append(
            self._allocate(events, name, size) if is_alloc else ~self._free(events, name, size)
        )
        events.lines.append(self._sheet.line)

    def _even_out(self, row: list[str]) -> None:
        """Spreadsheets add and drop empty cells at the end of a row."""
        if any(map(tidy, row[self._width :])) and not self._sheet.is_filler(row):
            raise self._sheet.error(f"it has {len(row)} cells, and the header has {self._width}")
        cut = not self._sheet.line_ended and len(row) <= max(self._sheet.columns.values())
        if cut and not self._sheet.is_filler(row):
            raise _IncompleteRowError("cells are missing")
        row[self._width :] = [""] * (self._width - len(row))

    def _read_op(self, row: list[str]) -> bool | None:
        """Whether the row allocates, or None if it is no event."""
        if (op := tidy(row[self._op]).lower()) in _IS_ALLOC:
            return _IS_ALLOC[op]
        if self._sheet.is_filler(row):
            return None
        if tidy(row[0]).lower().removesuffix(":") in _TOTALS:
            self._totals.append(self._sheet.line)
            return None
        problem = f"the op {quoted(row[self._op])} is neither 'alloc' nor 'free'"
        if any(known.startswith(op) for known in _IS_ALLOC):
            raise _IncompleteRowError(problem)
        raise self._sheet.error(problem)

    def _events_of(self, row: list[str]) -> _Events:
        cells = (
            "device" if self._space is None else row[self._space],
            "0" if self._device is None else row[self._device],
        )
        if (events := self._by_cells.get(cells)) is None:
            events = self.memories.setdefault(self._read_memory(*cells), _Events())
            self._by_cells[cells] = events
        return events

    def _read_memory(self, space_cell: str, device_cell: str) -> Memory:
        if (space := tidy(space_cell).lower()) not in SPACES:
            raise _IncompleteRowError(
                f"the space {quoted(space_cell)} is not one of {', '.join(SPACES)}"
            )
        if space != "device":
            return Memory(space, -1)
        if not (number := re.fullmatch(r"(?:cuda:)?(\d{1,4})(?:[.,]0{1,2})?", tidy(device_cell))):
            raise _IncompleteRowError(f"the device {quoted(device_cell)} is not a device number")
        return Memory(space, int(number[1]))

    def _allocate(self, events: _Events, name: str, size: int) -> int:
        slot = len(events.sizes)
        if (earlier := events.live.setdefault(name, slot)) != slot:
            line = events.line_of(earlier)
            raise self._bad_id(name, f"is allocated again while still live from line {line}")
        events.sizes.append(size)
        if not self._sheet.line_ended and self._bytes == self._width - 1:
            self.notes.append(
                f"Line {self._sheet.line} has no line end; its size, {size}, is taken as complete."
            )
        return slot

    def _free(self, events: _Events, name: str, size: int) -> int:
        if (slot := events.live.pop(name, None)) is None:
            raise self._bad_id(name, "is freed, but is not live")
        if size and size != (allocated := events.sizes[slot]):
            problem = (
                f"id {quoted(name)} is freed with {size} bytes, "
                f"but line {events.line_of(slot)} allocated {allocated}"
            )
            cut = str(allocated).startswith(str(size))
            raise _IncompleteRowError(problem) if cut else self._sheet.error(problem)
        return slot

    def _bad_id(self, name: str, problem: str) -> Exception:
        hint = "; a spreadsheet seems to have rounded the ids" if is_scientific(name) else ""
        return self._sheet.error(f"id {quoted(name)} {problem}{hint}")
