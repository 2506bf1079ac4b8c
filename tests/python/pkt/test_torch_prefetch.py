"""pkt.prefetch around a DataLoader."""

import pytest
from tensors import DEVICE, HAS_GPU, pkt, torch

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


def test_it_may_do_so_with_no_gpu_too():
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
def test_the_consumer_may_change_its_stream():
    streams, sums = [torch.cuda.Stream() for _ in range(3)], []
    batches = iter(pkt.prefetch(reusing(12)))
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
