"""pkt.prefetch around a DataLoader."""

import copy
import itertools
import pickle
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from tensors import DEVICE, HAS_GPU, Graph, pkt, torch

import pykernels as pk

data = torch.utils.data
on_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs torch on a GPU")


@pytest.mark.parametrize("workers", [0, 2])
def test_each_epoch_gives_the_loaders_batches(engine, workers):
    images, labels = torch.rand(50, 3, 8), torch.arange(50)
    loader = data.DataLoader(data.TensorDataset(images, labels), 8, num_workers=workers)
    batches = pkt.prefetch(loader, dtype=torch.float16)
    assert len(batches) == 7
    for _ in range(2):
        x, y = map(torch.cat, zip(*batches, strict=True))
        assert (x.device, y.device) == (DEVICE, DEVICE)
        assert torch.equal(x.cpu(), images.half())
        assert torch.equal(y.cpu(), labels)
    assert engine == [2] * 14


def reusing(count, numel=1 << 18):
    tensor = torch.empty(numel)
    return (tensor.fill_(step) for step in range(count))


def test_the_loader_may_reuse_its_memory(engine):
    batches = list(pkt.prefetch(reusing(9), depth=3))
    assert [batch.unique().tolist() for batch in batches] == [[step] for step in range(9)]


@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_small_batches_are_read_before_the_loader_goes_on_though_the_device_lags(
    dtype, monkeypatch
):
    if HAS_GPU:
        torch.cuda._sleep(50_000_000)
        kinds = torch.empty(16 << 10), torch.empty(64)[::2], torch.empty(64).pin_memory()
    else:
        monkeypatch.setattr("pykernels.torch._moves.crosses", lambda *_: True)
        kinds, dtype = [torch.empty(64)], torch.float16  # without a cast, torch would not copy
    for tensor in kinds:
        loader = ({"x": tensor.fill_(step), "step": step} for step in range(6))
        batches = list(pkt.prefetch(loader, dtype=dtype))
        assert [(batch["x"].unique().item(), batch["step"]) for batch in batches] == [
            (step, step) for step in range(6)
        ]
        assert {(batch["x"].device, batch["x"].dtype) for batch in batches} == {
            (DEVICE, dtype or torch.float32)
        }


@pytest.fixture
def events(monkeypatch):
    """Lists the uploads' events as they are recorded. Each passes only when it is asked often."""
    recorded = []

    class Event:
        def record(self, _stream):
            recorded.append(state := SimpleNamespace(queries=0, passed=False))
            self.state = state

        def query(self):
            self.state.queries += 1
            self.state.passed = self.state.queries > 34
            return self.state.passed

    monkeypatch.setattr("pykernels.torch._moves.crosses", lambda *_: True)
    monkeypatch.setattr("pykernels.torch._epochs._Uploader._current_stream", lambda _: "stream")
    monkeypatch.setattr("pykernels.torch._sends._unfinished", {})
    monkeypatch.setattr(torch.cuda, "Event", Event)
    return recorded


@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_a_small_batch_counts_as_unread_until_the_stream_has_passed_its_upload(events, dtype):
    def loader():
        for step in range(5):
            assert [event.passed for event in events] == [True] * step
            yield [torch.ones(2)]

    assert len(list(pkt.prefetch(loader(), "meta", dtype=dtype))) == 5


def test_and_its_sources_are_kept_until_then_even_after_an_interrupt(events):
    def batch(step):
        if step == 1:
            raise KeyboardInterrupt
        sources.append(weakref.ref(tensor := torch.ones(2)))
        return [tensor]

    sources, batches = [], map(batch, range(2))
    with mock.patch("pykernels.torch._epochs._may_reuse_memory", return_value=False):
        with pytest.raises(KeyboardInterrupt):
            list(pkt.prefetch(batches, "meta"))
        assert (events[0].queries, sources[0]() is None) == (0, False)
        events[0].queries = 99
        assert list(pkt.prefetch([], "meta")) == []
    assert sources[0]() is None


def test_the_loader_may_reuse_its_memory_with_no_gpu_too():
    assert [batch[0].item() for batch in pkt.prefetch(reusing(4), "cpu")] == [0, 1, 2, 3]


def test_it_reads_no_further_ahead_than_its_depth(engine):
    loader = reusing(9)
    next(iter(pkt.prefetch(loader, depth=2)))
    assert next(loader)[0] == 3


