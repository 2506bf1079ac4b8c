"""Connects torch's pluggable allocator to the adapter in csrc/adapters/torch."""

import ctypes
import functools
import os
import re
from collections.abc import Callable
from typing import Any

from ... import _native
from ..._cffi import ffi
from ..._errors import DeviceError
from ..._interop import torch_cache
from ..._memory.pools import Pool
from . import stats

_ADAPTER = "lib/libpykernels_torch.so"
_HOOKS = {
    "set_record_stream_fn": "pk_torch_record_stream",
    "set_reset_fn": "pk_torch_empty_cache",
    "set_begin_allocate_to_pool": "pk_torch_begin_pool",
    "set_end_allocate_to_pool_fn": "pk_torch_end_pool",
    "set_release_pool": "pk_torch_release_pool",
}
# Earlier ones free through stale records, and so name the wrong stream.
_OLDEST = (2, 9)
_LOCKS_ITS_WORKSPACES = (2, 10)
_TOO_LATE = (
    "It is too late to install into torch, which has {}. Call pykernels.integrations.install "
    "before torch first uses the GPU."
)


def version_of(torch: Any) -> tuple[int, ...]:
    return _numbers_in(str(torch.__version__))


@functools.cache  # each scope of use_pool asks several times
def _numbers_in(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def prepare() -> Callable[[], None]:
    if torch_cache.installed:
        return lambda: None
    import torch

    if version_of(torch) < _OLDEST:
        raise DeviceError(
            f"torch {torch.__version__} can tell a plug-in the wrong stream for a free, which is "
            f"unsafe. Upgrade to torch {_OLDEST[0]}.{_OLDEST[1]} or later."
        )
    if torch.version.cuda is None:
        raise DeviceError(f"torch {torch.__version__} was built without CUDA.")
    if torch.cuda.is_initialized():
        raise DeviceError(_TOO_LATE.format("started CUDA"))
    allocator = _make_allocator(torch)

    def change() -> None:
        try:
            torch.cuda.memory.change_current_allocator(allocator)
        except RuntimeError as error:
            raise DeviceError(_TOO_LATE.format("another allocator in use")) from error
        torch_cache.installed = True
        stats.replace_bindings(torch)

    return change


@functools.cache
def adapter() -> ctypes.CDLL:
    import torch

    # A checkout may come first on the package's path, and has no binaries.
    library = ctypes.CDLL(os.path.join(os.path.dirname(_native.__file__), _ADAPTER))
    # torch's extension module needs libc10 and libc10_cuda, so its handle finds their symbols.
    library.pk_torch_bind(ctypes.c_void_p(ctypes.CDLL(torch._C.__file__)._handle))
    library.pk_torch_choose_pool.argtypes = ctypes.c_int, ctypes.c_void_p
    library.pk_torch_choose_pool.restype = ctypes.c_void_p
    park = library.pk_torch_park_blas_workspaces
    park.argtypes, park.restype = (ctypes.c_void_p, ctypes.c_bool, ctypes.c_bool), ctypes.c_bool
    locks = version_of(torch) >= _LOCKS_ITS_WORKSPACES

    def set_parked(pool: Pool, parked: bool) -> None:
        handle = pool._handle  # keeps it open
        if not park(int(ffi.cast("uintptr_t", handle)), parked, locks):
            raise DeviceError("Cannot set aside the cuBLAS workspaces that torch has in the pool.")

    torch_cache.parking.append(set_parked)
    return library


def choose_pool(device: int, pool: int | None) -> int | None:
    """Serve this thread from the pool with this handle, and return the one before."""
    earlier: int | None = adapter().pk_torch_choose_pool(device, pool)
    return earlier


def _make_allocator(torch: Any) -> Any:
    path = adapter()._name
    allocator = torch.cuda.memory.CUDAPluggableAllocator(path, "pk_torch_alloc", "pk_torch_free")
    for setter, function in _HOOKS.items():
        connect = getattr(allocator.allocator(), setter, None)
        if connect is None:
            raise DeviceError(f"The allocator plug-ins of torch {torch.__version__} lack {setter}.")
        connect(ctypes.cast(adapter()[function], ctypes.c_void_p).value)
    return allocator
