"""Reads the command line, runs the command, and turns its failure into an exit code."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from pykernels.cli import config, info, run
from pykernels.cli.bench import command as bench
from pykernels.cli.check import command as check
from pykernels.cli.common import system
from pykernels.cli.common.errors import EXPECTED, ExitCode, UsageError, one_line
from pykernels.cli.replay import command as replay

# In the order of the help. Each has an `add_to`, which gives the parser its arguments.
_COMMANDS = (run, info, config, bench, check, replay)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`).")


def make_parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = _Parser(
        prog="pykernels", description="GPU memory and copies at the link's speed."
    )
    parser.add_argument("--version", action="version", version=system.package_version())
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in _COMMANDS:
        command.add_to(commands)
    return parser


def dispatch(argv: Sequence[str] | None, parser: argparse.ArgumentParser | None = None) -> int:
    try:
        parser = parser or make_parser()
        args = parser.parse_args(argv)
        if "run" not in args:
            parser.error("a command is needed: run, info, config, bench, check or replay")
        exit_code = int(args.run(args))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        # The reader has left, as `head` does. Keep Python's last flush from complaining.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except EXPECTED as error:
        print(f"pykernels: error: {one_line(error)}", file=sys.stderr)
        bad_setting = isinstance(error, ValueError)
        return getattr(error, "exit_code", ExitCode.USAGE if bad_setting else ExitCode.FAILED)
    return exit_code
