"""A picture of a report: one panel for each table."""

import importlib
import io
import math
import textwrap
from typing import Any

from pykernels.cli.bench.report import Figure, Report, Row, Table
from pykernels.cli.common import images, units

PANEL_INCHES = (4.8, 3.6)
MAX_COLUMNS = 4
TITLE_COLUMNS = 48
# With fewer sizes than this, bars read better than curves.
MIN_CURVE_POINTS = 4
COLORS = {
    "ours": ["#0b6fb8"],
    "baseline": ["#e07b1a", "#a5482b", "#d9b43a", "#4f9a5a", "#8a62b0"],
    "limit": ["#777777"],
    "other": ["#6fb1e0", "#8a62b0", "#4f9a5a"],
}
AXES = {"bytes": ("MiB", 2.0**20), "ratio": ("ratio", 1.0)}
# Bars of times that differ by more than this are drawn on a logarithmic axis.
LINEAR_SPREAD = 100


def draw(report: Report, image_format: str) -> bytes:
    columns = min(MAX_COLUMNS, math.ceil(math.sqrt(len(report.tables))))
    rows = math.ceil(len(report.tables) / columns)
    width, height = PANEL_INCHES
    figure = images.figure_class()(
        figsize=(width * columns, height * rows + 0.6), layout="constrained"
    )
    host = "Host: {cpu}; copy threads: {threads}".format_map(report.machine)
    figure.suptitle(f"{report.headline()}\n{host}", wrap=True)
    for index, table in enumerate(report.tables, 1):
        _draw_table(figure.add_subplot(rows, columns, index), table)
    image = io.BytesIO()
    # With text left as text, an SVG is much smaller.
    with importlib.import_module("matplotlib").rc_context({"svg.fonttype": "none"}):
        figure.savefig(image, format=image_format, dpi=110)
    return image.getvalue()


def _draw_table(axes: Any, table: Table) -> None:
    rates = all(row.nbytes for row in table.rows)
    curves = rates and len(table.rows) >= MIN_CURVE_POINTS
    values = [figure.value for row in table.rows for figure in row.figures]
    unit, scale = ("GB/s", 1.0) if rates else AXES.get(table.unit) or units.time_unit(min(values))
    names = table.contenders()
    palettes = {role: iter(colors) for role, colors in COLORS.items()}

    def height(row: Row, figure: Figure) -> float:
        return (row.gbps(figure) or 0) if rates else figure.value / scale

    for place, name in enumerate(names):
        found = [(x, r, f) for x, r in enumerate(table.rows) for f in r.figures if f.name == name]
        xs, ys = [x for x, _, _ in found], [height(row, figure) for _, row, figure in found]
        role = found[0][2].role
        style = {
            "label": f"{name} (limit)" if role == "limit" else name,
            "color": next(palettes[role], None),
        }
        if curves:
            # Ours is hollow, so that it and a baseline both show where they coincide.
            marks = (
                {"markersize": 7, "fillstyle": "none"} if role == "ours" else {"markersize": 3.5}
            )
            axes.plot(xs, ys, "--" if role == "limit" else "o-", **marks, **style)
        else:
            step = 0.8 / len(names)
            bars = axes.bar([x - 0.4 + step * (place + 0.5) for x in xs], ys, step, **style)
            axes.bar_label(bars, [units.number(y) for y in ys], fontsize=8)
    cases = [row.case.replace(", ", ",\n") for row in table.rows]
    slanted = {"rotation": 45, "ha": "right"} if len(cases) >= MIN_CURVE_POINTS else {}
    axes.set_xticks(range(len(cases)), cases, fontsize=9, **slanted)
    axes.set_title(textwrap.fill(table.title, TITLE_COLUMNS), fontsize=11)
    axes.set_ylabel(f"{unit} ({'higher' if rates else 'lower'} is better)")
    # The space at the top is for the legend.
    if not rates and table.unit == "seconds" and max(values) > LINEAR_SPREAD * min(values):
        axes.set_yscale("log")
        axes.set_ylim(min(values) / scale / 2, max(values) / scale * 10)
    else:
        axes.set_ylim(0, axes.get_ylim()[1] * 1.25)
    axes.set_axisbelow(True)
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    compact = {"columnspacing": 1, "handlelength": 1.5, "handletextpad": 0.4}
    axes.legend(fontsize=9, frameon=False, loc="upper left", ncols=min(len(names), 3), **compact)
