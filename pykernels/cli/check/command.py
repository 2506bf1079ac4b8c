"""The command line of `pykernels check`."""

import argparse
import math

from pykernels.cli.check.run import check
from pykernels.cli.common.arguments import (
    EXIT_CODES,
    JSON_HELP,
    Commands,
    add_command,
    device_number,
)
from pykernels.cli.common.errors import ExitCode


def add_to(commands: Commands) -> None:
    sub = add_command(
        commands, "check", _run, "test a GPU's copies and link, for scripts", EXIT_CODES
    )
    sub.add_argument(
        "--device", type=_device_or_all, default=0, metavar="N|all", help="the GPU (default: 0)"
    )
    sub.add_argument("--min-gbps", type=_rate, metavar="X", help="fail if any rate is below X GB/s")
    sub.add_argument("--json", metavar="FILE", help=JSON_HELP)


def _run(args: argparse.Namespace) -> ExitCode:
    return check(device=args.device, min_gbps=args.min_gbps, json_file=args.json)


def _device_or_all(text: str) -> int | None:
    return None if text == "all" else device_number(text)


def _rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 <= rate < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a rate in GB/s, such as 20 or 12.5")
    return rate
