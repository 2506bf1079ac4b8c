"""Other libraries' streams."""

from numbers import Integral
from typing import Any, Protocol, SupportsIndex, TypeAlias

from .._errors import InvalidTypeError, InvalidValueError


class CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


class NumbaStream(Protocol):
    @property
    def handle(self) -> object: ...


StreamLike: TypeAlias = SupportsIndex | CudaStream | TorchStream | CupyStream | NumbaStream | None

LEGACY_STREAM = 1
"""The legacy default stream in DLPack and the CUDA array interface, which both forbid 0."""

PER_THREAD_STREAM = 2

ANY_STREAM = -1
"""PK_STREAM_ANY: the host, where a call takes that in place of a stream."""

UNKNOWN_STREAM = -2
"""PK_STREAM_UNKNOWN."""


def foreign_handle(stream: Any) -> int:
    """Return the CUstream of a stream object that is not ours."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        version, handle = protocol() if callable(protocol) else protocol
        if version != 0:
            raise InvalidTypeError(f"Version {version} of __cuda_stream__ is not supported.")
        return int(handle)
    if hasattr(stream, "cuda_stream"):
        return int(stream.cuda_stream)
    # Arrays, events and allocations also have a `ptr` or a `handle`.
    if any("stream" in kind.__name__.lower() for kind in type(stream).__mro__):
        handle = getattr(stream, "ptr", getattr(stream, "handle", stream))
        if handle is None:
            raise InvalidValueError("The stream has no handle; it may have been closed.")
        handle = getattr(handle, "value", handle)  # Numba's may be a ctypes pointer, and null
        if handle is None or hasattr(handle, "__int__"):
            return int(handle or 0)
    elif isinstance(stream, Integral) and not isinstance(stream, bool):
        return int(stream)
    raise InvalidTypeError(
        "A stream is None, an integer, a torch, CuPy or Numba stream, or an object with "
        f"__cuda_stream__, not a {type(stream).__name__}."
    )
