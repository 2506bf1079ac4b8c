"""GPU memory for any language, with copies at the speed of the PCIe link."""

# Run from a checkout, this folder shadows the installed package, which alone has the binaries.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)

from . import footprints, integrations
from ._batches import copy_many, copy_many_async
from ._blocks import BlockInfo, unlock
from ._buffer import MemoryBuffer
from ._cffi import ffi, lib
from ._copy import copy
from ._create import empty_like, full, to_device, zeros
from ._enums import MathDomain, MemorySpace
from ._errors import Error, OutOfMemoryError
from ._files.calls import load, save
from ._foreign import as_buffer
from ._leaks import LeakError, leak_check
from ._native import empty
from ._pool import Pool, PoolStats, default_pool, set_default_pool
from ._prefetch import prefetch
from ._rows import gather, gather_async, scatter, scatter_async
from ._runtime import backend, library_path
from ._sharing import SharedHandle
from ._stream import Stream, synchronize, warm_up
from ._transfers import Transfer, copy_async
from ._workspace import Workspace, WorkspaceStats

__all__ = [
    "BlockInfo",
    "Error",
    "LeakError",
    "MathDomain",
    "MemoryBuffer",
    "MemorySpace",
    "OutOfMemoryError",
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
    "integrations",
    "leak_check",
    "lib",
    "library_path",
    "load",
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
