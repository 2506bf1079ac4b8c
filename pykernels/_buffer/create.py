"""New buffers with contents."""

from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._buffer import MemoryBuffer
from ._containers import BUILT_IN, is_batch
from ._copy import initialize
from ._devices import DeviceLike
from ._ends import as_source, find_source, host_values, take_arrays
from ._enums import SPACE_NAMES
from ._foreign import as_buffer
from ._native import empty
from ._pool import Pool
from ._stream_like import StreamLike
from ._tensors import is_tensor, stored
from ._typing import OneArray, Order, Shape, Space
from ._uploads import allocate_for, parse_cast

Key = TypeVar("Key")
Array = TypeVar("Array", bound=NDArray[Any] | MemoryBuffer)


@overload
def to_device(
    array: OneArray,
    dtype: DTypeLike | None = None,
    *,
    float_dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    stream: StreamLike = None,
    pool: Pool | None = None,
    shareable: bool = False,
) -> MemoryBuffer: ...
@overload
def to_device(
    array: list[Array],
    dtype: DTypeLike | None = None,
    *,
    float_dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    stream: StreamLike = None,
    pool: Pool | None = None,
    shareable: bool = False,
) -> list[MemoryBuffer]: ...
@overload
def to_device(
    array: dict[Key, Array],
    dtype: DTypeLike | None = None,
    *,
    float_dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    stream: StreamLike = None,
    pool: Pool | None = None,
    shareable: bool = False,
) -> dict[Key, MemoryBuffer]: ...
@overload
def to_device(
    array: object,
    dtype: DTypeLike | None = None,
    *,
    float_dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    stream: StreamLike = None,
    pool: Pool | None = None,
    shareable: bool = False,
) -> Any: ...
def to_device(
    array: object,
    dtype: DTypeLike | None = None,
    *,
    float_dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    stream: StreamLike = None,
    pool: Pool | None = None,
    shareable: bool = False,
) -> Any:
    """Copy an array, or all the arrays in a container, to new device buffers.

    >>> batch = pk.to_device({"x": np.ones(2), "y": np.arange(2), "id": 7}, float_dtype="f2")
    >>> print(batch["x"].dtype, batch["y"].dtype, batch["id"])
    float16 int64 7

    Args:
        array: Anything that copy takes as a source, or a container of such arrays.
        dtype: What every array is converted to, as astype does. Without it, numbers keep their type
            and get the machine's byte order, which is the one that kernels read.
        float_dtype: In place of `dtype`, the same for real floating arrays alone, so that labels
            stay as they are.

    The other arguments are those of empty. Each buffer is in C order, in a block of its own. A
    container is copied in one batch, and gives the same structure:

    - Mappings, sequences, dataclasses and SimpleNamespaces may nest, and keep their types.
      `__post_init__` does not run again, and a class that cannot be made around other items, such
      as an open .npz file, gives a dict or a list.
    - A leaf that is an array, or has `__array__` as a Series and an h5py dataset do, is uploaded.
      Any other object with arrays for attributes is refused. The rest, such as strings, numbers
      and lists of those, pass through.
    - A list with no array in it, such as `[[1, 2], [3, 4]]`, or any other kind of sequence, gives
      one buffer if it is the whole argument, as NumPy would make one array. An empty list, tuple or
      dict gives an empty one.
    """
    cast = None if dtype is None and float_dtype is None else parse_cast(dtype, float_dtype)
    source = None if isinstance(array, BUILT_IN) else find_source(array, stream)
    if source is None:
        if is_batch(array):
            sources, rebuild = take_arrays(array, stream)
            if sources or not (isinstance(array, list | tuple) and array):
                buffers = allocate_for(sources, cast, device, stream, pool, shareable)
                _native.copy_many(buffers, sources, stream)
                return rebuild(buffers)
        source = host_values(array, dtype, stream)
    if cast is not None:
        source, dtype = cast.apply(source, stream)
    buffer = _native.empty_like(source, dtype, device, stream, pool, shareable)
    initialize(buffer, source, stream)
    return buffer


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
