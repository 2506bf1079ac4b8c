"""What only a GPU shows of the stand-ins: memory, streams, and copies that really cross."""

import copy

import pytest
from tensors import DEVICE, HAS_GPU, Graph, assert_alike, pkt, torch

nn = torch.nn

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="needs torch on a GPU")]


def growth_during(call):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return torch.cuda.max_memory_allocated() - before


def test_a_table_that_a_module_keeps_on_the_host_never_reaches_the_card():
    class OnHost(nn.Embedding):
        def _apply(self, fn):
            return self

    model = nn.Sequential(OnHost(1 << 14, 1024), nn.Linear(1024, 1024))
    assert growth_during(lambda: pkt.to(model, DEVICE)) < 32 << 20
    assert [part.weight.device.type for part in model] == ["cpu", "cuda"]


def test_an_lstm_is_flattened_for_cudnn_as_with_torch():
    ours = nn.LSTM(512, 512)
    theirs = copy.deepcopy(ours).to(DEVICE)
    pkt.to(ours, DEVICE)
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_alike(a, b)
        assert a.storage_offset() == b.storage_offset()


@pytest.mark.parametrize("hooked", [False, True])
def test_a_load_follows_the_current_stream_and_puts_no_second_copy_on_the_card(tmp_path, hooked):
    pkt.save(trained := nn.Linear(2048, 2048), tmp_path / "m.safetensors")
    layer = nn.Linear(2048, 2048, device=DEVICE)
    if hooked:
        layer.register_load_state_dict_post_hook(lambda *_: None)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        torch.cuda._sleep(100_000_000)
        layer.weight.fill_(7)
        assert growth_during(lambda: pkt.load(tmp_path / "m.safetensors", out=layer)) < 8 << 20
        assert torch.equal(layer.weight.cpu(), trained.weight)


def test_a_batch_with_its_own_to_is_ready_for_whichever_stream_takes_it():
    def loader():
        for step in range(6):
            x, y = (torch.full((1 << 20,), float(step)) for _ in range(2))
            yield Graph(x, torch.ones(1)), y

    streams, sums = [torch.cuda.Stream() for _ in range(3)], []
    batches = iter(pkt.prefetch(list(loader())))
    for step in range(6):
        with torch.cuda.stream(streams[step % 3]):
            graph, y = next(batches)
            torch.cuda._sleep(10_000_000)
            sums.append((graph.x + y).max())
            assert (graph.x.device, graph.sizes.device.type) == (DEVICE, "cpu")
    torch.cuda.synchronize()
    assert list(map(int, sums)) == list(range(0, 12, 2))
