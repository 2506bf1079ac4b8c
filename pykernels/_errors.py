"""Exceptions. Each derives from Error and from the built-in that fits."""

from typing import Self


class Error(Exception):
    """The base of everything that pykernels raises. Each error is also the built-in that fits.

    - MemoryError: an allocation could not be met.
    - ValueError, TypeError, IndexError, OverflowError: a bad argument, a freed buffer, or a closed
      stream or pool.
    - BufferError: an export or import that the protocol cannot express.
    - OSError: the system refused a file.
    - RuntimeError: the driver failed, the device was reset, a capture is in progress, the pool is
      suspended, or the process was forked.

    Attributes:
        status: The library's code, a cudaError_t number, if the error came from there, else None.
    """

    status: int | None = None


class OutOfMemoryError(Error, MemoryError):
    """An allocation could not be met, even after waiting for freed blocks and trimming.

    The message says what was asked for, what is live and idle, and who holds the most. The pool
    works afterwards.
    """

    def __new__(cls, *args: object) -> Self:
        # Python refuses MemoryError's own for this class, and tblib, under Dask, unpickles by it.
        return Exception.__new__(cls, *args)


class DeviceError(Error, RuntimeError):
    """The driver failed, or the device cannot be used now."""


class InvalidValueError(Error, ValueError):
    """An argument has a bad value, or has been freed or closed."""


class InvalidTypeError(Error, TypeError):
    """An argument has a bad type or dtype."""


class InvalidIndexError(Error, IndexError):
    """An index is out of bounds, or of a kind that gives no view."""


class OutOfBoundsError(InvalidIndexError, InvalidValueError):
    """An index names a row that the array does not have."""


class OutOfRangeError(InvalidValueError, OverflowError):
    """A number does not fit its dtype."""


class ExchangeError(Error, BufferError):
    """Memory cannot be passed to or taken from another library in the way asked for."""


_BY_BUILTIN: dict[type[Exception], type[Error]] = {
    OverflowError: OutOfRangeError,
    ValueError: InvalidValueError,
    TypeError: InvalidTypeError,
    BufferError: ExchangeError,
    MemoryError: OutOfMemoryError,
}


def as_our_error(error: Exception) -> Exception:
    """Return our equivalent of another library's complaint, or `error` itself if there is none."""
    if not isinstance(error, Error):
        for builtin, ours in _BY_BUILTIN.items():
            if isinstance(error, builtin):
                return ours(str(error)).with_traceback(error.__traceback__)
    return error


class our_errors:
    """Raise what NumPy or another library says about an argument as an Error.

    It is on the path of many small calls, where a generator's context would cost a microsecond.
    """

    __slots__ = ()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and (ours := as_our_error(error)) is not error:
            raise ours from None
