"""Whole numbers of bytes, as spreadsheets write them."""

import re
from decimal import Decimal

from pykernels.cli.common.trace.sheet import Sheet, quoted, tidy

# No machine has addresses for more.
MAX_BYTES = 1 << 56
_MOST = "64 PiB"
# Any number with this many digits is below MAX_BYTES.
PLAIN_DIGITS = 16

_WHOLE = re.compile(r"(\d{1,30})(?:[.,]0*)?", re.ASCII)
_GROUPED = re.compile(
    r"([1-9]\d{0,2}(?P<mark>[.,'\u2019_ \xa0\u202f\u2009])(?:\d{2,3}(?P=mark)){0,8}\d{3})"
    r"(?P<decimals>(?!(?P=mark))[.,]0+)?",
    re.ASCII,
)
_SCIENTIFIC = re.compile(r"\d{1,30}(?:[.,]\d{1,30})?[eE][+-]?\d{1,3}", re.ASCII)


def is_scientific(text: str) -> bool:
    return _SCIENTIFIC.fullmatch(text) is not None


class SizeReader:
    """Reads the sizes of one sheet. What 1.234 means depends on the others, so `finish` decides."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._grouping_marks: set[str] = set()
        self._doubts: dict[tuple[str, bool], tuple[int, str]] = {}

    def read(self, cell: str) -> int:
        text = tidy(cell).removeprefix("+")
        if grouped := _GROUPED.fullmatch(text):
            size = self._ungroup(grouped)
        elif whole := _WHOLE.fullmatch(text):
            size = int(whole[1])
        elif is_scientific(text):
            size = self._expand(text)
        else:
            raise self._not_a_size(cell)
        if size > MAX_BYTES:
            raise self._too_large(cell)
        return size

    def finish(self) -> list[str]:
        """Notes on how doubtful sizes were read. Raises if one could be two whole numbers."""
        notes = []
        for (mark, zeros), (line, text) in self._doubts.items():
            if mark in self._grouping_marks:
                continue
            if zeros:
                raise self._sheet.error(
                    f"the size '{text}' may be {text[:-4]} or {text.replace(mark, '')}; "
                    "save the sizes with no separators or decimals",
                    line,
                )
            notes.append(f"'{mark}' is read as a thousands separator, as in {text} on line {line}.")
        return notes

    def _not_a_size(self, cell: str) -> Exception:
        return self._sheet.error(
            f"the size {quoted(cell)} is not a whole number of bytes, up to {_MOST}"
        )

    def _too_large(self, cell: str) -> Exception:
        return self._sheet.error(
            f"{quoted(cell)} bytes is more than any machine can address: the most is {_MOST}"
        )

    def _ungroup(self, grouped: re.Match[str]) -> int:
        digits, mark = grouped[1], grouped["mark"]
        if mark in ".," and digits.count(mark) == 1 and not grouped["decimals"]:
            self._doubts.setdefault((mark, digits.endswith("000")), (self._sheet.line, digits))
        else:
            self._grouping_marks.add(mark)
        return int(digits.replace(mark, ""))

    def _expand(self, text: str) -> int:
        number = Decimal(text.replace(",", "."))
        if number > MAX_BYTES:
            raise self._too_large(text)
        if int(number.as_tuple().exponent) > 0:
            raise self._sheet.error(
                f"the size {quoted(text)} may have been rounded by a spreadsheet; use the "
                "original file, or format the column as a number with all its digits"
            )
        if number != int(number):
            raise self._not_a_size(text)
        return int(number)
