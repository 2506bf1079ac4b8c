"""`python -m benchmarks`: `pykernels bench` with every section."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path


def main(argv: Sequence[str] | None = None) -> int:
    # What is measured is the installed package, which the checkout's pykernels/ would shadow.
    sys.path.sort(key=lambda entry: Path(entry).resolve() == Path(__file__).resolve().parents[1])
    from benchmarks.sections import SECTIONS
    from pykernels.cli.bench import command
    from pykernels.cli.dispatch import dispatch

    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    command.add_arguments(parser, SECTIONS)
    parser.set_defaults(run=lambda args: command.run(args, SECTIONS))
    return dispatch(argv, parser)


if __name__ == "__main__":
    sys.exit(main())
