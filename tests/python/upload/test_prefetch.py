"""prefetch: what it yields, when it asks its loader, and how it stops."""

import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from machines import (
    SIM_BLOCKED_THREADS,
    SIM_QUEUED,
    SIM_STREAMS,
    eventually,
    returns_only_after_drain,
    write_late,
)

import pykernels as pk
from pykernels._upload.lookahead import Upload, look_ahead

COUNT = 4096


@pytest.fixture(autouse=True, params=["at once", "in the background"])
def small_batches(request, monkeypatch):
    if request.param != "at once":
        monkeypatch.setattr("pykernels._upload.prefetch._SMALL_BYTES", 0)


def numbered(count=None):
    return (np.full(COUNT, i, "u1") for i in itertools.islice(itertools.count(), count))


def number_of(buffer):
    (value,) = set(buffer.to_numpy().tolist())
    return value


@pytest.mark.parametrize("count", [0, 1, 2, 7])
@pytest.mark.parametrize("depth", [1, 2, 10**9])
def test_every_batch_comes_in_order_and_stays_valid(depth, count):
    assert list(map(number_of, list(pk.prefetch(numbered(count), depth)))) == list(range(count))


def test_structure_and_other_leaves_are_kept_and_the_dtype_applies():
    batch = {"x": (np.arange(3), np.ones((2, 2)).T), "ids": [1, 2], "name": "a"}
    first, numbers, nothing = pk.prefetch([batch, [1, 2], None], dtype="f2", device=0)
    assert (first["ids"], first["name"], numbers, nothing) == ([1, 2], "a", [1, 2], None)
    assert [(x.dtype, x.device) for x in first["x"]] == [(np.float16, 0)] * 2
    assert first["x"][0].to_numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize("depth", [1, 3])
def test_the_loader_runs_depth_ahead_on_the_consumers_thread(depth):
    threads = []

    def loader():
        for batch in numbered():
            threads.append(threading.current_thread())
            yield batch

    batches = pk.prefetch(loader(), depth)
    assert threads == []
    for taken in range(1, 5):
        next(batches)
        assert threads == [threading.current_thread()] * (taken + depth)
    batches.close()


@pytest.mark.parametrize("space", ["pinned", "pageable"])
def test_a_loader_may_reuse_its_memory_and_its_containers(space):
    def loader():
        batch = {"x": np.asarray(pk.empty(2**20, "u1", space=space)), "ids": [0]}
        for i in range(6):
            batch["x"][:] = batch["ids"][0] = i
            yield batch
        batch["x"][:] = 99

    for i, batch in enumerate(pk.prefetch(loader())):
        assert (batch["x"].to_numpy() == i).all()
        assert batch["ids"] == [i]


class Resumable:
    done = 0

    def __iter__(self):
        for batch in numbered(8):
            self.done += 1
            yield batch

    def state_dict(self):
        return {"done": self.done}


def in_a_closure(loader):
    def batches():
        yield from loader

    return batches()


WRAPPERS = [lambda x: x, iter, lambda x: map(np.copy, x), lambda x: (y for y in x), in_a_closure]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_loaders_state_counts_only_the_batches_that_were_given_out(wrap):
    loader = Resumable()
    seen = [(number_of(batch), loader.state_dict()["done"]) for batch in pk.prefetch(wrap(loader))]
    assert seen == [(i, i + 1) for i in range(8)]


BAD_ARGUMENTS = [
    (TypeError, {"batches": 3}),
    (ValueError, {"depth": 0}),
    (TypeError, {"depth": 1.5}),
    (ValueError, {"device": 99}),
    (TypeError, {"stream": "default"}),
    (TypeError, {"dtype": object}),
]


@pytest.mark.parametrize(("builtin", "arguments"), BAD_ARGUMENTS, ids=str)
def test_bad_arguments_raise_at_the_call(builtin, arguments):
    with pytest.raises(builtin) as caught:
        pk.prefetch(**{"batches": []} | arguments)
    assert isinstance(caught.value, pk.Error)


def loader_fails():
    raise KeyError("the loader's own")


@pytest.mark.parametrize(
    ("error", "last"), [(KeyError, loader_fails), (TypeError, lambda: np.ones(2, object))]
)
def test_an_error_comes_after_the_batches_before_it(error, last):
    def loader():
        yield from numbered(3)
        yield last()
        pytest.fail("The loader was asked again.")

    with pk.leak_check():
        batches = pk.prefetch(loader())
        assert [number_of(next(batches)) for _ in range(3)] == [0, 1, 2]
        with pytest.raises(error):
            next(batches)
    assert list(batches) == []


@pytest.mark.backend("sim")
def test_a_batch_whose_copy_fails_is_never_yielded(machine):
    stream = pk.Stream()
    late = pk.zeros(COUNT, "u1", stream=stream)
    machine.stall(stream.handle)
    batches = pk.prefetch([*numbered(2), [late, *numbered(1)], *numbered(2)])
    assert number_of(next(batches)) == 0
    with machine.failing():
        machine.drain()
        pk._native.finish_transfers(False)
    assert number_of(next(batches)) == 1
    with pytest.raises(RuntimeError):
        next(batches)


