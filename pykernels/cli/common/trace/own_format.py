"""The rows of our own trace format. docs/reference/formats.md describes it."""

import re
from array import array

from pykernels.cli.common.trace.events import SPACES, Events, Memory
from pykernels.cli.common.trace.sheet import Sheet, quoted, tidy
from pykernels.cli.common.trace.sizes import PLAIN_DIGITS, SizeReader, is_scientific

KIND = "a trace"
COLUMNS, OPTIONAL_COLUMNS = ("op", "id", "bytes"), ("space", "device")
_IS_ALLOC = {"alloc": True, "free": False}
_TOTALS = ("total", "totals", "grand total", "sum")


class _IncompleteRowError(Exception):
    """The row is wrong in a way that cutting it short would explain."""


class Parser:
    def __init__(self, sheet: Sheet) -> None:
        self.memories: dict[Memory, Events] = {}
        self.notes: list[str] = []
        self._sheet = sheet
        self._sizes = SizeReader(sheet)
        self._totals = array("q")  # their lines
        self._by_cells: dict[tuple[str, str], Events] = {}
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

    def _events_of(self, row: list[str]) -> Events:
        cells = (
            "device" if self._space is None else row[self._space],
            "0" if self._device is None else row[self._device],
        )
        if (events := self._by_cells.get(cells)) is None:
            events = self.memories.setdefault(self._read_memory(*cells), Events())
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

    def _allocate(self, events: Events, name: str, size: int) -> int:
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

    def _free(self, events: Events, name: str, size: int) -> int:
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
