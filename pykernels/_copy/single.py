"""Copies between any two arrays, with NumPy's checks and conversions.

The native copy checks no casting rule, converts only the numeric dtypes, and writes whole records.
`prepare` makes up for the first two: it finds both arrays, checks the cast, and has NumPy convert
what the library cannot. `write` makes up for the third, with one copy for each run of fields.
"""

from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _native
from .._base import dlpack, layout
from .._base.dtypes import (
    Casting,
    Dtype,
    as_dtype,
    can_cast,
    is_open,
    library_converts,
    parse_dtype,
)
from .._base.records import field_runs, has_holes
from .._base.stream_handles import StreamLike
from .._errors import InvalidTypeError, InvalidValueError, our_errors
from .._interop.arrays import End, as_buffer, as_target, download
from .._memory.pools import default_pool
from .operands import as_source

_CASTINGS = get_args(Casting)
_PYTHON_SCALARS = (bool, int, float, complex)


def copy(
    dst: object, src: object, *, stream: StreamLike = None, casting: Casting = "same_kind"
) -> None:
    """Copy `src` into `dst` as numpy.copyto does, wherever either of them is.

    >>> buf = pk.empty((3, 2), "f4")
    >>> pk.copy(buf, np.arange(6.0).reshape(2, 3).T)  # transposed and narrowed
    >>> buf.to_numpy().tolist()
    [[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]

    Both are anything that as_buffer takes; `src` may also be a scalar or a list. The copy follows
    the work now in `stream`, and the pending work of both. On return host memory is the caller's
    again, and later work in `stream` sees the data. A call with a bad argument writes nothing.

    Layouts:

    - Strides may be negative, zero or unaligned, in either byte order. `src` is broadcast.
    - Arrays that overlap act as if `src` were read first. If strided, they take a temporary of
      their size.
    - Bytes between the elements of `dst` are never written, nor are the holes in a record: its
      padding, or the fields that `a[["x", "z"]]` leaves out. That takes a strided copy for each run
      of fields; for full speed, view both arrays as `f"V{itemsize}"`.

    Casts, which `casting` allows or forbids as in NumPy:

    - The library converts among bool, the integers, float16, bfloat16, float32, float64, complex64
      and complex128. The bits are NumPy's, rounded once, on host and device alike. There is no
      RuntimeWarning for an invalid cast.
    - NumPy converts any other dtypes on the host, through temporaries.
    - A float becomes an integer by truncation. NaN and values out of range give the minimum of
      int32 and int64. In uint32 and uint64, values too large give 0, and NaN and negative ones the
      signed result's bits. Narrower types get the low bits of the int32 result.

    Arrays whose bytes are not their values:

    - A tensor with the conjugate or negative bit gives its values, and is refused as `dst`. It goes
      by way of the host, so resolve a large one first.
    - A masked array with nothing masked, and a tensor subclass with its own storage, count as
      plain.
    - Refused are masked elements; mappings; wrapper (DTensor), fake, zero, meta, sparse, nested and
      quantized tensors; tensors inside vmap; and those that reach past their resized storage.

    A tensor as `dst` gets a new version, as from `copy_`. One that requires grad is written only
    under `no_grad`, and an inference tensor only in `inference_mode`.

    On a capturing stream, copies within one device are captured, as are fills with items of 1, 2,
    4, 8 or 16 bytes. Any other raises RuntimeError, and the capture is intact.
    """
    if casting not in _CASTINGS:
        raise InvalidValueError(f"The casting rule is one of {_CASTINGS}, not {casting!r}.")
    if _native.try_copy(dst, src, stream, casting) is NotImplemented:
        write(*prepare(dst, src, stream, casting), stream)


def prepare(dst: Any, src: Any, stream: StreamLike, casting: Casting) -> tuple[End, End]:
    """Check a copy's ends as numpy.copyto does, and return them as the native copies take them."""
    target = as_target(dst, stream)
    if type(src) in _PYTHON_SCALARS:
        return target, _scalar(src, target.dtype, casting)
    source = as_source(src, stream)
    check_cast(source.dtype, target.dtype, casting)
    return target, convertible(source, target.dtype, stream)


def write(dst: End, src: End, stream: StreamLike) -> None:
    """Copy between prepared ends, and leave alone the holes in the destination's records."""
    if not has_holes(dst.dtype):
        _native.copy(dst, src, stream)
        return
    for target, source in zip(*field_pairs(dst, apart_from(dst, src, stream)), strict=True):
        _native.copy(target, source, stream)


def field_pairs(dst: End, src: End) -> tuple[list[End], list[End]]:
    """Return views of both ends that cover their fields and none of their holes."""
    check_broadcast(src.shape, dst.shape)
    return field_views(dst), field_views(src)


def check_broadcast(source: tuple[int, ...], target: tuple[int, ...]) -> None:
    """Check here for a copy of fields, as the library would report the shapes of our views."""
    extra = max(len(source) - len(target), 0)
    extents = zip(reversed(source), reversed((1,) * extra + target), strict=False)
    if any(given not in (1, wanted) for given, wanted in extents):
        raise InvalidValueError(f"The shape {source} does not broadcast to {target}.")


