"""`strict`, `rename`, the advice for a mismatch, and modules on the meta device."""

import re
import warnings

import pytest
from tensors import DEVICE, pkt, torch

import pykernels as pk

nn = torch.nn


@pytest.fixture(params=["model.safetensors", "model.pt"])
def path(tmp_path, request):
    return tmp_path / request.param


@pytest.fixture(params=["plain", "hooked"])
def make(request):
    def make(device=DEVICE):
        with torch.device(device):
            model = nn.Sequential(nn.Embedding(5, 4), nn.LayerNorm(4), nn.Linear(4, 5))
        model[2].weight = model[0].weight
        if request.param == "hooked":
            model.register_load_state_dict_post_hook(lambda *_: None)
        return model

    return make


def same(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(a.cpu(), b.cpu()) for a, b in pairs)


def load_as_advised(path, out):
    with pytest.raises(pk.Error) as caught:
        pkt.load(path, out=out)
    options = ", ".join(re.findall("`(.*?)`", str(caught.value).partition(" Pass ")[2]))
    with warnings.catch_warnings(action="error"):
        return pkt.load(path, out=out, **eval(f"dict({options})", {"out": out}))


@pytest.mark.parametrize(
    "change",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: f"module._orig_mod.{name}",
        lambda name: name.replace(".", "._orig_mod."),
        lambda name: f"bert.{name}".replace("1.weight", "1.gamma").replace("1.bias", "1.beta"),
    ],
)
@pytest.mark.parametrize("extra", [{}, {"unused": torch.ones(1)}])
def test_the_advice_for_other_names_loads_the_file(path, make, change, extra):
    trained = make()
    pkt.save({change(name): value for name, value in trained.state_dict().items()} | extra, path)
    assert same(load_as_advised(path, make()), trained)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: nn.ModuleDict({"module": model}),
        lambda model: nn.Sequential(*(nn.ModuleDict({"_orig_mod": layer}) for layer in model)),
    ],
)
def test_the_advice_for_a_wrapped_module_loads_the_file(path, make, wrap):
    pkt.save(trained := make(), path)
    assert same(load_as_advised(path, wrap(make())), trained)


def test_the_advice_finds_the_model_in_a_training_state(tmp_path, make):
    trained = make()
    pkt.save({"model": trained.state_dict(), "rng": torch.ones(1), "step": 3}, tmp_path / "a.pt")
    assert same(load_as_advised(tmp_path / "a.pt", make()), trained)


def test_a_mismatch_gives_counts_and_whole_names(path):
    long = "layer." * 30
    pkt.save({f"{long}{n}": torch.ones(1) for n in range(20)}, path)
    with pytest.raises(ValueError, match=rf"'{long}0'.*\(20 in all\).*'bias'\] \(2 in all\)"):
        pkt.load(path, out=nn.Linear(2, 2))


def test_without_strict_one_warning_lists_what_is_unfilled(path, make):
    trained, fresh = make(), make()
    before = fresh[2].bias.clone()
    pkt.save({"0.weight": trained[0].weight, "unused": torch.ones(1)}, path)
    with pytest.warns(UserWarning, match=r"\['1.weight', '1.bias', '2.bias'\]") as caught:
        pkt.load(path, out=fresh, strict=False)
    assert [warning.filename for warning in caught] == [__file__]
    assert torch.equal(fresh[2].weight, trained[0].weight) and torch.equal(fresh[2].bias, before)


def test_without_strict_a_wrong_shape_is_still_refused(path, make):
    pkt.save({"2.bias": torch.ones(9)}, path)
    with pytest.raises(pk.Error, match="shape"):
        pkt.load(path, out=make(), strict=False)


@pytest.mark.parametrize("rename", [{"a": "x", "b": None}, {"a": "x", "c": "c"}.get])
def test_rename_changes_and_skips_names_after_select(path, rename):
    pkt.save({name: torch.tensor(ord(name)) for name in "abcd"}, path)
    assert pkt.load(path, rename=rename, select=["a", "b", "c"]) == {"x": 97, "c": 99}


@pytest.mark.parametrize(
    ("rename", "words"), [({"a": "b"}, "'a' and 'b'"), (len, "not a name"), ("a", "a function")]
)
def test_a_bad_rename_is_refused(path, rename, words):
    pkt.save(dict.fromkeys("ab", torch.ones(1)), path)
    with pytest.raises(pk.Error, match=words):
        pkt.load(path, rename=rename)


def test_a_module_on_the_meta_device_is_filled_and_keeps_its_ties(path, make):
    pkt.save(trained := make(), path)
    hollow = make("meta")
    hollow[1].requires_grad_(False)
    assert same(pkt.load(path, DEVICE, out=hollow), trained)
    assert hollow[2].weight is hollow[0].weight and hollow[0].weight.device == DEVICE
    assert [p.requires_grad for p in hollow.parameters()] == [True, False, False, True]


@pytest.mark.parametrize("lacking", ["1.table", "1.bias"])
def test_a_meta_tensor_that_no_file_holds_is_refused_and_all_stay_meta(path, make, lacking):
    pkt.save({n: t for n, t in make().state_dict().items() if n != lacking}, path)
    hollow = make("meta")
    if lacking == "1.table":
        hollow[1].register_buffer("table", torch.ones(3, device="meta"), persistent=False)
    with pytest.raises(pk.Error, match=f"no values for .'{lacking}'"):
        pkt.load(path, DEVICE, out=hollow, strict=False)
    assert all(parameter.is_meta for parameter in hollow.parameters())


def test_a_model_from_the_hub_loads_as_from_pretrained_has_it():
    transformers = pytest.importorskip("transformers")
    from huggingface_hub import snapshot_download

    name, files = "sentence-transformers/all-MiniLM-L6-v2", ["config.json", "model.safetensors"]
    try:
        folder = snapshot_download(name, allow_patterns=files)
    except Exception as error:  # offline, its client raises many kinds
        pytest.skip(f"cannot get {name}: {type(error).__name__}")
    expected = transformers.AutoModel.from_pretrained(folder)
    assert same(load_as_advised(folder, type(expected)(expected.config)), expected)
