"""The `pykernels` command. See docs/reference/command-line.md. Only `main` is public."""

from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code."""
    # The benchmark's child processes run modules of this package with -m. They must not find those
    # imported already, nor load every command.
    from pykernels.cli.dispatch import dispatch

    return dispatch(argv)