@pytest.mark.parametrize("how", ["break", "close", "interrupt"])
def test_stopping_early_releases_everything_at_once(how):
    sources, pool = [], pk.default_pool()
    before = {block.serial for block in pool.blocks()}

    def loader():
        for batch in numbered(5):
            sources.append(weakref.ref(batch))
            yield batch
        del batch
        raise KeyboardInterrupt

    if how == "break":
        for _ in map(number_of, pk.prefetch(loader())):
            break
    elif how == "close":
        batches = pk.prefetch(loader())
        next(batches)
        batches.close()
    else:
        with pytest.raises(KeyboardInterrupt):
            list(map(number_of, pk.prefetch(loader())))
    assert sources
    assert all(source() is None for source in sources)
    assert {block.serial for block in pool.blocks()} <= before


@pytest.mark.backend("sim")
def test_its_streams_go_with_it(machine):
    list(pk.prefetch(numbered(3)))
    before = machine.count(SIM_STREAMS)
    for _ in range(5):
        next(pk.prefetch(numbered()))
    pk.synchronize()
    assert machine.count(SIM_STREAMS) <= before


@pytest.mark.backend("sim")
@pytest.mark.parametrize("own_stream", [True, False])
def test_uploads_neither_wait_for_the_consumer_nor_overwrite_what_it_reads(own_stream, machine):
    stream, results = pk.Stream() if own_stream else None, pk.zeros((8, COUNT), "u1")
    handle = stream.handle if own_stream else 0
    pk.synchronize()
    machine.stall(handle)
    for i, batch in enumerate(pk.prefetch(numbered(8), stream=stream)):
        machine.copy(results[i].pointer, batch.pointer, COUNT, handle)
    machine.drain()
    assert list(map(number_of, results)) == list(range(8))


@pytest.mark.backend("sim")
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_reading_a_batch_does_not_wait_for_the_one_on_its_way(depth, machine):
    stream = pk.Stream()
    late = pk.zeros(COUNT, "u1", stream=stream)
    machine.stall(stream.handle)
    batches = pk.prefetch([*numbered(depth), late], depth)
    assert number_of(next(batches)) == 0
    machine.drain()
    assert len(list(batches)) == depth


def test_a_source_on_the_device_is_read_after_its_pending_work(machine):
    stream = pk.Stream()
    source = pk.zeros(COUNT, "u1", stream=stream)
    write_late(machine, source.pointer, 7, COUNT, stream.handle)
    assert list(map(number_of, pk.prefetch([source]))) == [7]


@pytest.mark.backend("sim")
def test_closing_waits_until_the_loaders_last_batch_has_been_read(machine):
    stream = pk.Stream()
    source = pk.zeros(COUNT, "u1", stream=stream)
    machine.stall(stream.handle)
    batches = pk.prefetch([*numbered(1), source], depth=1)
    next(batches)
    returns_only_after_drain(machine, batches.close)


class Interrupting:
    def __array__(self, *_, **__):
        raise KeyboardInterrupt


@pytest.mark.backend("sim")
def test_an_interrupt_as_a_batch_starts_waits_for_no_earlier_one(machine):
    stream = pk.Stream()
    late = pk.zeros(COUNT, "u1", stream=stream)
    machine.stall(stream.handle)
    with pytest.raises(KeyboardInterrupt):
        next(pk.prefetch([late, [Interrupting()]]))
    assert machine.count(SIM_QUEUED)
    machine.drain()


def test_nor_does_one_in_the_loader():
    def loader():
        yield from range(2)
        raise KeyboardInterrupt

    def start(_):
        return Upload(SimpleNamespace(wait=waits.append), object)

    waits = []
    with pytest.raises(KeyboardInterrupt):
        next(look_ahead(loader(), 2, start, reuses=False))
    assert waits == []


def test_an_error_in_a_hand_over_waits_for_the_batches_ahead():
    def start(_):
        return Upload(SimpleNamespace(wait=waits.append), lambda: 1 / 0)

    waits = []
    with pytest.raises(ZeroDivisionError):
        next(look_ahead(iter(range(9)), 2, start, reuses=False))
    assert len(waits) == 3


@pytest.mark.backend("sim")
def test_dropped_batches_do_not_pile_up_behind_a_consumer_that_lags(machine):
    pool, consumer, batch = pk.default_pool(), pk.Stream(), np.zeros(4 << 20, "u1")
    pool.trim()
    before, stall = pool.stats().reserved, machine.controls.pk_sim_stall(consumer.handle)
    with ThreadPoolExecutor(1) as thread:
        batches = pk.prefetch([batch] * 40, stream=consumer)
        count = thread.submit(sum, (1 for _ in batches))
        eventually(lambda: count.done() or machine.count(SIM_BLOCKED_THREADS))
        grown = pool.stats().reserved - before
        machine.controls.pk_sim_release(stall)
    assert count.result() == 40 and grown <= 16 * batch.nbytes
