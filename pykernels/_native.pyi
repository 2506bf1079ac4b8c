from collections.abc import Callable, Sequence
from typing import Any, Self, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._base.annotations import Order, Shape, Space
from ._base.devices import DeviceLike
from ._base.dtypes import Casting
from ._base.layout import Index, Ints
from ._base.stream_handles import StreamLike
from ._base.trees import Rebuild
from ._buffer.memory_buffer import MemoryBuffer

VERSION: str

class Buffer:
    @property
    def pointer(self) -> int: ...
    @property
    def device(self) -> int | None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def T(self) -> Self: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    tag: str | None
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def __len__(self) -> int: ...
    def __getitem__(self, key: Index | tuple[Index, ...], /) -> Self: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def transpose(self, /, *axes: Shape | None) -> Self: ...
    def reshape(self, shape: Shape, /, *more: SupportsIndex) -> Self: ...
    def view(self, /, dtype: DTypeLike) -> Self: ...
    def free(self) -> None: ...
    def lock(self) -> None: ...
    def unlock(self) -> None: ...
    def record_stream(self, stream: StreamLike, /) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    @property
    def _address(self) -> int:
        """As `pointer`, but it never waits."""
    @property
    def _space(self) -> int:
        """A pk_space. Foreign host memory counts as pageable."""
    @property
    def _true_space(self) -> int:
        """The same, but the driver is asked whether foreign host memory is pinned."""
    @property
    def _owner(self) -> object:
        """What keeps foreign memory alive; None for our own."""
    @property
    def _tensor(self) -> Any:
        """The tensor whose memory it is, or None."""
    @property
    def _readonly(self) -> bool: ...
    @property
    def _freed(self) -> bool: ...
    def _follow(self, stream: int | None, /) -> None:
        """Order a stream after the pending work, ours or a foreign producer's.

        With None the host waits instead, and for ours alone.
        """
    def _check(self) -> None:
        """Raise if it has been freed, or if torch has moved its memory."""
    def _claim(self) -> object:
        """Return an object that keeps the memory valid past free() and the end of a workspace.

        While it lives, the memory counts as exported to a consumer that may work in any stream.
        """
    def _dlpack(
        self, stream: StreamLike, max_version: tuple[int, int] | None, copied: bool, /
    ) -> object: ...
    def _view(
        self, offset: int, shape: Shape, strides: tuple[int, ...] | None, dtype: DTypeLike, /
    ) -> Self:
        """Make a view, whose bounds are the caller's to check."""

class Stream:
    def __new__(cls, device: DeviceLike = None) -> Self: ...
    @property
    def handle(self) -> int: ...
    @property
    def device(self) -> int: ...
    def wait(self, other: StreamLike, /) -> None: ...
    def close(self) -> None: ...
    @property
    def _closed(self) -> bool: ...
    def synchronize(self) -> None: ...
    def __cuda_stream__(self) -> tuple[int, int]: ...

class Pool:
    def __new__(cls, handle: object, address: int, /) -> Self: ...
    @property
    def _handle(self) -> Any:
        """The cffi pk_pool*, which is valid for as long as it is referenced. Raises once closed."""
    @property
    def _closed(self) -> bool: ...
    def _close(self) -> None: ...
    def _counters(self) -> tuple[int, ...]:
        """Return the fields of pk_pool_stats, from `used` on."""
    def memory_info(self) -> tuple[int, int]: ...

class Workspace:
    def __new__(cls, handle: object, address: int, device: int, /, *lent: Buffer) -> Self: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    @property
    def device(self) -> int: ...
    @property
    def _handle(self) -> Any: ...
    @property
    def _closed(self) -> bool: ...
    def _close(self) -> None: ...

class Transfer:
    def done(self) -> bool: ...
    def wait(self, stream: StreamLike, /) -> None: ...

_End: TypeAlias = Buffer | NDArray[Any]

def empty(
    shape: Shape,
    dtype: DTypeLike | None = None,
    *,
    order: Order = "C",
    space: Space | None = None,
    device: DeviceLike = None,
    stream: StreamLike = None,
    pool: Pool | None = None,
    shareable: bool = False,
) -> MemoryBuffer: ...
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
) -> MemoryBuffer: ...
def empty_beside(
    model: object,
    dtype: DTypeLike | None,
    order: Order,
    space: Space | None,
    device: DeviceLike,
    stream: StreamLike,
    pool: Pool | None,
    /,
) -> Any:
    """Do pykernels.empty_like, or give None for a model that is no buffer, and needs Python."""