def field_views(records: End) -> list[End]:
    whole = as_buffer(records)
    return [
        whole._view(
            run.offset, whole.shape + run.shape, whole.strides + run.strides, f"V{run.nbytes}"
        )
        for run in field_runs(whole.dtype)
    ] or [whole._view(0, (*whole.shape, 0), None, np.uint8)]


def apart_from(dst: End, src: End, stream: StreamLike) -> End:
    """Return `src`, or a copy of it if writing one field of `dst` could change another of it."""
    (low, high), (other_low, other_high) = _addresses(dst), _addresses(src)
    if high <= other_low or other_high <= low:
        return src
    snapshot = scratch(src, stream)
    _native.copy(snapshot, src, stream)
    return snapshot


def _addresses(end: End) -> tuple[int, int]:
    pointer = as_buffer(end)._address
    low, high = layout.byte_span(end.shape, end.strides, end.dtype.itemsize)
    return pointer + low, pointer + high


def scratch(model: End, stream: StreamLike) -> End:
    """Return an uninitialized array like `model`, on the same side of the link."""
    if isinstance(model, np.ndarray) or model.device is None:
        return np.empty(model.shape, model.dtype)
    pool = default_pool("device", model.device)
    return _native.empty(model.shape, model.dtype, stream=stream, pool=pool)


def initialize(new: End, src: End, stream: StreamLike) -> None:
    """Copy with unsafe casting into a new array, holes and all. `src` came from as_source."""
    dtype = new.dtype
    _native.copy(new, src if src.dtype is dtype else convertible(src, dtype, stream), stream)


def convertible(src: End, dtype: Dtype, stream: StreamLike) -> End:
    """Return `src`, or NumPy's conversion of it if its dtype or `dtype` is only bytes to us."""
    if src.dtype is dtype or library_converts(src.dtype, dtype):
        return src
    if dlpack.is_only_bytes(src.dtype) or dlpack.is_only_bytes(dtype):
        # NumPy would take the bytes for text.
        raise InvalidTypeError(
            f"There is no cast from {src.dtype} to {dtype}: one is only bytes here. Cast it in its "
            "own library, or view it as another dtype."
        )
    converted = np.empty(src.shape, as_dtype(dtype))
    values = download(src, stream)
    with our_errors(), np.errstate(all="ignore"):
        np.copyto(converted, values, "unsafe")
    return converted


def complete(src: End, dtype: Dtype, stream: StreamLike) -> tuple[End, Dtype]:
    """Return the source to use, and the dtype that astype makes of an open one such as "S"."""
    with our_errors():
        if dtype.kind == "M" and src.dtype.kind in "SU":  # the text decides the unit
            dates = download(src, stream).astype(dtype)
            return dates, dates.dtype
        return src, np.empty(0, as_dtype(src.dtype)).astype(dtype).dtype


def to_numpy(
    buffer: _native.Buffer,
    dtype: DTypeLike | None,
    out: NDArray[Any] | None,
    pinned: bool,
    stream: StreamLike,
) -> NDArray[Any]:
    source = buffer if buffer._owner is None else as_source(buffer, stream)
    wanted = None if dtype is None else parse_dtype(dtype)
    if wanted is not None and is_open(wanted):
        source, wanted = complete(source, wanted, stream)
    if out is not None:
        _check_out(buffer, wanted, out, pinned)
        if _native.try_copy(out, source, stream, "unsafe") is NotImplemented:
            write(as_target(out, stream), convertible(source, out.dtype, stream), stream)
        return out
    wanted = buffer.dtype if wanted is None else as_dtype(wanted)
    if pinned:
        pool = default_pool("pinned")  # a NumPy array cannot end with a workspace's scope
        out = np.asarray(_native.empty(buffer.shape, wanted, stream=stream, pool=pool))
    else:
        # NumPy asks for huge pages, and leaves them for the copy's threads to touch.
        out = np.empty(buffer.shape, wanted)
    initialize(out, source, stream)
    return out


def _check_out(buffer: _native.Buffer, dtype: Dtype | None, out: object, pinned: bool) -> None:
    if not isinstance(out, np.ndarray):
        raise InvalidTypeError(f"`out` must be a NumPy array, not a {type(out).__name__}.")
    if pinned:
        raise InvalidValueError("`pinned` asks for a new array, so it cannot go with `out`.")
    if out.shape != buffer.shape:
        raise InvalidValueError(f"`out` has the shape {out.shape}, not {buffer.shape}.")
    if dtype is None:
        check_cast(buffer.dtype, out.dtype, "same_kind")
    elif as_dtype(dtype) != out.dtype:
        raise InvalidValueError(f"`out` has the dtype {out.dtype}, not {as_dtype(dtype)}.")


def check_cast(source: Dtype, target: Dtype, casting: Casting) -> None:
    if not can_cast(source, target, casting):
        raise InvalidTypeError(f"The rule {casting!r} forbids a cast from {source} to {target}.")


def _scalar(value: Any, dtype: Dtype, casting: Casting) -> End:
    # A Python number has no dtype of its own, and NumPy knows which ones it may take.
    element = np.empty((), dtype)
    with our_errors():
        np.copyto(element, value, casting)
    return element
