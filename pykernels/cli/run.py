"""`pykernels run`: becomes another command, with the preload library under it."""

import argparse
import errno
import os
import shutil
import signal
import sys
from pathlib import Path

from pykernels.cli.common import executables, preload
from pykernels.cli.common.arguments import Commands, add_command
from pykernels.cli.common.errors import ExitCode, UsageError

_EPILOG = """examples:
  pykernels run -- python train.py
  pykernels run --observe -- ./solver input.dat    # before
  pykernels run --report -- ./solver input.dat     # after

The exit status is the command's own; 127 if it is not found, and 126 if it cannot be run."""


def add_to(commands: Commands) -> None:
    sub = add_command(
        commands, "run", _run, "speed up an unchanged CUDA program's copies and pinning", _EPILOG
    )
    sub.usage = "%(prog)s [-h] [--report] [--observe] -- COMMAND [ARGUMENT ...]"
    sub.add_argument("--report", action="store_true", help="at exit, say what the time went on")
    sub.add_argument("--observe", action="store_true", help="the same report, but take nothing")
    sub.add_argument("command", nargs=argparse.REMAINDER, help="the program, and its arguments")


def _run(args: argparse.Namespace) -> ExitCode:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise UsageError("a program is needed, as in `pykernels run -- python train.py`.")
    environment = preload.with_us(_environment_as_given())
    found = shutil.which(command[0])
    program = found or command[0]
    if args.observe:
        environment["PYKERNELS_OBSERVE"] = "1"
    if args.report or args.observe:
        environment |= {"PYKERNELS_REPORT": "1", "PYKERNELS_REPORT_PID": str(os.getpid())}
        if obstacle := executables.obstacle_to_preloading(program):
            _say(f"{command[0]} {obstacle}, so only its children's copies can be taken.")
    # Python ignores these two for itself, and the command would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        _become(program, command, environment)
    except OSError as error:
        cause, status = error.strerror, ExitCode.CANNOT_RUN
        # The kernel gives the same code for a program whose interpreter or loader is missing.
        if error.errno == errno.ENOENT and found:
            cause = "the interpreter or loader that it names is missing"
        elif error.errno == errno.ENOENT:
            status = ExitCode.NOT_FOUND
    _say(f"error: cannot run '{command[0]}': {cause}.")
    return status


def _say(text: str) -> None:
    if sys.stderr:
        print(f"pykernels: {text}", file=sys.stderr, flush=True)


def _become(program: str, command: list[str], environment: dict[str, str]) -> None:
    if not program:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    try:
        os.execvpe(program, command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC or not executables.is_text(program):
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
