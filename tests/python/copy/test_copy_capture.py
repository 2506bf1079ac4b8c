"""Copies on a capturing stream are captured or refused, and `machine.capture` sees no harm."""

import numpy as np
import pytest

import pykernels as pk

VALUES = np.arange(48 * 40, dtype="f4").reshape(48, 40)


@pytest.fixture
def stream(machine):
    return pk.Stream()


def replays(machine, stream, source):
    """Yield the values that `source` had at each of two replays."""
    for values in (VALUES, VALUES[::-1] + 1):
        pk.copy(source, values)
        machine.drain()
        machine.replay(stream.handle)
        machine.drain()
        yield values
    machine.destroy_graph(stream.handle)


def test_strided_and_converting_device_copies_replay(machine, stream):
    source = pk.zeros(VALUES.shape, "f4")
    transposed, spaced = pk.zeros((40, 48), "f8"), pk.zeros((48, 80), "f4")
    pk.synchronize()
    with machine.capture(stream.handle):
        pk.copy(transposed, source.T, stream=stream)
        assert pk.copy_async(spaced[::-1, ::2], source, stream=stream).done()
        spaced[:, 1::2].fill(3, stream=stream)
    assert not spaced.to_numpy().any()
    for values in replays(machine, stream, source):
        assert np.array_equal(transposed.to_numpy(), values.T)
        assert np.array_equal(spaced.to_numpy()[::-1, ::2], values)
        assert (spaced.to_numpy()[:, 1::2] == 3).all()


def test_batches_and_gathers_on_the_device_replay(machine, stream):
    source, chosen = pk.zeros(VALUES.shape, "f4"), pk.zeros((3, 40), "f4")
    rows, indices = [pk.zeros(40, "f4") for _ in range(48)], np.array([5, -1, 5])
    pk.synchronize()
    with machine.capture(stream.handle):
        pk.copy_many(rows, list(source), stream=stream)
        tree = pk.to_device({"column": source[:, 1], "all": [source]}, "f8", stream=stream)
        pk.gather(chosen, source, indices, stream=stream)
    indices[:] = 0
    for values in replays(machine, stream, source):
        assert np.array_equal([row.to_numpy() for row in rows], values)
        assert np.array_equal(tree["column"].to_numpy(), values[:, 1])
        assert np.array_equal(tree["all"][0].to_numpy(), values)
        assert np.array_equal(chosen.to_numpy(), values[[5, -1, 5]])


def test_asynchronous_pinned_copies_replay(machine, stream):
    source, whole, part = (pk.zeros(VALUES.shape, "f4", space="pinned") for _ in range(3))
    middle = pk.zeros(VALUES.shape, "f4")
    pk.synchronize()
    with machine.capture(stream.handle):
        pk.copy_async(middle, source, stream=stream).wait(stream)
        pk.copy_async(whole, middle, stream=stream)
        pk.copy_async(part[:, :20], middle[:, ::2], stream=stream)
    for values in replays(machine, stream, source):
        assert np.array_equal(whole, values)
        assert np.array_equal(np.asarray(part)[:, :20], values[:, ::2])


def test_what_needs_the_host_is_refused_and_the_capture_goes_on(machine, stream):
    source, result, other = (pk.zeros(VALUES.shape, "f4") for _ in range(3))
    pinned, pageable = pk.zeros(VALUES.shape, "f4", space="pinned"), np.zeros_like(VALUES)
    device_rows, times = pk.to_device(np.arange(48)), pk.zeros(4, "M8[s]")
    refused = [
        lambda: pk.copy(other, VALUES, stream=stream),
        lambda: pk.copy(pageable.T, source.T, stream=stream),
        lambda: pk.copy(pinned, source, stream=stream),
        lambda: pk.copy_async(other, VALUES, stream=stream),
        lambda: pk.copy_async(pageable, source, stream=stream),
        lambda: pk.copy_many([other, pageable], [source, source], stream=stream),
        lambda: pk.to_device([VALUES, VALUES], stream=stream),
        lambda: pk.to_device(times, "M8[ms]", stream=stream),
        lambda: pk.gather(other, VALUES, range(48), stream=stream),
        lambda: pk.gather(other, source, device_rows, stream=stream),
    ]
    pk.synchronize()
    with machine.capture(stream.handle):
        for call in refused:
            with pytest.raises(RuntimeError) as caught:
                call()
            assert caught.value.status == pk.lib.PK_ERROR_CAPTURING
        pk.copy(result, source, stream=stream)
    for values in replays(machine, stream, source):
        assert np.array_equal(result.to_numpy(), values)
        assert not (other.to_numpy().any() or pageable.any() or np.asarray(pinned).any())
