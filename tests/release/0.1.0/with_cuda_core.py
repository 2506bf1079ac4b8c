"""The cuda.core integration. Its allocations need a driver."""

from cuda.core import Device

import pykernels as pk
from pykernels.integrations.cuda_core import PoolMemoryResource, as_core_buffer


def check_a_resource_serves_its_pool_or_is_refused_without_a_gpu():
    pool = pk.Pool()
    try:
        resource = PoolMemoryResource(pool=pool)
    except RuntimeError as error:
        assert pk.backend() == "cpu" and isinstance(error, pk.Error)
        return
    assert (resource.pool, resource.device_id) == (pool, 0)
    assert resource.is_device_accessible and not resource.is_host_accessible
    if pk.backend() != "cuda":
        return
    device = Device(0)
    device.set_current()
    stream = device.create_stream()
    block = resource.allocate(size=100, stream=stream)
    assert [live.pointer for live in pool.blocks()] == [int(block.handle)]
    block.close()  # calls deallocate
    assert pool.blocks() == []

    buffer = pk.zeros(3, "i4")
    wrapped = as_core_buffer(buffer=buffer, stream=stream)
    assert (int(wrapped.handle), wrapped.size) == (buffer.pointer, 12)
    wrapped.close()
