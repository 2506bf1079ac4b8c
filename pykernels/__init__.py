"""GPU memory for any language, with copies at the speed of the PCIe link.

>>> import numpy as np, pykernels as pk
>>> buf = pk.to_device(np.arange(3))
>>> buf[1:] = 7
>>> buf.to_numpy()
array([0, 7, 7])

Importing does not start CUDA; the first call that needs a device does. These arguments mean the
same everywhere:

- `stream`: a Stream, an integer handle, a stream of torch, CuPy, Numba or cuda-python, or anything
  with `__cuda_stream__`. None is CUDA's legacy default stream.
- `device`: a number, "cuda", "cuda:1" or a torch.device. None is the thread's current one.
- `dtype`: any of NumPy's or torch's that holds no Python objects. "bfloat16" and the float8 types
  need the ml_dtypes package.
- A size: bytes, or text such as "1.5 GiB", "2 GB" (10^9), "64k" (2^10) or "80%". That is a share of
  the device's memory, or else of the host's or its cgroup's, whichever is less.

`lib` has every function and constant of the C headers, and `ffi` is its cffi FFI. `__version__` is
the release's number.
"""

# Run from a checkout, this folder shadows the installed package, which alone has the binaries.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)

import sys as _sys

from . import _launch, _pickled_names

# `pykernels run` only becomes another program. It needs none of this, and must not wait for NumPy.
if not _launch.is_run_command():
    from . import _native, footprints, integrations
    from ._base import other_allocator as _other_allocator
    from ._base.enums import MathDomain, MemorySpace
    from ._buffer.create import as_buffer, empty_like, full
    from ._buffer.memory_buffer import MemoryBuffer
    from ._buffer.workspaces import Workspace, WorkspaceStats
    from ._cffi import ffi, lib
    from ._copy.many import copy_many, copy_many_async
    from ._copy.pinning import Pin, pin
    from ._copy.rows import gather, gather_async, scatter, scatter_async
    from ._copy.single import copy
    from ._copy.transfers import Transfer, copy_async
    from ._errors import Error, OutOfMemoryError
    from ._files import inspect, load, save
    from ._interop import torch_cache as _torch_cache
    from ._memory.blocks import BlockInfo, unlock
    from ._memory.leaks import LeakError, leak_check
    from ._memory.pools import Pool, PoolStats, default_pool, set_default_pool
    from ._memory.streams import Stream, synchronize, warm_up
    from ._native import empty, zeros
    from ._runtime import backend, library_path
    from ._sharing import SharedHandle
    from ._upload.prefetch import prefetch
    from ._upload.to_device import to_device

__all__ = [
    "BlockInfo",
    "Error",
    "LeakError",
    "MathDomain",
    "MemoryBuffer",
    "MemorySpace",
    "OutOfMemoryError",
    "Pin",
    "Pool",
    "PoolStats",
    "SharedHandle",
    "Stream",
    "Transfer",
    "Workspace",
    "WorkspaceStats",
    "as_buffer",
    "backend",
    "copy",
    "copy_async",
    "copy_many",
    "copy_many_async",
    "default_pool",
    "empty",
    "empty_like",
    "ffi",
    "footprints",
    "full",
    "gather",
    "gather_async",
    "inspect",
    "integrations",
    "leak_check",
    "lib",
    "library_path",
    "load",
    "pin",
    "prefetch",
    "save",
    "scatter",
    "scatter_async",
    "set_default_pool",
    "synchronize",
    "to_device",
    "unlock",
    "warm_up",
    "zeros",
]

if not _launch.is_run_command():
    __version__: str = _native.VERSION
    _other_allocator.current = _torch_cache
    _pickled_names.register(_sys.modules[__name__])
