"""What the commands can fail with, and the exit code of each."""

from enum import IntEnum


class ExitCode(IntEnum):
    """Scripts depend on these; docs/reference/command-line.md lists them."""

    OK = 0
    TOO_SLOW = 1
    USAGE = 2
    NO_GPU = 3
    WRONG_BYTES = 4
    FAILED = 5
    DOES_NOT_FIT = 6
    CANNOT_RUN = 126
    NOT_FOUND = 127
    INTERRUPTED = 130


class CommandError(Exception):
    """A failure whose message is all that the user needs."""

    exit_code = ExitCode.FAILED


class UsageError(CommandError):
    exit_code = ExitCode.USAGE


class NoGpuError(CommandError):
    exit_code = ExitCode.NO_GPU


class WrongBytesError(CommandError):
    exit_code = ExitCode.WRONG_BYTES


def expected() -> tuple[type[Exception], ...]:
    """Failures of the machine or the request. Anything else is a bug, and keeps its traceback."""
    from pykernels._errors import Error  # it loads the library, which `run` starts without

    return CommandError, Error, MemoryError, OSError


def one_line(error: BaseException) -> str:
    # Python's own MemoryError has no message.
    unsaid = (
        "The host is out of memory." if isinstance(error, MemoryError) else type(error).__name__
    )
    return " ".join(str(error).split()) or unsaid
