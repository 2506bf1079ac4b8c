"""Buffers in Dask.

Importing this module registers `dask` serializers (one host frame), `cuda` serializers for
transports such as UCX (one device frame, its pending work complete), and `sizeof`. A process that
receives such a message imports it by itself; for that, it sets `MemoryBuffer.__module__` to its own
name.
"""

import pickle
from collections import Counter
from typing import Any, TypeAlias

from dask.sizeof import sizeof
from distributed import WorkerPlugin
from distributed.protocol import dask_deserialize, dask_serialize
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

from .. import _native, _pickling
from .._base.annotations import Space
from .._base.enums import MemorySpace
from .._buffer import export
from .._buffer.memory_buffer import MemoryBuffer
from .._memory.pools import Pool, default_pool
from .._memory.sizes import Size, parse_size
from .._runtime import backend

__all__ = ["PoolLimits"]

_Header: TypeAlias = dict[str, bytes]

# Workers that are threads of one process share its pools, and the last to go restores a limit.
_users: Counter[Pool] = Counter()
_first_limits: dict[Pool, int | None] = {}


class PoolLimits(WorkerPlugin):  # type: ignore[misc]
    """A worker plug-in that limits each worker's default pools, until it is removed or replaced.

    Sizes are bytes, or text such as "8 GiB" or "80%". None leaves a pool alone, and 0 lifts its
    limit. `device` is for the worker's current device.
    `client.unregister_worker_plugin("pykernels")` restores the old limits.
    """

    name = "pykernels"

    def __init__(self, *, device: Size = None, pinned: Size = None, pageable: Size = None) -> None:
        limits: dict[Space, Size] = {"device": device, "pinned": pinned, "pageable": pageable}
        for space, limit in limits.items():
            parse_size(space, limit, MemorySpace.PAGEABLE)  # a check that needs no GPU here
        self._limits = {space: limit for space, limit in limits.items() if limit is not None}
        self._pools: list[Pool] = []

    def setup(self, worker: object) -> None:
        for space, limit in self._limits.items():
            pool = default_pool(space)
            previous, pool.limit = pool.limit, limit
            _first_limits.setdefault(pool, previous)
            _users[pool] += 1
            self._pools.append(pool)

    def teardown(self, worker: object) -> None:
        while self._pools:
            pool = self._pools.pop()
            _users[pool] -= 1
            if _users[pool] == 0:
                del _users[pool]
                pool.limit = _first_limits.pop(pool)


def _header(buffer: MemoryBuffer) -> _Header:
    return {"description": pickle.dumps(_pickling.describe(buffer))}  # msgpack has no dtypes


def _to_host_frames(buffer: MemoryBuffer) -> tuple[_Header, list[memoryview]]:
    return _header(buffer), [_pickling.host_bytes(buffer)]


def _to_device_frames(buffer: MemoryBuffer) -> tuple[_Header, list[MemoryBuffer]]:
    if buffer.device is None or backend() == "cpu":
        raise NotImplementedError("It is not in a GPU's memory.")  # Dask tries the next family
    # The transport knows of no stream, and only for a block of ours can the host wait.
    in_place = buffer._owner is None and export.flat_bytes(buffer) is not None
    packed = buffer if in_place else _pickling.duplicate(buffer)
    flat = packed._view(0, packed.nbytes, None, "u1")
    flat._follow(None)
    owner = flat._claim()
    frame = _native.wrap(owner, flat.pointer, flat.shape, None, flat.dtype, flat.device, False)
    return _header(buffer), [frame]


def _from_frames(header: _Header, frames: list[Any]) -> _native.Buffer:
    return _pickling.load_buffer(*pickle.loads(header["description"]), *frames)


dask_serialize.register(MemoryBuffer, _to_host_frames)
dask_deserialize.register(MemoryBuffer, _from_frames)
cuda_serialize.register(MemoryBuffer, _to_device_frames)
cuda_deserialize.register(MemoryBuffer, _from_frames)
sizeof.register(MemoryBuffer, lambda buffer: buffer.nbytes)

# A receiver unpickles the class by name, and fails if it then has no deserializer for it; Dask has
# no hook for loading one. Under this name, finding the class is what registers them there.
MemoryBuffer.__module__ = __name__
