"""What is wrong with a file, under its name."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice

from .._errors import Error, InvalidValueError

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_MOST_LISTED, _LONGEST_NAME = 8, 1000


class BadFileError(InvalidValueError):
    """A file is not what it should be."""


class FileError(Error, OSError):
    """The system refused something."""


class MissingFileError(FileError, FileNotFoundError):
    pass


class ForbiddenFileError(FileError, PermissionError):
    pass


class FolderError(FileError, IsADirectoryError):
    pass


_BY_BUILTIN: dict[type[OSError], type[FileError]] = {
    FileNotFoundError: MissingFileError,
    PermissionError: ForbiddenFileError,
    IsADirectoryError: FolderError,
}


def bad_file(path: str, cause: str) -> BadFileError:
    return BadFileError(f"Cannot load {path!r}: {cause}.")


def brief(value: object) -> str:
    """Return something from a file as a message shows it: short, and on one line."""
    text = ascii(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def listed(names: Collection[str]) -> str:
    """Return the first few names, each whole, and their number."""
    shown = [ascii(name)[:_LONGEST_NAME] for name in islice(names, _MOST_LISTED)]
    more = ", ..." if len(names) > len(shown) else ""
    return f"[{', '.join(shown)}{more}] ({len(names):,} in all)"


class system_errors:
    """Turns an OSError into ours, under this path.

    It is no generator. From Python 3.12 one that meets an error leaves a reference cycle through
    its callers' frames, which would keep a save's arrays until the next garbage collection.
    """

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: object, _traceback: object) -> None:
        if isinstance(error, OSError) and not isinstance(error, Error):
            kind = _BY_BUILTIN.get(type(error), FileError)
            raise kind(error.errno, error.strerror, self._path) from None


@contextmanager
def saying(consequence: str) -> Iterator[None]:
    """Add a sentence to any exception: to the message of ours, and as a note to the others."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, FileError):
            error.strerror = f"{error.strerror}. {consequence}"
            error.args = error.errno, error.strerror
        elif isinstance(error, Error):
            error.args = (f"{error} {consequence}.",)
        else:
            error.add_note(f"{consequence}.")
        raise
