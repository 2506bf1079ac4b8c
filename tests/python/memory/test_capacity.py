"""Pools near their limit, and near the device's."""

import numpy as np
import pytest

import pykernels as pk

MIB = 2**20


def mixed_trace():
    """Steps of (slot, bytes), each of which replaces a slot's block, and the peak of live bytes."""
    random, live, steps, peak = np.random.default_rng(0), [0] * 48, [], 0
    for _ in range(1000):
        slot, nbytes = int(random.integers(len(live))), 4 * int(2 ** random.uniform(8, 24))
        live[slot] = nbytes
        steps.append((slot, nbytes))
        peak = max(peak, sum(live))
    return steps, peak


@pytest.mark.parametrize("stream_count", [1, 2])
def test_one_trace_fits_under_one_tight_limit_on_one_stream_and_on_two(stream_count, machine):
    steps, peak = mixed_trace()
    pool, live = pk.Pool(limit=int(1.1 * peak)), {}
    streams = [pk.Stream() for _ in range(stream_count)]
    for serial, (slot, nbytes) in enumerate(steps):
        stream = streams[serial % stream_count]
        live.pop(slot, None)
        buffer = pk.empty(nbytes, "u1", pool=pool, stream=stream)
        machine.kernel_fill(buffer.pointer, slot, 4, stream.handle)
        live[slot] = buffer
        del buffer
    assert pool.stats().peak_reserved <= pool.limit
    machine.drain()
    assert [buffer[:1].to_numpy()[0] for buffer in live.values()] == list(live)


def test_after_a_peak_and_a_trim_another_library_gets_most_of_the_device(machine):
    pk.default_pool().trim()
    info = pk.ffi.new("pk_device_info*", {"struct_size": pk.ffi.sizeof("pk_device_info")})
    assert pk.lib.pk_get_device_info(0, info) == 0
    percent = info.free_bytes // 100 // 4 * 4  # others may be using the rest
    with pk.Pool() as pool:
        buffers = [pk.empty(percent, "u1", pool=pool) for _ in range(80)][::16]
        for index, buffer in enumerate(buffers):
            buffer[-4:].fill(index)
        pool.trim()
        assert pool.stats().peak_reserved >= 80 * percent
        assert pool.stats().reserved <= 5 * (percent + 2 * pool.stats().page_bytes)
        theirs = machine.allocate(70 * percent)
        machine.kernel_fill(theirs + 70 * percent - 4, 9, 4, 0)
        assert [buffer[-1:].to_numpy()[0] for buffer in buffers] == list(range(5))
