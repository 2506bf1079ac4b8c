"""Files that a command writes at its end: checked beforehand, and replaced only when complete."""

import os
import sys
import tempfile
from pathlib import Path

from pykernels._files import replacing
from pykernels.cli.common.errors import CommandError, UsageError

STANDARD_OUTPUT = "-"


def _is_stream(name: str) -> bool:
    """A pipe or a device, which must be written in place."""
    return os.path.exists(name) and not os.path.isfile(name)


def check_writable(name: str) -> None:
    if name == STANDARD_OUTPUT:
        return
    if not os.path.basename(name) or os.path.isdir(name):
        raise UsageError(f"Cannot write to '{name}': it does not name a file.")
    try:
        target = Path(os.path.realpath(name))
        if target.exists() and not os.access(name, os.W_OK):
            raise UsageError(f"Cannot write to '{name}': it is read-only.")
        if not _is_stream(name):
            tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise UsageError(f"Cannot write to '{name}': {error.strerror}.") from error


def write(name: str, content: bytes) -> None:
    if name == STANDARD_OUTPUT:
        sys.stdout.buffer.write(content)
        return
    try:
        if _is_stream(name):
            Path(name).write_bytes(content)
            return
        # A report goes where a link leads, as it would with the shell's `>`.
        with replacing(os.path.realpath(name)) as fd, open(fd, "wb", closefd=False) as file:
            file.write(content)
    except OSError as error:
        raise CommandError(f"Cannot write to '{name}': {error.strerror}.") from error
