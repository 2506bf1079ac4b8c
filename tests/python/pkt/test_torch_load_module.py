"""pkt.load(out=module) gives what load_state_dict gives, or raises."""

import copy
import os

import numpy as np
import pytest
from tensors import DEVICE, assert_alike, pkt, torch

import pykernels as pk
from pykernels._files import ties
from pykernels.torch._file_tensors import Tensors

theirs = pytest.importorskip("safetensors.torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def with_post_hook():
    layer = nn.Linear(4, 4)
    layer.register_buffer("flipped", torch.zeros(4, 4), persistent=False)

    def refresh(module, _):
        module.flipped.copy_(module.weight.detach().T)

    layer.register_load_state_dict_post_hook(refresh)
    return layer


class Doubling(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        state[f"{prefix}weight"] = 2 * state[f"{prefix}weight"]
        super()._load_from_state_dict(state, prefix, *rest)


class Renaming(nn.Linear):
    def load_state_dict(self, state):
        super().load_state_dict({name.removeprefix("0."): value for name, value in state.items()})


class WithExtraState(nn.Linear):
    def get_extra_state(self):
        return self.bias.detach() + 1

    def set_extra_state(self, state):
        self.register_buffer("extra", state, persistent=False)


def without_counter():
    state = nn.Sequential(nn.BatchNorm1d(4)).state_dict()
    return {name: value + 1 for name, value in state.items() if "tracked" not in name}


def linear_state():
    return nn.Sequential(nn.Linear(4, 4)).state_dict()


# A function that makes the module, and one that makes its checkpoint.
MODULES = {
    "post hook": (lambda: nn.Sequential(with_post_hook()), linear_state),
    "_load_from_state_dict": (lambda: nn.Sequential(Doubling(4, 4)), linear_state),
    "load_state_dict": (lambda: Renaming(4, 4), linear_state),
    "lazy": (lambda: nn.Sequential(nn.LazyLinear(4)), linear_state),
    "extra state": (lambda: WithExtraState(4, 4), lambda: WithExtraState(4, 4).state_dict()),
    "old names of weight_norm": (
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 2, 3)),
        lambda: nn.utils.weight_norm(nn.Conv1d(2, 2, 3)).state_dict(),
    ),
    "old BatchNorm": (lambda: nn.Sequential(nn.BatchNorm1d(4)), without_counter),
}


def tensors_of(module):
    return [*module.parameters(), *module.buffers()]


@pytest.mark.parametrize("name", MODULES)
def test_a_module_ends_as_load_state_dict_leaves_it(engine, path, name):
    make, make_state = MODULES[name]
    theirs.save_file(make_state(), path)
    ours, expected = make().to(DEVICE), make().to(DEVICE)
    expected.load_state_dict(theirs.load_file(path))
    assert pkt.load(path, out=ours) is ours
    for a, b in zip(tensors_of(ours), tensors_of(expected), strict=True):
        assert_alike(a, b)


def test_under_a_hook_the_bytes_still_cross_by_our_copy(engine, path):
    theirs.save_file(state := nn.Linear(4, 4).state_dict(), path)
    layer = with_post_hook().to(DEVICE)
    loss = layer(torch.ones(4, device=DEVICE, requires_grad=True)).sum()
    pkt.load(path, out=layer)
    assert engine[:2] == [1, 1]
    assert torch.equal(layer.flipped.cpu(), state["weight"].T)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_a_plain_module_takes_no_second_copy(path, monkeypatch):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.InstanceNorm1d(4), nn.LSTM(4, 4))
    pkt.save(model, path)
    monkeypatch.delattr(Tensors, "allocate")
    fresh = copy.deepcopy(model).to_empty(device=DEVICE)
    assert torch.equal(pkt.load(path, out=fresh)[0].weight.cpu(), model[0].weight)


@pytest.fixture(params=["plain", "hooked"])
def prepare(request):
    """Each promise holds whether the module is filled in place or through load_state_dict."""

    def prepare(module):
        if request.param == "hooked":
            module.register_load_state_dict_post_hook(lambda *_: None)
        return module.to(DEVICE)

    return prepare


def tied():
    model = nn.ModuleDict({"embed": nn.Embedding(600, 4), "head": nn.Linear(4, 600, bias=False)})
    model.head.weight = model.embed.weight
    return model


@pytest.mark.parametrize("names", [["embed"], ["head"], ["embed", "head"]])
def test_tied_weights_load_from_either_name_or_from_both(path, prepare, names):
    weight = torch.rand(600, 4).index_fill(0, torch.tensor(0), torch.nan)
    theirs.save_file({f"{name}.weight": weight.clone() for name in names}, path)
    model = pkt.load(path, out=prepare(tied()))
    assert model.head.weight is model.embed.weight
    assert_alike(model.head.weight.detach(), weight.to(DEVICE))


