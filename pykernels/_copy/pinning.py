"""The caller's arrays, pinned where they are."""

import sys
from typing import Any, NoReturn, Self, final

from .._base import layout
from .._cffi import ffi, lib
from .._errors import Error, InvalidTypeError, InvalidValueError
from .._interop import tensors
from .._interop.arrays import as_buffer
from .._runtime import check

# Arrays that could not be unpinned. If one were freed, the driver would take whatever came to its
# addresses next for the old pages.
_never_freed: list[object] = []


@final
class Pin:
    """What pin returns. The array is pinned until this is closed or dropped."""

    __slots__ = ("__weakref__", "_open")

    def __init__(self, pointer: Any, keep: object, /) -> None:
        # A list, so that only one of two threads can pop it.
        self._open = [] if pointer is None else [(pointer, keep)]

    def close(self) -> None:
        """Wait for our copies of the array and for all devices, and unpin it.

        It is not for use during a graph capture. A second call does nothing.
        """
        try:
            held = self._open.pop()
        except IndexError:
            return
        try:
            check(lib.pk_unpin(held[0]))
        except Error:
            self._open.append(held)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        try:
            self.close()
        except Error:
            _never_freed.extend(self._open)

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("A Pin cannot be copied or pickled. Pin the array again.")


def pin(array: object) -> Pin:
    """Pin a host array where it is, and keep it alive, until the result is closed or dropped.

    >>> batch = np.ones(1024, np.float32)
    >>> with pk.pin(batch):
    ...     pk.to_device(batch).shape
    (1024,)

    Its copies, by any library, then run at the link's rate on no extra core. Pinning and unpinning
    cost as much as several copies, so it is for an array that is used again and again. It takes
    what as_buffer takes, and pins all the bytes from the first element to the last.

    - An array that is pinned already, or lies within one that is, may be pinned again, and stays
      pinned until each Pin is closed. Arrays that only share a page are pinned apart.
    - A read-only map is pinned for uploads.
    - A tensor's storage can no longer be resized, as after `numpy()`. Do not call `share_memory_`
      while it is pinned, which would free the pinned pages.
    - Other libraries refuse a copy that begins in the pinned bytes and runs past them, and their
      asynchronous copies now return before the array has been read.

    Raises:
        ValueError: For device memory, and for an array that is pinned only in part.
        RuntimeError: With `status` 801, if the machine refuses this kind of memory, as many do a
            mapped file. The array can be copied as before.
    """
    is_tensor = tensors.is_tensor(array)
    buffer = as_buffer(array.detach() if is_tensor else array)  # type: ignore[attr-defined]
    if buffer._space == lib.PK_DEVICE:
        raise InvalidValueError("Only host memory can be pinned, and this array is on a device.")
    if buffer.nbytes == 0:
        return Pin(None, None)
    low, high = layout.byte_span(buffer.shape, buffer.strides, buffer.dtype.itemsize)
    pointer = ffi.cast("void*", buffer._address + low)
    check(lib.pk_pin(pointer, high - low))
    return Pin(pointer, _fixed_storage(array) if is_tensor else buffer)


def _fixed_storage(tensor: Any) -> object:
    """Return an owner of the tensor's storage. torch resizes none that NumPy has seen."""
    as_bytes = tensor.new_empty(0, dtype=sys.modules["torch"].uint8)
    return as_bytes.set_(tensor.untyped_storage()).numpy()
