"""Calls into the library: their results, structs, and questions about the machine."""

import os
from functools import cache
from typing import Any

from . import _native
from ._base.status import status_error
from ._cffi import ffi, lib

# The loader's name for it may be relative to the working directory, which can change.
_LIBRARY_PATH = os.path.realpath(_native.loaded_library())


def check(status: int) -> None:
    """Raise the exception for a library call's result, if it failed."""
    if status != lib.PK_SUCCESS:
        message = ffi.string(lib.pk_last_error())
        raise status_error(status, message, lib.pk_last_error_kind(), lib.pk_last_error_device())


@cache
def backend() -> str:
    """Return "cuda" or "cpu", as PYKERNELS_BACKEND and the machine decide. This starts CUDA."""
    name = ffi.new("const char**")
    check(lib.pk_backend(name))
    return str(ffi.string(name[0]), "ascii")


def library_path() -> str:
    """Return the path of the libpykernels.so that this process has loaded."""
    return _LIBRARY_PATH


def current_device() -> int:
    device = ffi.new("int*")
    check(lib.pk_get_device(device))
    return int(device[0])


def stream_device(handle: int) -> int:
    device = ffi.new("int*")
    check(lib.pk_stream_device(ffi.cast("pk_stream", handle), device))
    return int(device[0])


def new_struct(name: str, **fields: object) -> Any:
    """Return a pointer to one of the structs that begin with their size."""
    return ffi.new(f"{name}*", {"struct_size": ffi.sizeof(name), **fields})


def pointer_info(pointer: int) -> Any:
    info = new_struct("pk_pointer_info")
    check(lib.pk_get_pointer_info(ffi.cast("void*", pointer), info))
    return info