def test_tied_weights_that_differ_are_refused_by_both_names(path, prepare, monkeypatch):
    monkeypatch.setattr(ties, "_PIECE_BYTES", 1000)
    state = {"embed.weight": torch.ones(600, 4), "head.weight": torch.ones(600, 4)}
    state["head.weight"][-1, -1] = 0
    theirs.save_file(state, path)
    model = prepare(tied())
    before = model.head.weight.clone()
    with pytest.raises(pk.Error, match=r"'embed\.weight' and 'head\.weight'"):
        pkt.load(path, out=model)
    assert torch.equal(model.head.weight, before)
    assert pkt.load(path, out=model, select=["embed.weight"]).head.weight.min() == 1


def test_of_tied_buffers_only_the_selected_parts_must_agree(path):
    a = np.arange(12.0).reshape(3, 4)
    pk.save(path, {"a": a, "b": a * [1, 0, 1, 0]})
    out = dict.fromkeys("ab", pk.zeros((3, 2), "f8"))
    pk.load(path, select=dict.fromkeys("ab", np.s_[:, ::2]), out=out)
    assert out["a"].to_numpy().tolist() == a[:, ::2].tolist()
    with pytest.raises(pk.Error, match="'a' and 'b'"):
        pk.load(path, select=dict.fromkeys("ab", np.s_[:, 1::2]), out=out)


@pytest.mark.parametrize(("value", "dtype"), [(3 * 10**9, torch.int32), (1e5, torch.float16)])
def test_a_value_that_does_not_fit_is_refused_before_any_write(path, prepare, value, dtype):
    theirs.save_file({"first": torch.ones(1), "n": torch.tensor([value])}, path)
    module = nn.Module()
    module.register_buffer("first", torch.zeros(1))
    module.register_buffer("n", torch.zeros(1, dtype=dtype))
    with pytest.raises(pk.Error, match=r"'n' holds .* does not fit"):
        pkt.load(path, out=prepare(module))
    assert (module.first.item(), module.n.item()) == (0, 0)


def test_a_module_made_in_inference_mode_loads_outside_it(path, prepare):
    pkt.save(trained := nn.Linear(4, 4), path)
    with torch.inference_mode():
        layer = prepare(nn.Linear(4, 4).double())
    assert torch.equal(pkt.load(path, out=layer).weight.cpu(), trained.weight.double())


def test_an_expanded_tensor_is_refused_before_any_write(path):
    theirs.save_file({"a": torch.ones(2), "b": torch.ones(2)}, path)
    out = {"a": torch.zeros(2), "b": torch.zeros(1).expand(2)}
    with pytest.raises(pk.Error, match="expanded"):
        pkt.load(path, out=out)
    assert not out["a"].any()


def test_a_load_that_torch_refuses_says_that_the_module_has_changed(path):
    theirs.save_file({"weight": torch.ones(4, 4)}, path)
    with pytest.raises(RuntimeError, match=r'(?s)Missing.*"bias".*part-way') as caught:
        pkt.load(path, out=with_post_hook())
    assert isinstance(caught.value, pk.Error)


def test_a_hooks_own_error_keeps_its_type_and_says_so_too(path):
    pkt.save(layer := nn.Linear(4, 4), path)
    layer.register_load_state_dict_post_hook(lambda *_: {}["absent"])
    with pytest.raises(KeyError, match="part-way"):
        pkt.load(path, out=layer)


def test_autograd_notices_a_load_that_stopped_part_way(path, monkeypatch):
    def cut_short(tensors):
        os.truncate(path, os.path.getsize(path) - 1)
        return 0

    pkt.save(layer := nn.Linear(4, 4), path)
    loss = layer(torch.ones(4, requires_grad=True)).sum()
    monkeypatch.setattr(Tensors, "stream", cut_short)
    with pytest.raises(pk.Error, match="part-way"):
        pkt.load(path, out=layer)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_a_load_that_is_refused_leaves_autograd_alone(path):
    pkt.save(nn.Linear(4, 5), path)
    layer = nn.Linear(4, 4)
    loss = layer(torch.ones(4, requires_grad=True)).sum()
    with pytest.raises(pk.Error, match="shape"):
        pkt.load(path, out=layer)
    loss.backward()
    assert layer.bias.grad.tolist() == [1] * 4


def test_one_array_is_no_state_for_a_module(tmp_path, prepare):
    pkt.save(torch.ones(2), tmp_path / "x.npy")
    with pytest.raises(pk.Error):
        pkt.load(tmp_path / "x.npy", out=prepare(nn.Linear(1, 2)))
