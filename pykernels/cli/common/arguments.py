"""The parts of a command line that several commands have."""

import argparse
from collections.abc import Callable
from typing import TypeAlias

from pykernels.cli.common.errors import ExitCode

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

EXIT_CODES = """exit codes:
  0  success
  1  a rate is below --min-gbps
  2  a bad argument, trace or PYKERNELS_* setting
  3  no GPU
  4  a copy gave wrong bytes
  5  any other failure, such as a driver error
  6  a replayed trace does not fit"""

JSON_HELP = "also save the results as JSON; - prints only the JSON"
PLOT_HELP = "also draw the results; needs matplotlib"


def add_command(
    commands: Commands,
    name: str,
    run: Callable[[argparse.Namespace], ExitCode],
    summary: str,
    epilog: str = "",
) -> argparse.ArgumentParser:
    sub = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    sub.set_defaults(run=run)
    return sub


def device_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a device number")
    return int(text)
