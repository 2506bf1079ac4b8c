"""Buffers by value: pickles, and the copies of the `copy` module.

Pickles are a stored format. Each is a call of `load_buffer`, so that function keeps its name and
its module, and goes on reading every version that a release has written:

    1: space ("device", "pinned" or "pageable"), numpy.dtype, shape, order ("C" or "F"), bytes
"""

import math
from pickle import PickleBuffer
from typing import Any

import numpy as np

from . import _native
from ._base.annotations import Order, Space
from ._base.arguments import parse_axes, parse_count
from ._base.dtypes import Dtype, as_dtype
from ._base.enums import SPACE_NAMES, MemorySpace
from ._base.layout import is_c_contiguous
from ._buffer import export
from ._copy.operands import as_source
from ._copy.single import copy, initialize
from ._errors import InvalidTypeError, InvalidValueError, our_errors
from ._interop.arrays import as_buffer, download
from ._memory.pools import default_pool
from ._native import Buffer

VERSION = 1
_FIRST_PROTOCOL_WITH_BUFFERS = 5


def reduce(buffer: Buffer, protocol: int) -> tuple[Any, ...]:
    data = host_bytes(buffer)
    payload = PickleBuffer(data) if protocol >= _FIRST_PROTOCOL_WITH_BUFFERS else data.tobytes()
    return load_buffer, (*describe(buffer), payload)


def describe(buffer: Buffer) -> tuple[int, Space, Dtype, tuple[int, ...], Order]:
    """Return the arguments of load_buffer that come before the bytes."""
    space = SPACE_NAMES[buffer._true_space]
    return VERSION, space, buffer.dtype, buffer.shape, _order_of(buffer)


def host_bytes(buffer: Buffer) -> memoryview:
    """Return the elements after their pending work; in place, if the host can read them so."""
    flat = export.flat_bytes(buffer)
    if flat is None:
        return download(as_source(buffer, None), None).reshape(-1).view(np.uint8).data
    on_device = flat._space == MemorySpace.DEVICE
    return download(as_source(flat, None), None).data if on_device else memoryview(flat)


def load_buffer(version: int, *fields: Any) -> Buffer:
    """Return a new buffer from a default pool. Its contents are there for any stream."""
    if parse_count("version", version) != VERSION:
        raise InvalidValueError(
            f"This buffer was pickled in version {version!r} of the format, and this release of "
            f"pykernels reads up to version {VERSION}. Upgrade pykernels to load it."
        )
    with our_errors():
        space, dtype, shape, order, data = fields
        return _load(space, stored_dtype(dtype), parse_axes("shape", shape), order, data)


def _load(space: Space, dtype: Dtype, shape: tuple[int, ...], order: Order, data: object) -> Buffer:
    nbytes = math.prod(shape) * dtype.itemsize
    if order not in ("C", "F"):
        raise InvalidValueError(f"A pickled buffer's order is 'C' or 'F', not {order!r}.")
    source = export.flat_bytes(as_buffer(data))
    if source is None:
        raise InvalidValueError("The bytes of a pickled buffer must be contiguous.")
    if source.nbytes != nbytes:
        raise InvalidValueError(
            f"A pickled buffer of shape {shape} and dtype {dtype} needs {nbytes} bytes, but came "
            f"with {source.nbytes}."
        )
    buffer = _allocate(space, None, dtype, shape, order)
    copy(export.flat_bytes(buffer), source)
    buffer._follow(None)
    return buffer


def duplicate(buffer: Buffer) -> Buffer:
    """Return a copy in the same space and on the same device, from the default pool."""
    _, space, dtype, shape, order = describe(buffer)
    result = _allocate(space, buffer.device, dtype, shape, order)
    initialize(result, as_source(buffer, None), None)
    return result


def _order_of(buffer: Buffer) -> Order:
    in_c_order = is_c_contiguous(buffer.shape, buffer.strides, buffer.dtype.itemsize)
    return "C" if in_c_order or export.flat_bytes(buffer) is None else "F"


def _allocate(
    space: Space, device: int | None, dtype: Dtype, shape: tuple[int, ...], order: Order
) -> Buffer:
    pool = default_pool(space, device)  # named, or an attached workspace would serve
    return _native.empty(shape, dtype, order=order, pool=pool)


def stored_dtype(spec: Any) -> Dtype:
    """Return NumPy's own object for an unpickled dtype, as the fast paths compare by identity."""
    if spec is None:  # NumPy would take it for float64
        raise InvalidTypeError("A stored buffer must have a dtype.")
    dtype = as_dtype(spec)
    usual = np.dtype(dtype.type)
    return usual if usual == dtype and dtype.metadata is None else dtype
