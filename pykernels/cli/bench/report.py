"""Results, and their JSON form. docs/reference/formats.md describes the format."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

FORMAT = "pykernels-bench"
# Rises only if a field changes its meaning or goes; readers ignore fields that they do not know.
VERSION = 1
OURS = "pykernels"

# An "other" is shown beside ours, and takes no part in a row's ratios.
Role = Literal["ours", "baseline", "limit", "other"]
# A value is always a cost, so that less is better and ratios mean the same in every table.
Unit = Literal["seconds", "bytes", "ratio"]


@dataclass(frozen=True)
class Figure:
    """One contender's result in one case."""

    name: str
    role: Role
    value: float
    cpu_seconds: float | None = None
    samples: list[float] = field(default_factory=list)
    method: str | None = None  # the fastest, where the contender has several


@dataclass(frozen=True)
class Row:
    case: str
    figures: list[Figure]
    nbytes: int | None = None  # moved by one operation, where a rate makes sense

    def best(self, role: Role) -> Figure | None:
        rivals = (figure for figure in self.figures if figure.role == role)
        return min(rivals, key=lambda figure: figure.value, default=None)

    def versus(self, role: Role) -> float | None:
        """How many times better ours is than the best contender in that role."""
        ours, other = self.best("ours"), self.best(role)
        return other.value / ours.value if ours and other and ours.value else None

    def gbps(self, figure: Figure) -> float | None:
        return self.nbytes / figure.value / 1e9 if self.nbytes and figure.value else None


def with_mean(rows: list[Row]) -> list[Row]:
    """Adds a row of geometric means, for the contenders that are in every row."""
    means = []
    for first in rows[0].figures:
        values = [f.value for row in rows for f in row.figures if f.name == first.name]
        if len(values) == len(rows):
            means.append(Figure(first.name, first.role, statistics.geometric_mean(values)))
    return [*rows, Row("geometric mean", means)]


@dataclass(frozen=True)
class Table:
    key: str  # stable, for scripts
    title: str
    unit: Unit
    rows: list[Row]

    def contenders(self) -> list[str]:
        return list(dict.fromkeys(figure.name for row in self.rows for figure in row.figures))

    def to_dict(self) -> dict[str, Any]:
        """The fields, with the rates and ratios that follow from them."""

        def figure(row: Row, f: Figure) -> dict[str, Any]:
            fields = {"gbps": row.gbps(f), **asdict(f)}
            if f.method is None:
                del fields["method"]
            return fields

        rows = [
            {
                "case": row.case,
                "nbytes": row.nbytes,
                "versus_baseline": row.versus("baseline"),
                "versus_limit": row.versus("limit"),
                "figures": [figure(row, f) for f in row.figures],
            }
            for row in self.rows
        ]
        return {"key": self.key, "title": self.title, "unit": self.unit, "rows": rows}

    @staticmethod
    def from_dict(table: dict[str, Any]) -> "Table":
        def figure(f: dict[str, Any]) -> Figure:
            fields = f["name"], f["role"], f["value"], f["cpu_seconds"], f["samples"]
            return Figure(*fields, f.get("method"))

        rows = [Row(r["case"], list(map(figure, r["figures"])), r["nbytes"]) for r in table["rows"]]
        return Table(table["key"], table["title"], table["unit"], rows)


@dataclass(frozen=True)
class Report:
    machine: dict[str, Any]
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def headline(self) -> str:
        return "Backend {backend}, device {device}: {device_name}".format_map(self.machine)

    def dumps(self) -> str:
        document = {
            "format": FORMAT,
            "version": VERSION,
            "machine": self.machine,
            "notes": self.notes,
            "failures": self.failures,
            "tables": [table.to_dict() for table in self.tables],
        }
        return json.dumps(document, indent=1) + "\n"

    @staticmethod
    def loads(text: str) -> "Report":
        document = json.loads(text)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("This JSON was not written by `pykernels bench`.")
        if (version := document.get("version")) != VERSION:
            raise ValueError(f"The report has version {version}, and only {VERSION} can be read.")
        tables = [Table.from_dict(table) for table in document["tables"]]
        return Report(document["machine"], tables, document["notes"], document["failures"])
