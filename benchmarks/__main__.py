"""`python -m benchmarks`: `pykernels bench` with every section."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path


def main(argv: Sequence[str] | None = None) -> int:
    # What is measured is the installed package, which the checkout's pykernels/ would shadow.
    sys.path.sort(key=lambda entry: Path(entry).resolve() == Path(__file__).resolve().parents[1])
    from benchmarks import installations
    from benchmarks.sections import every_section
    from pykernels.cli.bench import command
    from pykernels.cli.dispatch import dispatch

    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    command.add_arguments(parser, every_section())
    parser.add_argument(
        "--beside",
        action=installations.Add,
        default=[],
        metavar="NAME=FOLDER",
        help="in jobs and link, also measure the pykernels installed there; may be repeated",
    )
    parser.set_defaults(run=lambda args: command.run(args, every_section(args.beside)))
    return dispatch(argv, parser)


if __name__ == "__main__":
    sys.exit(main())
