"""Tables on standard output, and progress on standard error."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence

import rich.box
import rich.console
import rich.table

from pykernels.cli.bench.report import Figure, Role, Row, Table
from pykernels.cli.common import units

# Below this a copy is all latency, and its rate would be a row of zeros.
SMALLEST_RATE_BYTES = 4096
TEXT_COLUMNS = 80
# Tables are laid out as if there were room for anything, so that no number is ever cut.
UNLIMITED_COLUMNS = 1000

Pick = Callable[[Row], Figure | None]


class Display:
    def __init__(self, *, silent: bool = False) -> None:
        """`silent` leaves standard output to the JSON."""
        self._console = rich.console.Console(
            width=UNLIMITED_COLUMNS, markup=False, emoji=False, highlight=False
        )
        self._silent = silent
        self._live = sys.stderr.isatty()
        self._stage = ""

    def stage(self, text: str) -> None:
        """A major step. Unlike a minor one it also shows in a log."""
        self._stage = text
        if self._live:
            self._status(text)
        else:
            print(text, file=sys.stderr, flush=True)

    def step(self, text: str) -> None:
        self._status(f"{self._stage.partition(':')[0]}: {text}")

    def _status(self, text: str) -> None:
        if self._live:
            line = text[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        self._status("")

    def _show(self, content: str | rich.table.Table, style: str | None = None) -> None:
        self.clear()
        if not self._silent:
            with self._console.capture() as captured:
                self._console.print(content, style=style)
            print(captured.get(), end="", flush=True)

    def text(self, text: str = "", *, bold: bool = False) -> None:
        self._show(textwrap.fill(text, TEXT_COLUMNS), "bold" if bold else None)

    def grid(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        grid = rich.table.Table(
            box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
        )
        for index, label in enumerate(header):
            grid.add_column(label, justify="right" if index else "left", no_wrap=True)
        for row in rows:
            grid.add_row(*row)
        self._show(grid)

    def table(self, table: Table) -> None:
        columns = _columns(table)
        cells = {label: [cell(row) for row in table.rows] for label, cell in columns.items()}
        shown = {label: column for label, column in cells.items() if any(column)}
        rates = any(row.nbytes for row in table.rows)
        self.text()
        self.text(f"{table.title} (GB/s)" if rates else table.title, bold=True)
        self.grid(
            list(shown), [[c or "-" for c in row] for row in zip(*shown.values(), strict=True)]
        )


def _value(table: Table, row: Row, figure: Figure) -> str:
    if table.unit == "bytes":
        return units.size(figure.value)
    if table.unit == "ratio":
        return f"{figure.value:.3f}"
    rate = row.gbps(figure) if (row.nbytes or 0) >= SMALLEST_RATE_BYTES else None
    return units.number(rate) if rate else units.duration(figure.value)


def _columns(table: Table) -> dict[str, Callable[[Row], str]]:
    def named(name: str) -> Pick:
        return lambda row: next((f for f in row.figures if f.name == name), None)

    def best(role: Role) -> Pick:
        return lambda row: row.best(role)

    def value(pick: Pick) -> Callable[[Row], str]:
        return lambda row: _value(table, row, figure) if (figure := pick(row)) else ""

    def ratio(over: Pick, under: Pick, form: str) -> Callable[[Row], str]:
        def cell(row: Row) -> str:
            top, bottom = over(row), under(row)
            return form.format(top.value / bottom.value) if top and bottom and bottom.value else ""

        return cell

    def cores(pick: Pick) -> Callable[[Row], str]:
        def cell(row: Row) -> str:
            figure = pick(row)
            if figure is None or figure.cpu_seconds is None or not figure.value:
                return ""
            return f"{figure.cpu_seconds / figure.value:.1f}"

        return cell

    roles = {figure.name: figure.role for row in table.rows for figure in row.figures}
    rivals = [name for name in roles if roles[name] == "baseline"]
    # Another installation's times are compared with ours, as a baseline's are.
    others = {n: named(n) for n in roles if roles[n] == "other" and table.unit == "seconds"}
    peers = {rivals[0].split()[0] if len(rivals) == 1 else "best": best("baseline"), **others}
    ours, limit = best("ours"), best("limit")
    return {
        "": lambda row: row.case,
        **{name.replace(" ", "\n", 1): value(named(name)) for name in roles},
        **{f"vs\n{name}": ratio(pick, ours, "{:.2f}x") for name, pick in peers.items()},
        "of\nlimit": ratio(limit, ours, "{:.0%}"),
        **{f"{name}\nof limit": ratio(limit, pick, "{:.0%}") for name, pick in others.items()},
        **{f"cores\n{name}": cores(pick) for name, pick in {"ours": ours, **peers}.items()},
    }
