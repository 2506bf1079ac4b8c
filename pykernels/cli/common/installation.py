"""Where the package's built files are."""

from pathlib import Path

import pykernels as pk
from pykernels.cli.common.errors import CommandError


def installed_path(relative: str) -> Path:
    """A built file of the package. A source checkout may come first on its path, and has none."""
    for folder in pk.__path__:
        if (path := Path(folder, relative)).exists():
            return path.resolve()
    raise CommandError(f"This installation of pykernels lacks {relative}; reinstall it.")
