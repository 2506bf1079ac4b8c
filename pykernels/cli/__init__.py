"""The `pykernels` command. See docs/reference/command-line.md. Only `main` is public."""

from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code."""
    # The benchmark's child processes import modules of this package, and need no command.
    from pykernels.cli.dispatch import dispatch

    return dispatch(argv)