def numeric_dtype(spec: DTypeLike | None, /) -> np.dtype[Any] | None:
    """Return the dtype if it is one that the library converts. This is quicker than parsing it."""

def empty_like(
    model: _End,
    dtype: DTypeLike | None,
    device: DeviceLike,
    stream: StreamLike,
    pool: Pool | None,
    shareable: bool,
    /,
) -> MemoryBuffer:
    """Allocate on a device. The dtype defaults to the model's, in the machine's byte order."""

def empty_like_tensor(
    model: object,
    dtype: DTypeLike | None,
    device: DeviceLike,
    stream: StreamLike,
    pool: Pool | None,
    shareable: bool,
    /,
) -> MemoryBuffer | None:
    """The same for a plain tensor. Any other object gives None."""

def empty_like_each(
    models: Sequence[_End],
    dtype: DTypeLike | None,
    device: DeviceLike,
    stream: StreamLike,
    pool: Pool | None,
    shareable: bool,
    /,
) -> list[MemoryBuffer]: ...
def share_block(pointer: int, /) -> tuple[bytes, int]:
    """Return the pk_share_handle of the block around `pointer`, and its offset there."""

def open_shared(
    handle: bytes,
    stream: StreamLike,
    shape: Shape,
    strides: tuple[int, ...],
    dtype: DTypeLike,
    offset: int,
    low: int,
    high: int,
    /,
) -> MemoryBuffer:
    """The elements start at `offset` in the block, and lie in its bytes from `low` to `high`."""

def wrap(
    owner: object,
    pointer: int,
    shape: Shape,
    strides: tuple[int, ...] | None,
    dtype: DTypeLike,
    device: DeviceLike,
    readonly: bool,
    guard: object = None,
    /,
) -> MemoryBuffer:
    """`guard` is a tensor's, from _interop/tensors.py. The owner must keep it alive."""

def wrap_numpy(array: NDArray[Any], /) -> MemoryBuffer: ...
def borrow(
    obj: object,
    stream: StreamLike,
    reads: bool,
    tensor_owner: Callable[[Any, object, int], object],
    capsule_owner: Callable[[Any, object, int], object],
    /,
) -> MemoryBuffer | None:
    """Wrap a plain tensor or a CuPy array, after its pending work; give None for anything else.

    Unless it only `reads`, the caller gets no tensor that requires grad. The owner of device memory
    is made from the array, the guard or capsule that it must keep, and the device.
    """

def follow_torch(device: int, stream: StreamLike, /) -> None:
    """Order `stream` after torch's current one. Only for a torch whose tensor `borrow` took."""

def select(shape: Ints, strides: Ints, key: Index | tuple[Index, ...], /) -> tuple[int, Ints, Ints]:
    """Return the byte offset, shape and strides that basic indexing selects."""

def try_copy(dst: object, src: object, stream: StreamLike, casting: Casting, /) -> Any:
    """Do all of pykernels.copy, or give NotImplemented if an end or the cast needs Python code."""

def try_copy_async(dst: object, src: object, stream: StreamLike, casting: Casting, /) -> Any: ...

# The copies cast unsafely, take only dtypes that the library converts, and write whole records.
# They keep foreign memory alive while they need it, but following a foreign device array's work is
# the caller's job.
def copy(dst: _End, src: _End, stream: StreamLike, /) -> None: ...
def copy_async(dst: _End, src: _End, stream: StreamLike, /) -> Transfer: ...
def copy_many(dsts: Sequence[object], srcs: Sequence[object], stream: StreamLike, /) -> None: ...
def copy_many_async(
    dsts: Sequence[object], srcs: Sequence[object], stream: StreamLike, /
) -> Transfer: ...
def copy_tensors(
    dsts: Sequence[object], srcs: Sequence[object], stream: StreamLike, prechecked: bool, /
) -> Any:
    """Do all of pykernels.copy_many, or decline as try_copy does.

    `prechecked` is for pykernels.torch, which has just made each tensor or passed it through
    survey_tensors. Then they are not checked again, any cast is allowed, and autograd is not told.
    """