def test_a_loaders_error_comes_after_the_batches_before_it(engine):
    def failing():
        yield from reusing(2)
        raise KeyError("bad sample")

    seen = []
    with pytest.raises(KeyError, match="bad sample"):
        seen.extend(batch[0].item() for batch in pkt.prefetch(failing()))
    assert seen == [0, 1]


@pytest.mark.parametrize(
    ("loader", "options"), [(7, {}), ([], {"depth": 0}), ([], {"dtype": torch.int8})]
)
def test_bad_arguments_are_refused_at_once(loader, options):
    with pytest.raises(pk.Error):
        pkt.prefetch(loader, **options)


def slowly(batches, convert=lambda batch: batch):
    sums = []
    for batch in batches:
        torch.cuda._sleep(20_000_000)
        sums.append(convert(batch).max())
    return [int(value) for value in sums]


@on_gpu
def test_memory_is_bounded_though_the_device_lags():
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    assert slowly(pkt.prefetch(reusing(30, 16 << 20))) == list(range(30))
    assert torch.cuda.memory_reserved() - before <= 5 * (64 << 20)


@on_gpu
def test_so_is_that_of_the_cores_prefetch_under_torch():
    pk.default_pool().trim()
    before = pk.default_pool().stats().reserved
    batches = pk.prefetch(tensor.numpy() for tensor in reusing(40, 16 << 20))
    assert slowly(batches, torch.from_dlpack) == list(range(40))
    assert pk.default_pool().stats().reserved - before <= 9 * (64 << 20)


@on_gpu
@pytest.mark.parametrize("numel", [16, 1 << 18])
def test_the_consumer_may_change_its_stream(numel):
    streams, sums = [torch.cuda.Stream() for _ in range(3)], []
    batches = iter(pkt.prefetch(reusing(12, numel)))
    for step in range(12):
        with torch.cuda.stream(streams[step % 3]):
            batch = next(batches)
            torch.cuda._sleep(10_000_000)
            sums.append(batch.max())
    torch.cuda.synchronize()
    assert list(map(int, sums)) == list(range(12))


class Reusing(data.Dataset):
    tensor = torch.empty(1 << 20)

    def __len__(self):
        return 8

    def __getitem__(self, step):
        return self.tensor.fill_(step)


@pytest.mark.parametrize(
    "options", [{"batch_size": None}, {"batch_size": 1}, {"collate_fn": lambda items: items[0]}]
)
def test_a_dataset_may_reuse_its_memory_however_it_is_collated(engine, options):
    batches = list(pkt.prefetch(data.DataLoader(Reusing(), **options)))
    assert [batch.unique().tolist() for batch in batches] == [[step] for step in range(8)]


def test_what_is_passed_through_is_not_overwritten_by_reading_ahead(engine):
    def loader():
        array, graph = np.zeros(1), Graph(torch.zeros(1), None)
        for step in range(5):
            array[:], graph.x[:] = step, step
            yield {"x": torch.ones(2), "other": graph if step % 2 else array}

    others = (batch["other"] for batch in pkt.prefetch(loader()))
    assert [getattr(other, "x", other).item() for other in others] == list(range(5))


@on_gpu
@pytest.mark.gpu
def test_nor_is_a_batch_that_the_loader_makes_on_the_device():
    tensor = torch.empty(4, device=DEVICE)
    batches = pkt.prefetch(tensor.fill_(step) for step in range(5))
    assert [batch[0].item() for batch in batches] == list(range(5))


@pytest.mark.parametrize("device", [DEVICE, torch.device("meta")])
def test_a_batch_with_its_own_to_is_moved_by_it(engine, device):
    graphs = [{"graph": Graph(torch.ones(2), torch.arange(2)), "y": torch.ones(1)}] * 4
    for batch in pkt.prefetch(graphs, device, dtype=torch.float16):
        x, y, sizes = batch["graph"].x, batch["y"], batch["graph"].sizes
        assert (x.device, x.dtype, y.device, y.dtype) == (device, torch.float16) * 2
        assert sizes.device.type == "cpu"


def test_an_iterator_loses_no_batch_between_two_loops(engine):
    batches = pkt.prefetch(reusing(8))
    loops = [[batch[0].item() for batch in itertools.islice(batches, 3)] for _ in range(4)]
    assert loops == [[0, 1, 2], [3, 4, 5], [6, 7], []]


