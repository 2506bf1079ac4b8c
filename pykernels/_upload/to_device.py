"""Uploading an array, or a container of arrays, to new buffers."""

from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _native
from .._base.annotations import OneArray
from .._base.containers import BUILT_IN, is_batch
from .._base.devices import DeviceLike
from .._base.stream_handles import StreamLike
from .._buffer.memory_buffer import MemoryBuffer
from .._copy.operands import checked_dtype, host_values, plain_values, take_arrays
from .._copy.single import initialize
from .._interop.arrays import End, find_array
from .._memory.pools import Pool
from .destinations import allocate_for, parse_cast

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
    source: End | None = None
    if type(array) is np.ndarray:
        source = array
    elif not isinstance(array, BUILT_IN):
        if cast is None:
            like = _native.empty_like_tensor(array, None, device, stream, pool, shareable)
            if like is not None and _native.try_copy(like, array, stream, "no") is None:
                return like
            del like
        source = find_array(array, stream)
    elif not isinstance(array, dict) and array and _native.only_scalars(array):
        source = plain_values(array, checked_dtype(dtype))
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
