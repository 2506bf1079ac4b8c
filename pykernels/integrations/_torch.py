"""Connects torch's pluggable allocator to the adapter in csrc/adapters/torch."""

import os
import re
from collections.abc import Callable
from typing import Any

from .. import _native
from .._errors import DeviceError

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
_TOO_LATE = (
    "It is too late to install into torch, which has {}. Call pykernels.integrations.install "
    "before torch first uses the GPU."
)

_installed = False


def prepare() -> Callable[[], None]:
    if _installed:
        return lambda: None
    import torch

    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST:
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
        global _installed
        try:
            torch.cuda.memory.change_current_allocator(allocator)
        except RuntimeError as error:
            raise DeviceError(_TOO_LATE.format("another allocator in use")) from error
        _installed = True

    return change


def _make_allocator(torch: Any) -> Any:
    import ctypes

    path = _adapter_path()
    adapter = ctypes.CDLL(path)
    # torch's extension module needs libc10 and libc10_cuda, so its handle finds their symbols.
    adapter.pk_torch_bind(ctypes.c_void_p(ctypes.CDLL(torch._C.__file__)._handle))
    allocator = torch.cuda.memory.CUDAPluggableAllocator(path, "pk_torch_alloc", "pk_torch_free")
    for setter, function in _HOOKS.items():
        connect = getattr(allocator.allocator(), setter, None)
        if connect is None:
            raise DeviceError(f"The allocator plug-ins of torch {torch.__version__} lack {setter}.")
        connect(ctypes.cast(adapter[function], ctypes.c_void_p).value)
    return allocator


def _adapter_path() -> str:
    # A checkout may come first on the package's path, and has no binaries.
    return os.path.join(os.path.dirname(_native.__file__), _ADAPTER)
