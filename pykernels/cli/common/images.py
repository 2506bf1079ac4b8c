"""Whether a plot can be drawn, which is asked before the work that it shows."""

import importlib
from pathlib import Path
from typing import Any

from pykernels.cli.common.errors import UsageError, one_line

FORMATS = ("png", "svg", "pdf")


def figure_class() -> Any:
    try:
        return importlib.import_module("matplotlib.figure").Figure
    except (ImportError, ValueError) as error:  # a bad MPLBACKEND is a ValueError
        raise UsageError(
            f"A plot needs matplotlib (pip install matplotlib): {one_line(error)}."
        ) from error


def check_possible(name: str) -> str:
    """The image format that a file name asks for. Raises if it cannot be drawn."""
    if (suffix := Path(name).suffix.lower().lstrip(".")) not in FORMATS:
        raise UsageError(f"The plot's name must end in .png, .svg or .pdf, and '{name}' does not.")
    figure_class()
    return suffix
