"""Signal handlers run during the main thread's waits, and what they raise ends the wait."""

import signal
from contextlib import contextmanager

import numpy as np
import pytest

import pykernels as pk


@contextmanager
def alarm(handler):
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


WAITS = {
    "Transfer.wait": lambda at: at.transfer.wait(),
    "Stream.synchronize": lambda at: at.stream.synchronize(),
    "synchronize": lambda at: pk.synchronize(),
    "to_numpy": lambda at: at.buffer.to_numpy(),
    "copy": lambda at: pk.copy(np.empty(8), at.buffer, stream=at.stream),
    "export": lambda at: np.asarray(at.pinned),
    "trim": lambda at: at.pool.trim(),
    "allocation": lambda at: pk.empty(2 << 20, "u1", pool=at.pool),
}


class Stalled:
    def __init__(self, machine):
        self.stream, self.pool = pk.Stream(), pk.Pool(limit="2 MiB")
        self.buffer = pk.to_device(np.arange(8.0), stream=self.stream)
        self.pinned = pk.empty(8, "u1", space="pinned", stream=self.stream)
        doomed = pk.empty(2 << 20, "u1", stream=self.stream, pool=self.pool)
        self.result = np.zeros(8)
        machine.stall(self.stream.handle)
        doomed.free()
        self.transfer = pk.copy_async(self.result, self.buffer, stream=self.stream)


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_and_the_work_goes_on(machine, wait):
    at = Stalled(machine)
    with alarm(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        WAITS[wait](at)
    assert not at.transfer.done()
    machine.drain()
    at.transfer.wait()
    assert at.result.tolist() == list(range(8))


@pytest.mark.parametrize("wait", WAITS)
def test_a_handler_that_returns_lets_the_wait_finish(machine, wait):
    at = Stalled(machine)
    heard = []

    def handler(*_):
        heard.append(pk.empty(8, "u1").size)
        machine.drain()

    with alarm(handler):
        WAITS[wait](at)
    assert heard == [8]
    at.transfer.wait()


def test_prefetch_never_yields_a_batch_whose_wait_was_cut_short(machine):
    def time_out(*_):
        raise TimeoutError

    stream = pk.Stream()
    late = pk.empty(8, "u1", space="pinned", stream=stream)
    next(pk.prefetch([late]))
    machine.stall(stream.handle)
    with alarm(time_out), pytest.raises(TimeoutError):
        next(pk.prefetch([late, late]))
