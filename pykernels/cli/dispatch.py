"""Reads the command line, runs the command, and turns its failure into an exit code."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from pykernels.cli import run
from pykernels.cli.common.errors import ExitCode, UsageError, expected, one_line


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`).")


def make_parser(only_run: bool = False) -> argparse.ArgumentParser:
    """The other commands need the rest of the package, which `pykernels run` does not load."""
    parser: argparse.ArgumentParser = _Parser(
        prog="pykernels", description="GPU memory and copies at the link's speed."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    run.add_to(commands)
    if only_run:
        return parser
    from pykernels import __version__
    from pykernels.cli import config, info
    from pykernels.cli.bench import command as bench
    from pykernels.cli.check import command as check
    from pykernels.cli.replay import command as replay

    parser.add_argument("--version", action="version", version=__version__)
    for command in info, config, bench, check, replay:  # in the order of the help
        command.add_to(commands)
    return parser


def dispatch(argv: Sequence[str] | None, parser: argparse.ArgumentParser | None = None) -> int:
    try:
        argv = sys.argv[1:] if argv is None else list(argv)
        parser = parser or make_parser(only_run=argv[:1] == ["run"])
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
    except expected() as error:
        print(f"pykernels: error: {one_line(error)}", file=sys.stderr)
        bad_setting = isinstance(error, ValueError)
        return getattr(error, "exit_code", ExitCode.USAGE if bad_setting else ExitCode.FAILED)
    return exit_code
