"""What Dask sends and spills: a class's name, a header and frames, and the plug-in."""

import pickle
import sys
from pathlib import Path

from dask.sizeof import sizeof
from distributed.protocol import dask_deserialize, deserialize, serialize

import pykernels as pk

MIB = 1 << 20

assert "pykernels.integrations.dask" not in sys.modules  # a receiver has only the stored name
STORED = pickle.loads(Path(__file__).with_name("dask.pickle").read_bytes())


def check_a_stored_message_loads_and_is_sent_under_the_same_name():
    assert STORED["class"] is pk.MemoryBuffer
    buffer = dask_deserialize.dispatch(STORED["class"])(STORED["header"], STORED["frames"])
    assert (buffer.memory_space, buffer.dtype, sizeof(buffer)) == (pk.MemorySpace.DEVICE, "i2", 12)
    header, frames = serialize(buffer, serializers=["dask"])
    assert deserialize(header, frames).to_numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    name = pickle.dumps(pk.MemoryBuffer, 0)
    assert name.startswith(b"cpykernels.integrations.dask\nMemoryBuffer\n")


def check_a_stored_plug_in_limits_the_pools_as_a_new_one_does():
    from pykernels.integrations.dask import PoolLimits

    pools = [pk.default_pool(space) for space in ("device", "pinned", "pageable")]
    for plugin in STORED["plugin"], PoolLimits(device="64 MiB", pinned=32 * MIB, pageable="16 MiB"):
        assert (type(plugin), plugin.name) == (PoolLimits, "pykernels")
        plugin.setup(worker=None)
        assert [pool.limit for pool in pools] == [64 * MIB, 32 * MIB, 16 * MIB]
        plugin.teardown(worker=None)
        assert [pool.limit for pool in pools] == [None] * 3
