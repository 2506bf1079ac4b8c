"""The command line of `pykernels replay`."""

import argparse

from pykernels.cli.common.arguments import (
    EXIT_CODES,
    JSON_HELP,
    PLOT_HELP,
    Commands,
    add_command,
    device_number,
)
from pykernels.cli.common.errors import ExitCode
from pykernels.cli.common.trace.reader import SPACES
from pykernels.cli.replay.run import replay


def add_to(commands: Commands) -> None:
    sub = add_command(commands, "replay", _run, "show what a pool holds over a trace", EXIT_CODES)
    sub.add_argument("trace", metavar="TRACE", help="ours, a PyTorch snapshot or an RMM log")
    sub.add_argument("--limit", metavar="X", help="the pool's limit: bytes, '8 GiB' or '80%%'")
    sub.add_argument("--passes", type=_passes, default=1, metavar="N", help="run it N times over")
    sub.add_argument("--space", choices=SPACES, help="which of the trace's memories to replay")
    sub.add_argument(
        "--device", type=device_number, metavar="N", help="which of the trace's devices"
    )
    sub.add_argument("--on-device", action="store_true", help="use real memory, on the first GPU")
    sub.add_argument("--json", metavar="FILE", help=JSON_HELP)
    sub.add_argument("--plot", metavar="FILE.png", help=PLOT_HELP)


def _run(args: argparse.Namespace) -> ExitCode:
    replay(
        args.trace,
        space=args.space,
        device=args.device,
        limit=args.limit,
        passes=args.passes,
        on_device=args.on_device,
        json_file=args.json,
        plot_file=args.plot,
    )
    return ExitCode.OK


def _passes(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)
