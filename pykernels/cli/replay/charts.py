"""Live against reserved bytes over time, as text and as a picture."""

import importlib
import io

import numpy as np
from numpy.typing import NDArray

from pykernels.cli.common import units
from pykernels.cli.replay.result import Result
from pykernels.cli.replay.series import Series

# With the labels, the text chart fits in 80 columns.
TEXT_COLUMNS, TEXT_ROWS = 66, 10
LABEL_COLUMNS = 10
LIVE_MARK, RESERVED_MARK = "#", "."

PLOT_INCHES = (10, 4.8)
LIVE_COLOR, RESERVED_COLOR, LIMIT_COLOR = "#0b6fb8", "#e07b1a", "#b3261e"
# More lines between passes than this would hide the curves.
MAX_MARKED_PASSES = 30


def as_text(series: Series) -> list[str]:
    """No lines if nothing was ever reserved."""
    if not (top := int(series.reserved.max(initial=0))):
        return []

    def heights(values: NDArray[np.int64]) -> list[int]:
        starts = np.arange(TEXT_COLUMNS) * len(values) // TEXT_COLUMNS
        return [round(TEXT_ROWS * int(peak) / top) for peak in np.maximum.reduceat(values, starts)]

    columns = [
        (LIVE_MARK * live).ljust(reserved, RESERVED_MARK).ljust(TEXT_ROWS)
        for live, reserved in zip(heights(series.live), heights(series.reserved), strict=True)
    ]
    lines = []
    for row in range(TEXT_ROWS, 0, -1):
        label = units.size(top * row / TEXT_ROWS) if row in (TEXT_ROWS, TEXT_ROWS // 2) else ""
        marks = "".join(column[row - 1] for column in columns)
        lines.append(f"{label:>{LABEL_COLUMNS}} |{marks}".rstrip())
    key = f"{LIVE_MARK} live   {RESERVED_MARK} reserved beyond that"
    end = f"event {series.events:,}".rjust(TEXT_COLUMNS - len(key))
    return [
        *lines,
        f"{0:>{LABEL_COLUMNS}} +{'-' * TEXT_COLUMNS}",
        f"{'':{LABEL_COLUMNS}}  {key}{end}",
    ]


def as_image(result: Result, image_format: str) -> bytes:
    series = result.series
    # A limit far above the curves would flatten them, unless it is why they end.
    shown_limit = result.limit or 0
    if not result.failure and shown_limit > 2 * result.peak_reserved:
        shown_limit = 0
    top = max(result.peak_reserved, shown_limit, 1 << 20)
    unit, scale = ("GiB", 2.0**30) if top >= 1 << 30 else ("MiB", 2.0**20)

    figure = importlib.import_module("matplotlib.figure").Figure(PLOT_INCHES, layout="constrained")
    axes = figure.add_subplot()
    if series.events:
        edges = np.append(np.arange(0, series.events, series.events_per_point), series.events)
        label = f"reserved, peak {units.size(result.peak_reserved)}"
        axes.stairs(series.reserved / scale, edges, fill=True, color=RESERVED_COLOR, alpha=0.15)
        axes.stairs(
            series.reserved / scale, edges, baseline=None, color=RESERVED_COLOR, label=label
        )
        label = f"live, peak {units.size(result.peak_live)}"
        axes.stairs(series.live / scale, edges, fill=True, color=LIVE_COLOR, label=label)
    if result.passes <= MAX_MARKED_PASSES:
        for start in range(len(result.trace.slot), series.events, len(result.trace.slot)):
            axes.axvline(start, color="#444444", linewidth=0.6, linestyle=":")
    if shown_limit:
        label = f"limit, {units.size(shown_limit)}"
        axes.axhline(shown_limit / scale, color=LIMIT_COLOR, linewidth=1, ls="--", label=label)
    if result.failure:
        label = f"out of memory at line {result.failure.line}"
        axes.axvline(series.events, color=LIMIT_COLOR, label=label)

    axes.set_title(result.headline(), fontweight="bold", parse_math=False)
    axes.set_xlabel("allocations and frees")
    axes.set_ylabel(unit)
    axes.set_xlim(0, max(series.events, 1) * 1.01)
    axes.set_ylim(0, top / scale * 1.05)
    axes.locator_params(axis="x", integer=True)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=4)
    image = io.BytesIO()
    figure.savefig(image, format=image_format, dpi=110)
    return image.getvalue()
