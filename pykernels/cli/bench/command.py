"""The command line of `pykernels bench`."""

import argparse
from pathlib import Path

from pykernels.cli.bench.run import bench
from pykernels.cli.bench.sections import SECTIONS
from pykernels.cli.common.arguments import (
    EXIT_CODES,
    JSON_HELP,
    PLOT_HELP,
    Commands,
    add_command,
    device_number,
)
from pykernels.cli.common.errors import ExitCode


def add_to(commands: Commands) -> None:
    listing = "".join(f"  {section.name:<14}{section.summary}\n" for section in SECTIONS)
    sub = add_command(
        commands,
        "bench",
        _run,
        "measure copies and allocation",
        f"sections:\n{listing}\n{EXIT_CODES}",
    )
    sub.add_argument("--quick", action="store_true", help="fewer sizes and sections: under 20 s")
    sub.add_argument(
        "--device", type=device_number, default=0, metavar="N", help="the GPU (default: 0)"
    )
    sub.add_argument(
        "--only",
        type=_section_names,
        action="extend",
        default=[],
        metavar="SECTION[,SECTION]",
        help="run just these sections",
    )
    sub.add_argument(
        "--trace",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a trace of allocations to time; may be repeated",
    )
    sub.add_argument("--json", metavar="FILE", help=JSON_HELP)
    sub.add_argument("--plot", metavar="FILE.png", help=PLOT_HELP)


def _run(args: argparse.Namespace) -> ExitCode:
    bench(
        device=args.device,
        quick=args.quick,
        only=args.only,
        json_file=args.json,
        plot_file=args.plot,
        traces=args.trace,
    )
    return ExitCode.OK


def _section_names(text: str) -> list[str]:
    known = [section.name for section in SECTIONS]
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in known:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
    return names
