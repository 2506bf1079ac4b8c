"""Files that a command writes at its end: checked beforehand, and replaced only when complete."""

import os
import secrets
import shutil
import sys
from pathlib import Path

from pykernels.cli.common.errors import CommandError, UsageError

STANDARD_OUTPUT = "-"


def _is_stream(name: str) -> bool:
    """A pipe or a device, which must be written in place."""
    return os.path.exists(name) and not os.path.isfile(name)


def _beside(target: Path) -> Path:
    return target.with_name(f".pykernels-{secrets.token_hex(8)}")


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
            probe = _beside(target)
            probe.touch(exist_ok=False)
            probe.unlink()
    except OSError as error:
        raise UsageError(f"Cannot write to '{name}': {error.strerror}.") from error


def write(name: str, content: bytes) -> None:
    if name == STANDARD_OUTPUT:
        sys.stdout.buffer.write(content)
        return
    target = Path(os.path.realpath(name))
    draft = _beside(target)
    try:
        if _is_stream(name):
            Path(name).write_bytes(content)
            return
        try:
            draft.write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CommandError(f"Cannot write to '{name}': {error.strerror}.") from error
