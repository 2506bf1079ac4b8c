"""The ways to make a buffer, apart from empty and zeros, which are native, and to_device."""

from typing import cast

from numpy.typing import DTypeLike

from .._base.annotations import Order, Shape, Space
from .._base.devices import DeviceLike
from .._base.stream_handles import StreamLike
from .._copy.operands import as_source, host_values
from .._copy.single import initialize
from .._interop import arrays
from .._interop.tensors import is_tensor, stored
from .._memory.pools import Pool
from .._native import empty, empty_beside
from .memory_buffer import MemoryBuffer


def as_buffer(obj: object) -> MemoryBuffer:
    """Return a buffer over the memory of `obj`, without a copy. It keeps `obj` alive.

    `obj` is a NumPy array, or has DLPack, the CUDA array interface or the buffer protocol. DLPack
    is tried first; records and dates need one of the others. An array whose bytes are not its
    values is refused, as it is as the destination of copy.

    - A device array is asked for its pending work at each copy: for torch and CuPy, the work in
      their current stream. This call orders the legacy stream after that, so make it before a graph
      capture.
    - If a tensor's storage is resized or moved later, copies and exports of the buffer raise
      BufferError. Its `pointer`, earlier exports and pending copies are not protected.
    - Our writes to the buffer raise a tensor's version, as `copy_` does, so autograd notices them.
    - JAX arrays are read-only, as is anything that offers only DLPack before 1.0.
    - complex32 and packed float4 arrive as plain bytes, in a record with one field of that name.
      They are never cast, and leave by DLPack as what they were.
    """
    return cast(MemoryBuffer, arrays.as_buffer(obj))  # native code makes no other kind


def empty_like(
    array: object,
    dtype: DTypeLike | None = None,
    *,
    order: Order = "C",
    space: Space | None = None,
    device: DeviceLike = None,
    stream: StreamLike = None,
    pool: Pool | None = None,
) -> MemoryBuffer:
    """Like empty, in the shape of `array`, and by default with its dtype and where it is."""
    buffer: MemoryBuffer | None = empty_beside(array, dtype, order, space, device, stream, pool)
    if buffer is None:
        model = as_buffer(as_source(array, stream) if not is_tensor(array) else stored(array))
        return empty_like(
            model, dtype, order=order, space=space, device=device, stream=stream, pool=pool
        )
    return buffer


def full(
    shape: Shape,
    value: object,
    dtype: DTypeLike | None = None,
    *,
    order: Order = "C",
    space: Space | None = None,
    device: DeviceLike = None,
    stream: StreamLike = None,
    pool: Pool | None = None,
    shareable: bool = False,
) -> MemoryBuffer:
    """Like empty, filled with `value`. The dtype defaults to the one NumPy gives `value`."""
    element = host_values(value, dtype, stream)
    buffer = empty(
        shape,
        element.dtype,
        order=order,
        space=space,
        device=device,
        stream=stream,
        pool=pool,
        shareable=shareable,
    )
    initialize(buffer, element, stream)
    return buffer
