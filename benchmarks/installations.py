"""Other builds of pykernels, which some sections measure beside this one."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pykernels.cli.bench.report import OURS, Role


@dataclass(frozen=True)
class Installation:
    name: str
    folder: Path | None  # goes first on PYTHONPATH; None for the one that runs the benchmark

    @property
    def role(self) -> Role:
        return "other" if self.folder else "ours"


THIS = Installation(OURS, None)
PLAIN, PINNED = "plain", "pinned"  # the names of the other columns


class Add(argparse.Action):
    """Appends the installation of an argument NAME=FOLDER."""

    def __call__(self, _: Any, args: argparse.Namespace, text: Any, option: Any = None) -> None:
        name, _, folder = text.partition("=")
        earlier = getattr(args, self.dest)
        if not (name and folder):
            raise argparse.ArgumentError(self, f"'{text}' is not NAME=FOLDER")
        if name in (OURS, PLAIN, PINNED, *(one.name for one in earlier)):
            raise argparse.ArgumentError(self, f"there is a column named '{name}' already")
        # Python would go on to find this installation, and measure it under another name.
        if not any(Path(folder).glob("pykernels/lib/libpykernels.so*")):
            raise argparse.ArgumentError(self, f"pykernels is not installed in '{folder}'")
        setattr(args, self.dest, [*earlier, Installation(name, Path(folder).resolve())])
