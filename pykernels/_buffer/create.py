"""New buffers with contents."""

import numpy as np
from numpy.typing import DTypeLike

from .._base.annotations import Order, Shape, Space
from .._base.devices import DeviceLike
from .._base.enums import SPACE_NAMES
from .._base.stream_handles import StreamLike
from .._copy.operands import as_source, host_values
from .._copy.single import initialize
from .._interop.arrays import as_buffer
from .._interop.tensors import is_tensor, stored
from .._memory.pools import Pool
from .._native import empty
from .memory_buffer import MemoryBuffer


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
    model = as_buffer(as_source(array, stream) if not is_tensor(array) else stored(array))
    if space is None and device is None and pool is None:
        space = SPACE_NAMES[model.memory_space]
    if device is None and pool is None and space == "device":
        device = model.device
    dtype = model.dtype if dtype is None else dtype
    return empty(
        model.shape, dtype, order=order, space=space, device=device, stream=stream, pool=pool
    )


def zeros(
    shape: Shape,
    dtype: DTypeLike | None = None,
    *,
    order: Order = "C",
    space: Space | None = None,
    device: DeviceLike = None,
    stream: StreamLike = None,
    pool: Pool | None = None,
    shareable: bool = False,
) -> MemoryBuffer:
    """Like empty, with every byte zero."""
    buffer = empty(
        shape,
        dtype,
        order=order,
        space=space,
        device=device,
        stream=stream,
        pool=pool,
        shareable=shareable,
    )
    initialize(buffer, np.zeros((), buffer.dtype), stream)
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
