"""MemoryBuffer. Its state, lifetime and hot paths are in the native base class."""

import operator
from collections.abc import Iterator
from itertools import repeat
from typing import Any, Self, SupportsIndex, cast, final

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _native, _pickling, _sharing
from .._base import layout
from .._base.dtypes import DTYPE_NAMES, domain_of, is_open, parse_dtype
from .._base.enums import SPACE_NAMES, MathDomain, MemorySpace
from .._base.stream_handles import LEGACY_STREAM, StreamLike
from .._cffi import ffi
from .._copy import single
from .._copy.operands import as_source, plain_values, values_as
from .._errors import InvalidTypeError, InvalidValueError
from .._interop.arrays import End, find_array
from . import comparing, export, printing

_MAX_STRUCT_SIZE = 2**32 - 1
_SPACES = {int(space): space for space in MemorySpace}  # calling the enum is slow


@final
class MemoryBuffer(_native.Buffer):
    """An array in device, pinned or pageable memory.

    >>> buf = pk.to_device(np.arange(6).reshape(2, 3))
    >>> buf[:, 0] = -1
    >>> print(buf.T[0])
    [-1 -1]

    Make one with empty, zeros, full, to_device or as_buffer. The constructor allocates `size`
    uninitialized elements, in the terms of the flat ABI's struct.

    - Basic indexing gives views, which keep the memory alive, and takes assignments. `len` and
      iteration go along the first axis. There is no arithmetic.
    - Comparisons, `in`, `bool`, `int`, `float`, `complex`, `format` and use as an index give
      NumPy's answer or its error. They fetch the values, except to compare a large device buffer
      with a number. A buffer hashes by identity, unless it is 0-d.
    - `str` shows the values, after pending work. `repr` never waits.
    - Dropping the last reference frees the memory, as does the end of `with buf:`. A free never
      waits, and is safe while another thread copies the buffer.
    - `copy.copy`, `copy.deepcopy` and pickle give a new buffer from a default pool.
    - It keeps alive other libraries' stream objects that it was made or recorded on; do not destroy
      them by hand first.

    Other libraries take it without a copy, and the memory then outlives `free()`:

    - By DLPack, in any space, until the consumer drops it. The consumer's stream is ordered after
      pending work; 0 is taken as the legacy stream, and -1 orders nothing. Pinned buffers give the
      CPU as their device, as do all on the cpu backend.
    - By the buffer protocol, in host memory, likewise; as plain bytes, until this object dies. The
      host waits for pending work. Device buffers refuse `np.asarray`: use to_numpy.
    - By the CUDA array interface, on a GPU, until this object dies. Pending work is joined into the
      legacy stream. It has no bfloat16 or float8.

    Our own reads and writes follow a GPU consumer's work, even once it has dropped its array. That
    takes a device-wide fence each time, unless it named a pykernels.Stream.

    Views keep their strides. DLPack and the CUDA array interface refuse what would crash a
    consumer: a negative stride, or misaligned elements on a GPU. Export a copy() of such a view.
    """

    __slots__ = ("__weakref__",)

    def __new__(cls, size: int, memory_space: MemorySpace, math_domain: MathDomain) -> Self:
        if memory_space not in SPACE_NAMES:
            raise InvalidValueError(f"Nothing can be allocated in the space {memory_space!r}.")
        if math_domain not in DTYPE_NAMES:
            raise InvalidValueError(f"Nothing can be allocated in the domain {math_domain!r}.")
        return _native.empty((size,), DTYPE_NAMES[math_domain], space=SPACE_NAMES[memory_space])

    @property
    def memory_space(self) -> MemorySpace:
        """Where the memory is."""
        return _SPACES[self._true_space]

    @property
    def math_domain(self) -> MathDomain:
        """The dtype in the flat ABI's terms; NULL if it has none for it."""
        return domain_of(self.dtype) if self.dtype.isnative else MathDomain.NULL

    @property
    def struct(self) -> Any:
        """A cffi `MemoryBuffer*` for the flat functions of pykernels.lib.

        It keeps the buffer from being dropped, but not from free(). Do not pass it to `_Free`. It
        raises ValueError for a buffer that is not contiguous in C order, has no math domain, or has
        2^32 elements or more.
        """
        if not layout.is_c_contiguous(self.shape, self.strides, self.dtype.itemsize):
            raise InvalidValueError("The C struct describes only contiguous memory in C order.")
        if self.math_domain == MathDomain.NULL:
            raise InvalidValueError(f"The C struct has no math domain for {self.dtype}.")
        if self.size > _MAX_STRUCT_SIZE:
            raise InvalidValueError(f"The C struct cannot count {self.size} elements.")
        self._follow(LEGACY_STREAM)  # where the flat functions work
        if self._owner is None:
            self.record_stream(None)
        fields = self.pointer, self.memory_space, self.math_domain, self.size
        return ffi.gc(ffi.new("MemoryBuffer*", fields), lambda _: self)

    def to_numpy(
        self,
        dtype: DTypeLike | None = None,
        *,
        out: NDArray[Any] | None = None,
        pinned: bool = False,
        stream: StreamLike = None,
    ) -> NDArray[Any]:
        """Copy to `out`, or to a new array in C order, converting to `dtype` as astype does.

        With `pinned` the new array is in pinned memory. The data is there on return.
        """
        return single.to_numpy(self, dtype, out, pinned, stream)

    def fill(self, value: object, *, stream: StreamLike = None) -> None:
        """Set every element to `value`, converted as ndarray.fill does."""
        element = values_as(value, self.dtype, stream)
        if _native.try_copy(self, element, stream, "unsafe") is NotImplemented:
            single.copy(self, element, stream=stream)

    def item(self) -> Any:
        """Return the only element as a Python scalar, after the buffer's pending work."""
        if self.size != 1:
            raise InvalidValueError(f"Only one element can become a scalar, not {self.size}.")
        return comparing.fetch(self).item()

    def astype(self, dtype: DTypeLike, *, stream: StreamLike = None) -> "MemoryBuffer":
        """Return a converted copy in C order, in the same space and on the same device."""
        source: End = self if self._owner is None else as_source(self, stream)
        wanted = _native.numeric_dtype(dtype)
        if wanted is None:
            wanted = parse_dtype(dtype)
            if is_open(wanted):
                source, wanted = single.complete(source, wanted, stream)
        result: MemoryBuffer = _native.empty_beside(self, wanted, "C", None, None, stream, None)
        if _native.try_copy(result, source, stream, "unsafe") is NotImplemented:
            single.initialize(result, source, stream)
        return result

    def copy(self, *, stream: StreamLike = None) -> "MemoryBuffer":
        """Return a copy in C order, in the same space and on the same device."""
        return self.astype(self.dtype, stream=stream)

    def share(self) -> _sharing.SharedHandle:
        """Return a handle by which another process maps this buffer, after its pending work.

        The buffer, or the one it is a view of, must have been made with `shareable=True`.
        """
        return _sharing.share(self)

    def __setitem__(self, key: layout.Index | tuple[layout.Index, ...], value: object) -> None:
        """Assign to a view by NumPy's basic indexing, converting and broadcasting as NumPy does."""
        target = self[key]
        if _native.only_scalars(value):
            value = plain_values(value, self.dtype)
        if _native.try_copy(target, value, None, "unsafe") is NotImplemented:
            source = None if isinstance(value, bytes) else find_array(value, None)
            if source is None:
                source = values_as(value, self.dtype, None)
            single.copy(target, source, casting="unsafe")

    def __iter__(self) -> Iterator["MemoryBuffer"]:
        return map(operator.getitem, repeat(self), range(len(self)))

    def __bool__(self) -> bool:
        if self.size != 1:
            raise InvalidValueError(
                f"The truth of a buffer of {self.size} elements is ambiguous. Test its `size`, or "
                "`to_numpy().any()` or `.all()`."
            )
        return bool(comparing.fetch(self))

    def __int__(self) -> int:
        return comparing.as_scalar(self, int)

    def __float__(self) -> float:
        return comparing.as_scalar(self, float)

    def __complex__(self) -> complex:
        return comparing.as_scalar(self, complex)

    def __index__(self) -> int:
        return comparing.as_scalar(self, operator.index)

    def __format__(self, spec: str) -> str:
        if not spec and (self.ndim or self._freed):
            return str(self)
        return comparing.as_scalar(self, lambda value: format(value, spec))

    def __contains__(self, value: object) -> bool:
        return bool(comparing.compare(operator.contains, self, value))

    def __eq__(self, other: object) -> Any:
        return comparing.compare(operator.eq, self, other)

    def __ne__(self, other: object) -> Any:
        return comparing.compare(operator.ne, self, other)

    def __lt__(self, other: object) -> Any:
        return comparing.compare(operator.lt, self, other)

    def __le__(self, other: object) -> Any:
        return comparing.compare(operator.le, self, other)

    def __gt__(self, other: object) -> Any:
        return comparing.compare(operator.gt, self, other)

    def __ge__(self, other: object) -> Any:
        return comparing.compare(operator.ge, self, other)

    __array_function__ = comparing.ArrayFunction()

    def __hash__(self) -> int:
        if self.ndim == 0:  # `buf[0] in {0}` would be False, whatever the value
            raise InvalidTypeError("A 0-d buffer is not hashable; use its item().")
        return object.__hash__(self)

    def __str__(self) -> str:
        """The values, as NumPy shows them. Unlike repr, it waits for the buffer's pending work."""
        return repr(self) if self._freed else printing.values_of(self)

    def __repr__(self) -> str:
        facts = f"shape={self.shape} dtype={self.dtype}"
        if not layout.is_c_contiguous(self.shape, self.strides, self.dtype.itemsize):
            facts += f" strides={self.strides}"
        if self._freed:
            return f"<pykernels.MemoryBuffer {facts}, freed>"
        if self.device is not None:
            place = f"device {self.device}"
        else:
            # Asking whether foreign memory is pinned would start CUDA.
            place = SPACE_NAMES[self._space] if self._owner is None else "host"
        access = ", read-only" if self._readonly else ""
        return f"<pykernels.MemoryBuffer {facts}, {place} at {self._address:#x}{access}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = export.numpy_view(self)
        if copy is False and dtype is not None and np.dtype(dtype) != array.dtype:
            raise InvalidValueError(f"The buffer cannot become {np.dtype(dtype)} without a copy.")
        return np.array(array, dtype) if copy else np.asarray(array, dtype)

    def __dlpack__(
        self,
        *,
        stream: StreamLike = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is None and not copy:
            return self._dlpack(stream, max_version, False)
        return export.dlpack(self, stream, max_version, dl_device, copy)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _pickling.reduce(self, operator.index(protocol))

    def __copy__(self) -> Self:
        return cast(Self, _pickling.duplicate(self))

    def __deepcopy__(self, memo: object) -> Self:
        return cast(Self, _pickling.duplicate(self))


_native.set_buffer_class(MemoryBuffer)
