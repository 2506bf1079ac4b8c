"""The command line of `pykernels bench`."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pykernels.cli.bench.run import bench
from pykernels.cli.bench.sections import SECTIONS, Section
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
    add_arguments(add_command(commands, "bench", run, "measure copies and allocation"), SECTIONS)


def add_arguments(sub: argparse.ArgumentParser, sections: Sequence[Section]) -> None:
    listing = "".join(f"  {section.name:<14}{section.summary}\n" for section in sections)
    sub.epilog = f"sections:\n{listing}\n{EXIT_CODES}"
    sub.add_argument("--quick", action="store_true", help="fewer sizes and sections: under 20 s")
    sub.add_argument(
        "--device", type=device_number, default=0, metavar="N", help="the GPU (default: 0)"
    )
    sub.add_argument(
        "--only",
        type=partial(_section_names, [section.name for section in sections]),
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


def run(args: argparse.Namespace, sections: Sequence[Section] = SECTIONS) -> ExitCode:
    bench(
        sections=sections,
        device=args.device,
        quick=args.quick,
        only=args.only,
        json_file=args.json,
        plot_file=args.plot,
        traces=args.trace,
    )
    return ExitCode.OK


def _section_names(known: list[str], text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in known:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
    return names
