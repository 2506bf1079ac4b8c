"""Rows of a CSV file by column name, however a program or a spreadsheet saved it."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from pykernels.cli.common.errors import UsageError
from pykernels.cli.common.trace.text import read_lines

# Far beyond any real row, and small enough that a file with no line ends costs no memory.
MAX_ROW_CHARACTERS = 65_535
# As many as a spreadsheet has.
MAX_COLUMNS = 16_384
# Titles, notes and Excel's "sep=" line may come before the header.
MAX_LINES_TO_HEADER = 100
DELIMITERS = ",;\t| "

# Spreadsheets' error values, such as #N/A and #REF!, are damaged data and not comments.
_COMMENT = re.compile(r"#(?!n/a$|[\w/]+[!?]$)")
_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"BZh": "compressed with bzip2",
}


def quoted(cell: str) -> str:
    """A cell as a message shows it: short, and with no control characters."""
    return repr(cell if len(cell) <= 40 else f"{cell[:37]}...")


def tidy(cell: str) -> str:
    """A cell without the padding and the marks that keep a spreadsheet from reformatting it."""
    return cell.strip().strip("\ufeff\u200b\x1a\0").removeprefix("=").strip("'\"").strip()


class Sheet:
    """A CSV file that has been read up to its header, and whose rows can then be read once.

    `headers` has the required columns of each kind of file, and the header must have all those of
    one `kind`. `columns` gives the place of each of them, and of each optional one that is there,
    by its name in lower case. `line` is the number of the last line read, and `line_ended` says
    whether it had a line end, which a file that was cut off lacks.
    """

    def __init__(
        self, path: Path, data: Any, headers: Mapping[str, Sequence[str]], optional: Sequence[str]
    ) -> None:
        for magic, kind in _OTHER_FORMATS.items():
            if data.peek(len(magic)).startswith(magic):
                raise UsageError(f"{path} is {kind}; save it as CSV, plain or gzipped.")
        self.path = path
        self.line = 0
        self.line_ended = True
        self.header: list[str] = []
        self._complete = 0  # the last line of the latest whole row
        self._lines = self._count_lines(read_lines(path, data, MAX_ROW_CHARACTERS))
        self._delimiter, self.header, self.kind = self._find_header(headers)
        if len(self.header) > MAX_COLUMNS:
            raise self.error(f"the header has more than {MAX_COLUMNS} columns")
        self.columns: dict[str, int] = {}
        for name in map(str.lower, (*headers[self.kind], *optional)):
            if self.header.count(name) > 1:
                raise self.error(f"the header has more than one column named '{name}'")
            if name in self.header:
                self.columns[name] = self.header.index(name)

    def error(self, problem: str, line: int | None = None) -> UsageError:
        return UsageError(f"{self.path}, line {line or self.line}: {problem}.")

    def rows(self) -> Iterator[list[str]]:
        try:
            # Strict, or a stray quote would swallow the rest of the file.
            for row in _reader(self._lines, self._delimiter, strict=True):
                yield row
                self._complete = self.line
        except csv.Error as error:
            raise self.error(
                f"its quotes are not valid CSV ({error})", self._complete + 1
            ) from None

    def is_filler(self, row: list[str]) -> bool:
        """An empty row, a comment, or the header again."""
        # Each test stops early or skips the empty cells, as a row may have thousands.
        cells = (tidy(cell).lower() for cell in row)
        return (
            not any(map(tidy, filter(None, row)))
            or bool(_COMMENT.match(tidy(row[0]).lower()))
            or (len(row) == len(self.header) and all(map(str.__eq__, cells, self.header)))
        )

    def _count_lines(self, lines: Iterator[str]) -> Iterator[str]:
        """Quoted line ends make a row of many lines, so the limit is on their sum."""
        room = MAX_ROW_CHARACTERS
        for line in lines:
            self.line += 1
            self.line_ended = line[-1] == "\n"
            if len(line) - self.line_ended > room:
                raise self._too_long()
            # A comment is not CSV, and a quote in it must not open a cell.
            is_comment = line.startswith("# ") and self.header and self.line == self._complete + 1
            yield "\n" if is_comment else line
            room = MAX_ROW_CHARACTERS if self.line == self._complete else room - len(line)
            if room < 0:
                raise self._too_long()

    def _too_long(self) -> UsageError:
        first = self._complete + 1
        hint = "" if first == self.line else "; one of its quotes may lack an end"
        return self.error(f"it is longer than {MAX_ROW_CHARACTERS} characters{hint}", first)

    def _find_header(self, headers: Mapping[str, Sequence[str]]) -> tuple[str, list[str], str]:
        """The delimiter, the header's names and the kind of file."""
        # The line with the most columns of one kind is probably a header that lacks the others.
        most_found, problem = 0, None
        for line in islice(self._lines, MAX_LINES_TO_HEADER):
            self._complete = self.line
            bare = line.removeprefix("\ufeff").removeprefix("#")
            for delimiter in DELIMITERS:
                cells = next(_reader([bare], delimiter, strict=False), [])
                names = [tidy(cell).lower() for cell in cells]
                for kind, required in headers.items():
                    missing = [name for name in required if name.lower() not in names]
                    # A sentence in a title may name the columns, so spaces allow no other words.
                    if delimiter == " " and not set(names[:1]) & set(map(str.lower, required)):
                        continue
                    if not missing:
                        return delimiter, names, kind
                    if len(required) - len(missing) > most_found:
                        most_found = len(required) - len(missing)
                        lacks = " or ".join(f"'{name.lower()}'" for name in missing)
                        needs = f"{kind} needs {','.join(required)}"
                        problem = self.error(f"the header has no {lacks} column; {needs}")
        if problem:
            raise problem
        if not self.line:
            raise UsageError(f"{self.path} is empty.")
        place = f"in its first {MAX_LINES_TO_HEADER} lines"
        wanted = " or ".join(f"{','.join(names)} for {kind}" for kind, names in headers.items())
        raise self.error(f"the file needs a header {place}: {wanted}", 1)


def _reader(lines: Any, delimiter: str, *, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


@contextmanager
def open_unzipped(path: Path) -> Iterator[Any]:
    """For reading in one pass, so a pipe will do. Any fault of the file is a UsageError."""
    try:
        with ExitStack() as stack:
            data: Any = stack.enter_context(path.open("rb"))
            if data.peek(len(_GZIP)).startswith(_GZIP):
                data = stack.enter_context(gzip.GzipFile(fileobj=data))
            yield data
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(
            f"{path} is a damaged or incomplete gzip file ({error}); `zcat` can save its start."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot read '{path}': {error.strerror}.") from None