def copy_tensors_async(
    dsts: Sequence[object], srcs: Sequence[object], stream: StreamLike, prechecked: bool, /
) -> Any: ...
def like_the_one_before(tensors: Sequence[object], /) -> list[bool]:
    """Say of each tensor whether it has the dtype, shape and strides of the one before."""

def are_small(tensors: Sequence[object], under: int, each: int | None, /) -> bool:
    """Say whether they are plain, begin at different addresses, and are `under` bytes in all.

    With `each`, they must also be in pageable memory, and none larger than that.
    """

def survey_tensors(tensors: Sequence[object], no_grad: bool, /) -> tuple[list[int | None], bool]:
    """Return each one's device, and whether two may be the same object or begin at one address.

    The host is -1. None stands for what is no plain tensor or, with `no_grad`, requires grad.
    """

def copy_rows(
    dst: _End, dst_rows: _End | None, src: _End, src_rows: _End | None, stream: StreamLike, /
) -> None: ...
def copy_rows_async(
    dst: _End, dst_rows: _End | None, src: _End, src_rows: _End | None, stream: StreamLike, /
) -> Transfer: ...
def try_copy_rows(
    dst: object, dst_rows: object, src: object, src_rows: object, stream: StreamLike, /
) -> Any:
    """Do all of a gather, or with `dst_rows` of a scatter, or decline as try_copy does."""

def try_copy_rows_async(
    dst: object, dst_rows: object, src: object, src_rows: object, stream: StreamLike, /
) -> Any: ...
def try_compare(answers: NDArray[Any], buffer: _End, value: NDArray[Any], outcomes: int, /) -> Any:
    """Call pk_compare, or return NotImplemented if the buffer must be downloaded instead."""

def take_apart(
    usual: type | None, tree: object, levels: int, /
) -> tuple[list[Any], Rebuild] | None:
    """Do as trees.take_apart, if plain lists, tuples and dicts hold only scalars and usual leaves.

    Those have exactly the type `usual`. With None they are *plain*: ndarrays without a mask, and
    buffers not in foreign device memory.
    """

def only_scalars(obj: object, /) -> bool:
    """Say whether it is one of Python's or NumPy's scalars, or lists and tuples of only those."""

def special_pairs(
    dsts: Sequence[object],
    srcs: Sequence[object],
    accepts: Callable[[np.dtype[Any], np.dtype[Any]], bool],
    /,
) -> list[int]:
    """Return where an end is not plain, or the dtypes fail `accepts(source, target)`.

    It is not asked about a dtype and itself, unless that is a record.
    """

def interruptibly(function: Callable[..., int], /, *arguments: object) -> int: ...
def synchronize(device: DeviceLike, /) -> None:
    """Wait for the device, and destroy the streams that were closed during a capture."""

def release_transfers() -> None:
    """Let go of the arrays of all copies that have ended."""

def finish_transfers(exiting: bool, /) -> None:
    """Wait for all copies first. If `exiting`, warn of every error that has not been raised."""

def forget_transfers() -> None:
    """Leave the pending copies to the parent process."""

def read_dlpack(
    capsule: object, /
) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, tuple[int, int, int], bool | None]:
    """Return the address, shape, element strides, (code, bits, lanes) and read-only flag."""

def list_blocks(pool: Pool | None, /) -> list[tuple[int, int, int, int, int, int, int, bytes]]:
    """Return the fields of each pk_block_info, from `pointer` on."""

def default_pool_address(space: Space, device: DeviceLike, /) -> int: ...
def alloc_block(pool: Pool, nbytes: int, stream: StreamLike, /) -> int:
    """Return the address of a block that no buffer owns."""

def free_block(block: int, stream: int, after_legacy: bool, /) -> int:
    """Free it after the stream's work, or failing that after all, and return the status."""

def fence_reuse(pointer: int, /) -> None:
    """Call pk_fence_reuse, keeping the GIL."""

def current_workspace() -> Workspace | None: ...
def device_number(device: DeviceLike, /) -> int:
    """Return a `device` argument as the library takes it."""

def handle_of(stream: StreamLike, /) -> int: ...
def loaded_library() -> str: ...
def set_write_hooks(
    before: Callable[[list[Any]], None], after: Callable[[list[Any]], None], /
) -> None: ...
def set_buffer_class(subclass: type[Buffer], /) -> None: ...
