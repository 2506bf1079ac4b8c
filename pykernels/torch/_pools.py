"""torch's tensors in a pool of ours."""

import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from .. import _torch_cache
from .._cffi import ffi, lib
from .._errors import DeviceError, InvalidTypeError, InvalidValueError
from .._pool import Pool
from .._runtime import backend
from ..integrations import _torch, _torch_stats

# Earlier MemPools do not own their allocator.
_OLDEST = (2, 11)


@contextmanager
def use_pool(pool: Pool) -> Iterator[None]:
    """Make the CUDA tensors that this thread creates in the scope come from `pool`.

    That includes its backward passes, which run on this thread meanwhile. Scopes nest, and the
    innermost wins. With no GPU the scope does nothing.

    - torch keeps its own allocator, and caches the segments that it takes from the pool until
      `pool.trim()` or `pool.close()`. `empty_cache()` does not return them.
    - CUDA graphs, Inductor's included, take their memory from the driver and not from the pool.
    - Inside a scope, torch 2.11 does not reuse a tensor after `record_stream`, nor empty its cache
      before it fails. prefetch needs no `record_stream` while you stay on one stream.
    """
    if not isinstance(pool, Pool):
        raise InvalidTypeError(f"use_pool takes a pykernels.Pool, not {pool!r}.")
    if pool.space != "device":
        raise InvalidValueError(f"CUDA tensors need a pool of device memory, not {pool!r}.")
    handle = pool._handle  # keeps it open
    if pool.suspended:
        raise DeviceError(
            "The pool is suspended, and has no memory on the device; resume it first."
        )
    if not torch.cuda.is_available():
        yield
        return
    if backend() == "cpu":
        raise DeviceError("CUDA tensors need GPU memory, and pykernels has the cpu backend.")
    if not _torch_cache.installed and _torch.version_of(torch) < _OLDEST:
        raise DeviceError(f"use_pool needs torch 2.11 or later, not {torch.__version__}.")
    with ExitStack() as stack:
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        for device in pool._devices:
            _make_blas_workspaces(device)
            earlier = _torch.choose_pool(device, int(ffi.cast("uintptr_t", handle)))
            stack.callback(_torch.choose_pool, device, earlier)
            if _torch_cache.installed:
                _torch_stats.count_too(pool)
            else:
                stack.enter_context(_mem_pools.scope(pool, device))
        try:
            yield
        except torch.OutOfMemoryError as error:
            reason = ffi.string(lib.pk_last_error()).decode(errors="replace")
            if reason.startswith(("Out of memory", "The pool is suspended")) and reason not in str(
                error
            ):
                error.add_note(f"pykernels: {reason}")
            raise


def _make_blas_workspaces(device: int) -> None:
    """torch makes them at a stream's first matmul, and all later ones there use them.

    In a pool they would be suspended with it, under any other model that then runs.
    """
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream().cuda_stream
        made = _local.__dict__.setdefault("streams", set())
        if (device, stream) in made or torch.cuda.is_current_stream_capturing():
            return
        square = torch.zeros(8, 8, device=device)
        torch.addmm(square[0], square @ square, square)  # with a bias it is cuBLASLt's
        made.add((device, stream))


_local = threading.local()


@functools.cache
def _allocator() -> Any:
    names = "pk_torch_alloc_segment", "pk_torch_free_segment"
    return _immortal(torch.cuda.memory.CUDAPluggableAllocator(_torch.adapter()._name, *names))


def _immortal(obj: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(obj))
    return obj


class _MemPools:
    """torch refuses to enter a MemPool twice, so a pool has one for each of its open scopes.

    None is ever destroyed: during any scope or capture, on any thread, that aborts the process.
    Giving up its reference has the same effect at torch's next empty_cache.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._unentered: list[tuple[weakref.ref[Pool], int, Any]] = []
        self._used: weakref.WeakSet[Pool] = weakref.WeakSet()

    @contextmanager
    def scope(self, pool: Pool, device: int) -> Iterator[None]:
        mem_pool = self._take(pool, device)
        try:
            with torch.cuda.use_mem_pool(mem_pool, device):
                yield
        finally:
            with self._lock:
                self._unentered.append((weakref.ref(pool), device, mem_pool))

    def _take(self, pool: Pool, device: int) -> Any:
        with self._lock:
            for i, (owner, its_device, _) in enumerate(self._unentered):
                if owner() is pool and its_device == device:
                    return self._unentered.pop(i)[2]
            self.let_go(pool=self)  # those of pools that have gone
            self._used.add(pool)
        with torch.cuda.device(device):
            torch.cuda.init()
            if not torch.cuda.is_current_stream_capturing():
                torch.cuda.empty_cache()  # which torch will not do within the scope
            return _immortal(torch.cuda.MemPool(_allocator().allocator()))

    def let_go(self, pool: object) -> bool:
        with self._lock:
            entries, self._unentered = self._unentered, []
            for entry in entries:
                owner = entry[0]()
                if pool is None or owner is None or owner is pool or owner._closed:
                    torch._C._cuda_releasePool(entry[1], entry[2].id)
                else:
                    self._unentered.append(entry)
            return pool in self._used


_mem_pools = _MemPools()
_torch_cache.letting_go.append(_mem_pools.let_go)