def test_an_iterator_that_rewinds_itself_starts_again(engine):
    class Rewinding:
        def __iter__(self):
            self.batches = reusing(8)
            return self

        def __next__(self):
            return next(self.batches)

    batches = pkt.prefetch(Rewinding())
    assert [next(iter(batches))[0].item() for _ in range(2)] == [0, 0]


class Resumable:
    done = 0

    def __iter__(self):
        while self.done < 8:
            self.done += 1
            yield self.done - 1

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


def test_a_stateful_loader_resumes_after_the_last_batch_that_was_used(engine):
    loader = Resumable()
    batches = pkt.prefetch(loader)
    assert list(itertools.islice(batches, 3)) == [0, 1, 2]
    assert batches.state_dict() == loader.state_dict() == {"done": 3}
    resumed = pkt.prefetch(Resumable())
    resumed.load_state_dict(batches.state_dict())
    assert list(resumed) == list(batches) == [3, 4, 5, 6, 7]


def test_so_does_a_stateful_sampler(engine):
    sampler = Resumable()
    batches = pkt.prefetch(data.DataLoader(torch.arange(8), 2, sampler=sampler))
    assert [sampler.done for _ in batches] == [2, 4, 6, 8]
    assert not hasattr(batches, "state_dict")


def test_a_dataset_with_transforms_is_still_read_ahead(engine):
    class Stream(data.IterableDataset):
        def __init__(self):
            self.transform = torch.nn.Sequential(torch.nn.Identity())

        def __iter__(self):
            return reusing(9)

    next(iter(pkt.prefetch(data.DataLoader(Stream()), depth=2)))
    assert engine == [1] * 3


def test_a_dataloaders_stand_in_is_one_and_shares_its_attributes(engine):
    dataset = data.TensorDataset(torch.arange(8))
    sampler = data.DistributedSampler(dataset, 2, 0)
    loader = data.DataLoader(dataset, 2, sampler=sampler)
    batches = pkt.prefetch(loader)
    assert isinstance(batches, data.DataLoader)
    assert (batches.sampler, batches.dataset, batches.batch_size) == (sampler, dataset, 2)
    batches.collate_fn = len
    assert list(batches) == list(loader) == [2, 2]


def test_any_other_loader_shares_its_attributes_too():
    loader = Resumable()
    batches = pkt.prefetch(loader)
    batches.done = 6
    assert (loader.done, list(batches), batches.done) == (6, [6, 7], 8)


@pytest.mark.parametrize(
    "again", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("kind", [list, data.DataLoader])
def test_a_copy_prefetches_as_the_original_does(engine, kind, again):
    batches = again(pkt.prefetch(kind([torch.ones(2)] * 2), dtype=torch.float16))
    assert [(batch.device, batch.dtype) for batch in batches] == [(DEVICE, torch.float16)] * 2


def test_a_loop_that_stops_at_the_length_is_shuffled_as_without_prefetch(engine):
    def epochs(wrap):
        generator = torch.Generator().manual_seed(0)
        loader = wrap(data.DataLoader(torch.arange(8), 2, shuffle=True, generator=generator))
        return [[x.tolist() for x in itertools.islice(loader, len(loader))] for _ in range(3)]

    assert epochs(pkt.prefetch) == epochs(lambda loader: loader)


def test_the_gpu_is_chosen_when_an_epoch_starts(monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "current_device", lambda: asked.append("device") or 0)
    batches = pkt.prefetch([], "cuda")
    assert asked == []
    assert list(batches) == []
    assert asked


def test_small_batches_come_as_to_gives_them_with_their_ties(monkeypatch):
    monkeypatch.setattr("pykernels.torch._moves.crosses", lambda *_: True)
    x, y = torch.ones(2), torch.arange(3)
    batches = [{"a": x, "b": [y, "name"]}, {"a": x, "b": [x, "name"]}]
    for apart, tied in pkt.prefetch(batches, "meta"), [pkt.to(each, "meta") for each in batches]:
        assert (apart["a"].is_meta, apart["b"][0].dtype, apart["b"][1]) == (True, y.dtype, "name")
        assert tied["a"].is_meta
        assert tied["a"] is tied["b"][0]
