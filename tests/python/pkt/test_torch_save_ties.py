"""Tied tensors in a safetensors file, as each loader needs them."""

import pytest
from tensors import DEVICE, pkt, torch

import pykernels as pk
from pykernels._files import ties

theirs = pytest.importorskip("safetensors.torch")
nn = torch.nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def language_model(tied=True):
    model = nn.ModuleDict({"words": nn.Embedding(60, 4), "head": nn.Linear(4, 60)})
    model.register_buffer("nothing", torch.zeros(0))
    model.register_buffer("nothing_else", torch.zeros(0))
    model = model.to(DEVICE)
    if tied:
        model.head.weight = model.words.weight
    return model


def assert_has_state_of(state, model):
    torch.testing.assert_close(dict(state), dict(model.state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize("save", [pkt.save, lambda *given: pkt.save_async(*given).wait()])
def test_load_model_takes_the_file_of_a_tied_module(path, save):
    save(saved := language_model(), path)
    theirs.load_model(fresh := language_model(), path)
    assert_has_state_of(fresh.state_dict(), saved)


def test_our_loads_find_every_name_of_a_tied_module(path):
    pkt.save(saved := language_model(), path, metadata={"step": "7"})
    assert_has_state_of(pkt.load(path, DEVICE), saved)
    assert_has_state_of(pkt.load(path, out=language_model(tied=False)).state_dict(), saved)
    head = pk.load(path, select={"head.weight": slice(2, 5)})["head.weight"]
    assert head.to_numpy().tolist() == saved.head.weight[2:5].tolist()
    info = pk.inspect(path)
    assert set(info.arrays) == set(saved.state_dict())
    assert info.metadata == {"format": "pt", "step": "7"}


def test_a_tensor_that_is_stored_once_is_not_compared_with_itself(path, monkeypatch):
    pkt.save(saved := language_model(), path)
    monkeypatch.delattr(ties, "_parts_of")
    assert_has_state_of(pkt.load(path, out=language_model()).state_dict(), saved)


def test_load_file_finds_every_name_of_a_mapping_and_of_shards(path, tmp_path):
    saved = language_model()
    pkt.save(saved.state_dict(), path)
    assert_has_state_of(theirs.load_file(path, str(DEVICE)), saved)
    pkt.save(saved, tmp_path / "shards", max_shard_size=1000)
    shards = (tmp_path / "shards").glob("*.safetensors")
    assert {name for shard in shards for name in theirs.load_file(shard)} == set(saved.state_dict())


def test_a_file_that_another_tool_rewrote_gives_the_tensors_that_it_has(path):
    pkt.save(language_model(), path)
    with theirs.safe_open(path, "pt") as file:
        metadata = file.metadata()
    theirs.save_file({"head.bias": torch.ones(1)}, path, metadata)
    assert list(pkt.load(path)) == ["head.bias"]
    theirs.save_file({"words.weight": torch.ones(1), "head.weight": torch.zeros(1)}, path, metadata)
    assert pkt.load(path)["head.weight"].item() == 0
