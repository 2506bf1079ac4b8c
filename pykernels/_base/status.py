"""Which exception stands for each of the library's failures."""

from .._cffi import lib
from .._errors import DeviceError, Error, InvalidValueError, OutOfBoundsError, OutOfMemoryError
from . import other_allocator

_BY_STATUS: dict[int, type[Error]] = {
    lib.PK_ERROR_INVALID_VALUE: InvalidValueError,
    lib.PK_ERROR_INVALID_DEVICE: InvalidValueError,
    lib.PK_ERROR_OUT_OF_MEMORY: OutOfMemoryError,
}


def status_error(
    status: int, message: bytes, kind: int = lib.PK_FAILURE_OTHER, device: int = -1
) -> Error:
    """Return the exception for a status, and for what the pk_last_error functions said of it."""
    text = message.decode(errors="replace")
    if device >= 0:
        text += other_allocator.current.describe(device)
    is_index = kind == lib.PK_FAILURE_INDEX
    error = (OutOfBoundsError if is_index else _BY_STATUS.get(status, DeviceError))(text)
    error.status = status
    return error
