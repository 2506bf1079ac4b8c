"""`pykernels run`: becomes another command, with the preload library under it."""

import argparse
import errno
import os
import shutil
import signal
import stat
import struct
import sys
from pathlib import Path

from pykernels.cli.common import preload
from pykernels.cli.common.arguments import Commands, add_command
from pykernels.cli.common.errors import ExitCode, UsageError

_EPILOG = """examples:
  pykernels run -- python train.py
  pykernels run --report -- ./solver input.dat

The exit status is the command's own; 127 if it is not found, and 126 if it cannot be run."""


def add_to(commands: Commands) -> None:
    sub = add_command(commands, "run", _run, "speed up an unchanged CUDA program's copies", _EPILOG)
    sub.usage = "%(prog)s [-h] [--report] -- COMMAND [ARGUMENT ...]"
    sub.add_argument("--report", action="store_true", help="at exit, say what was taken and why")
    sub.add_argument("command", nargs=argparse.REMAINDER, help="the program, and its arguments")


def _run(args: argparse.Namespace) -> ExitCode:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise UsageError("a program is needed, as in `pykernels run -- python train.py`.")
    environment = preload.with_us(_environment_as_given())
    program = shutil.which(command[0]) or command[0]
    if args.report:
        environment |= {"PYKERNELS_REPORT": "1", "PYKERNELS_REPORT_PID": str(os.getpid())}
        if obstacle := _obstacle(program):
            _say(f"{command[0]} {obstacle}, so only its children's copies can be taken.")
    # Python ignores these two for itself.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        _become(program, command, environment)
    except OSError as error:
        missing = error.errno == errno.ENOENT
        _say(f"error: cannot run '{command[0]}': {error.strerror}.")
    return ExitCode.NOT_FOUND if missing else ExitCode.CANNOT_RUN


def _say(text: str) -> None:
    if sys.stderr:
        print(f"pykernels: {text}", file=sys.stderr, flush=True)


def _become(program: str, command: list[str], environment: dict[str, str]) -> None:
    if not program:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    try:
        os.execvpe(program, command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        # As in a shell, a script needs no #! line.
        os.execve("/bin/sh", ["sh", program, *command[1:]], environment)


def _environment_as_given() -> dict[str, str]:
    """In the C locale, Python sets LC_CTYPE for itself. The kernel still has what we were given."""
    environment = dict(os.environ)
    given = Path("/proc/self/environ")
    if "LC_CTYPE" in environment and given.exists():
        del environment["LC_CTYPE"]
        entries = (entry.partition("=") for entry in os.fsdecode(given.read_bytes()).split("\0"))
        environment |= {name: value for name, _, value in entries if name == "LC_CTYPE"}
    return environment


def _obstacle(program: str) -> str | None:
    """Why the loader would ignore LD_PRELOAD, in which case no report can come at exit."""
    try:
        with open(program, "rb") as file:
            start, status = file.read(4096), os.fstat(file.fileno())
    except OSError:
        return None
    if not start.startswith(b"\x7fELF"):
        return None
    if (status.st_mode & stat.S_ISUID and status.st_uid != os.getuid()) or (
        status.st_mode & stat.S_ISGID and status.st_gid != os.getgid()
    ):
        return "runs as another user or group"
    return None if _has_interpreter(start) else "is linked statically"


def _has_interpreter(elf: bytes) -> bool:
    """For 64-bit little-endian files. Of any other, and of a short one, we assume so."""
    interpreter, entry_bytes = 3, 56
    if elf[4:6] != b"\2\1" or len(elf) < 64:
        return True
    table, count = struct.unpack_from("<32xQ16xH", elf)
    entries = range(table, table + count * entry_bytes, entry_bytes)
    return entries.stop > len(elf) or any(
        struct.unpack_from("<I", elf, entry)[0] == interpreter for entry in entries
    )
