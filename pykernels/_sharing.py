"""Buffers that other processes map."""

from typing import TYPE_CHECKING, final

from . import _native
from ._base import layout
from ._base.annotations import Space
from ._base.arguments import parse_axes, parse_offset
from ._base.dtypes import Dtype
from ._base.enums import SPACE_NAMES
from ._base.stream_handles import StreamLike
from ._errors import InvalidValueError, our_errors
from ._pickling import stored_dtype

if TYPE_CHECKING:
    from ._buffer.memory_buffer import MemoryBuffer


@final
class SharedHandle:
    """What MemoryBuffer.share gives: a small, picklable name for the buffer's memory and layout.

    It keeps nothing alive: once the buffer is freed or its process exits, `open` raises ValueError.
    An owner that is out of file descriptors, or silent for 20 s, gives RuntimeError: try again.

    The first share() starts a thread, which hands out descriptors on an abstract Unix socket, only
    to its own user and for a handle's random name. So the processes need the same network
    namespace, and for device memory must both see the device, by whatever number.

    An opened buffer can be shared on. A second mapping in the same process counts as another's:
    copies between the two are neither ordered nor checked for overlap. A shareable buffer that is
    pinned, exported or busy when it is freed goes back at a later synchronize or trim.
    """

    __slots__ = ("_block", "_dtype", "_offset", "_shape", "_space", "_strides")
    _block: bytes  # a pk_share_handle; empty if there are no elements
    _dtype: Dtype
    _offset: int
    _shape: tuple[int, ...]
    _space: Space
    _strides: tuple[int, ...]

    def open(self, *, stream: StreamLike = None) -> "MemoryBuffer":
        """Map the memory for use on `stream`. It stays valid whatever becomes of its owner."""
        with our_errors():
            shape, strides = parse_axes("shape", self._shape), parse_axes("strides", self._strides)
            offset, dtype = parse_offset("offset", self._offset), stored_dtype(self._dtype)
            if not isinstance(self._block, bytes) or len(shape) != len(strides):
                raise InvalidValueError("The handle is damaged: its parts do not fit together.")
            if not self._block and 0 in shape:
                return _native.empty(shape, dtype, space=self._space, shareable=True)
            low, high = layout.byte_span(shape, strides, dtype.itemsize)
            reach = offset + low, offset + high
            return _native.open_shared(self._block, stream, shape, strides, dtype, offset, *reach)

    def __repr__(self) -> str:
        return f"<pykernels.SharedHandle shape={self._shape} dtype={self._dtype}, {self._space}>"

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__slots__}

    def __setstate__(self, state: dict[str, object]) -> None:
        for name in self.__slots__:
            if name not in state:
                raise InvalidValueError(f"The handle is damaged: it has no {name[1:]}.")
            setattr(self, name, state[name])


def share(buffer: _native.Buffer) -> SharedHandle:
    handle = SharedHandle()
    handle._shape, handle._strides, handle._dtype = buffer.shape, buffer.strides, buffer.dtype
    handle._space, pointer = SPACE_NAMES[buffer._space], buffer.pointer
    handle._block, handle._offset = _native.share_block(pointer) if buffer.size else (b"", 0)
    return handle
