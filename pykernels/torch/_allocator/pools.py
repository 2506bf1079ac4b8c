"""use_pool: torch's tensors in a pool of ours, for one thread and the length of a scope.

The adapter in csrc/adapters/torch keeps, for each thread and device, the pool that is chosen. If
our plug-in is torch's allocator, that is all it takes. Otherwise torch keeps its own allocator, and
the scope enters a torch MemPool whose segments the adapter takes from the chosen pool.
"""

import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from ..._cffi import ffi, lib
from ..._errors import DeviceError, InvalidTypeError, InvalidValueError
from ..._interop import torch_cache
from ..._memory.pools import Pool, default_pool
from ..._runtime import backend
from . import install, stats

# Earlier MemPools do not own their allocator.
_OLDEST = (2, 11)
# From here on, each graph has a seed of its own.
_SEEDS_EACH_GRAPH = (2, 13)
# The failures of ours that torch reports as its own lack of memory.
_REFUSALS = lib.PK_FAILURE_MEMORY, lib.PK_FAILURE_SUSPENDED


@contextmanager
def use_pool(pool: Pool) -> Iterator[None]:
    """Make the CUDA tensors that this thread creates in the scope come from `pool`.

    That includes its backward passes, which run on this thread meanwhile. Scopes nest, and the
    innermost wins. The pool cannot be suspended while one is open on any thread, and with no GPU
    that is all that a scope does.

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
    with (
        pool._serving_other_allocator(),
        _routed_to(pool) if torch.cuda.is_available() else nullcontext(),
    ):
        yield


@contextmanager
def _routed_to(pool: Pool) -> Iterator[None]:
    handle = pool._handle
    if backend() == "cpu":
        raise DeviceError("CUDA tensors need GPU memory, and pykernels has the cpu backend.")
    if not torch_cache.installed and install.version_of(torch) < _OLDEST:
        raise DeviceError(f"use_pool needs torch 2.11 or later, not {torch.__version__}.")
    with ExitStack() as stack:
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        for device in pool._devices:
            _make_shared_state(device)
            earlier = install.choose_pool(device, int(ffi.cast("uintptr_t", handle)))
            stack.callback(install.choose_pool, device, earlier)
            if torch_cache.installed:
                stats.count_too(pool)
            else:
                stack.enter_context(_mem_pools.scope(pool, device))
        try:
            yield
        except torch.OutOfMemoryError as error:
            reason = ffi.string(lib.pk_last_error()).decode(errors="replace")
            if lib.pk_last_error_kind() in _REFUSALS and reason not in str(error):
                error.add_note(f"pykernels: {reason}")
            raise


def _make_shared_state(device: int) -> None:
    """Make outside the pool what torch allocates at first need, and then uses for all models."""
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            return
        if torch_cache.installed and default_pool("device", device).suspended:
            return
        _make_blas_workspaces(device)
        if install.version_of(torch) < _SEEDS_EACH_GRAPH:
            _make_seed_of_graphs(device)


def _make_blas_workspaces(device: int) -> None:
    """Any others that torch makes in the scope count against the pool, and are parked after it."""
    stream = torch._C._cuda_getCurrentRawStream(device)  # current_stream takes microseconds
    made = _local.__dict__.setdefault("streams", set())
    if (device, stream) not in made:
        square = torch.zeros(8, 8, device=device)
        torch.addmm(square[0], square @ square, square)  # with a bias it is cuBLASLt's
        made.add((device, stream))
    torch.cuda.current_blas_handle()  # makes cuBLAS's again if torch.compile has dropped it


@functools.cache
def _make_seed_of_graphs(device: int) -> None:
    """A generator's first graph allocates the seed that every capture and replay then writes."""
    with torch.inference_mode(False):
        graph = _immortal(torch.cuda.CUDAGraph())
        graph.register_generator_state(torch.cuda.default_generators[device])


_local = threading.local()


@functools.cache
def _allocator() -> Any:
    names = "pk_torch_alloc_segment", "pk_torch_free_segment"
    return _immortal(torch.cuda.memory.CUDAPluggableAllocator(install.adapter()._name, *names))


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
            for entry in self._unentered:
                if entry[0]() is pool and entry[1] == device:
                    self._unentered.remove(entry)  # a collected pool may have replaced the list
                    return entry[2]
            self.let_go(pool=self)  # matches no pool, so only those that have gone are released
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
torch_cache.letting_go.append(_mem_pools.let_go)
