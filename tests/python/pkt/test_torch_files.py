"""pkt.load and pkt.save, against the safetensors package."""

import numpy as np
import pytest
from tensors import DEVICE, assert_alike, noise, pkt, torch

import pykernels as pk
from pykernels._files.formats.safetensors import _CODES

theirs = pytest.importorskip("safetensors.torch")
nn = torch.nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def bytes_of(tensor):
    return tensor.cpu().contiguous().view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("name", _CODES)
def test_every_dtype_goes_both_ways_in_both_interfaces(path, name):
    tensor = noise([3, 4], getattr(torch, name))
    theirs.save_file({"x": tensor}, path)
    loaded, buffer = pkt.load(path, DEVICE)["x"], pk.load(path)["x"]
    assert (loaded.dtype, loaded.shape, loaded.device) == (tensor.dtype, tensor.shape, DEVICE)
    assert bytes_of(loaded) == buffer.to_numpy().tobytes() == bytes_of(tensor)
    for save in lambda: pkt.save({"x": loaded}, path), lambda: pk.save(path, {"x": buffer}):
        save()
        back = theirs.load_file(path)["x"]
        assert (back.dtype, back.shape, bytes_of(back)) == (
            tensor.dtype,
            tensor.shape,
            bytes_of(tensor),
        )


@pytest.mark.parametrize("index", [np.s_[:, :400], np.s_[3], np.s_[::-1, ::-3], np.s_[1, 2]])
@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_select_and_dtype(path, index, dtype):
    tensor = torch.rand(9, 2000).bfloat16()
    theirs.save_file({"w": tensor, "n": torch.arange(3)}, path)
    loaded = pkt.load(path, DEVICE, select={"w": index, "n": None}, dtype=dtype)
    expected = torch.from_numpy(np.array(tensor.float().numpy()[index])).to(dtype or tensor.dtype)
    assert_alike(loaded["w"], expected.to(DEVICE))
    assert loaded["n"].dtype == torch.int64


@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">c8"])
def test_npy_in_any_order(tmp_path, dtype):
    array = np.arange(12).reshape(3, 4).astype(dtype).T
    np.save(tmp_path / "x.npy", array)
    tensor = pkt.load(tmp_path / "x.npy", DEVICE)
    assert tensor.tolist() == array.tolist()
    pkt.save(tensor.T, tmp_path / "x.npy")
    assert np.load(tmp_path / "x.npy").tolist() == array.T.tolist()


def make_model():
    model = nn.Sequential(
        nn.Embedding(9, 4), nn.Linear(4, 9), nn.Conv2d(2, 3, 2), nn.BatchNorm1d(2)
    )
    model[1].weight = model[0].weight
    return model.to(DEVICE, memory_format=torch.channels_last)


@pytest.mark.parametrize("save", [pkt.save, lambda model, path: theirs.save_model(model, path)])
def test_a_model_is_filled_in_place_whether_or_not_the_file_drops_its_ties(path, save):
    source, target = make_model().to(memory_format=torch.contiguous_format), make_model().half()
    save(source, str(path))
    pointers = [parameter.data_ptr() for parameter in target.parameters()]
    assert pkt.load(path, out=target) is target
    assert pointers == [parameter.data_ptr() for parameter in target.parameters()]
    for name, tensor in source.half().state_dict().items():
        assert torch.equal(target.state_dict()[name], tensor)


def test_autograd_notices_that_out_was_written(path):
    layer = nn.Linear(2, 2)
    pkt.save(layer, path)
    loss = layer(torch.ones(2, requires_grad=True)).sum()
    pkt.load(path, out=layer)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_views_lazy_bits_and_parameters_are_saved_as_their_values(path):
    z = torch.tensor([[1 + 2j, 3 - 4j]], device=DEVICE)
    state = {
        "conj": z.conj(),
        "neg": z.conj().imag,
        "wide": z.real.expand(3, 2),
        "p": nn.Parameter(z),
    }
    pkt.save(state, path)
    assert {n: t.tolist() for n, t in theirs.load_file(path).items()} == {
        n: t.tolist() for n, t in state.items()
    }


@pytest.mark.parametrize(
    "make", [lambda: torch.eye(2).to_sparse(), lambda: torch.ones(1, device="meta"), int]
)
def test_what_has_no_plain_values_is_refused_by_name(path, make):
    with pytest.raises(pk.Error, match="'bad'"):
        pkt.save({"bad": make()}, path)
    assert not path.exists()


@pytest.mark.parametrize("metadata", [None, {"step": "3"}, {"format": "mlx"}])
def test_a_save_is_marked_as_torchs_unless_the_caller_says_otherwise(path, metadata):
    pkt.save({"x": torch.ones(1)}, path, metadata=metadata)
    with theirs.safe_open(path, "pt") as file:
        assert file.metadata() == {"format": "pt", **(metadata or {})}


@pytest.mark.parametrize("source", [torch.float32, torch.bfloat16, torch.float64])
def test_many_tensors_are_cast_as_torch_would_and_one_misfit_is_refused(tmp_path, source):
    path = tmp_path / "model.safetensors"
    state = {f"x{n}": torch.randn((n, 3)[: n % 3]).to(source) for n in range(40)}
    state["mask"] = torch.tensor([0, -torch.inf], dtype=source)
    pkt.save(state, path)
    wanted = {name: tensor.half() for name, tensor in state.items()}
    out = {name: torch.zeros_like(tensor, device=DEVICE) for name, tensor in wanted.items()}
    for loaded in pkt.load(path, DEVICE, dtype=torch.float16), pkt.load(path, out=out):
        assert all(torch.equal(loaded[name].cpu(), wanted[name]) for name in state)
    del state["mask"], out["mask"]
    state["x0"] += 1
    state["x38"][-1, -1] = -65536
    pkt.save(state, path)
    for options in {"dtype": torch.float16}, {"out": out}:
        with pytest.raises(OverflowError, match="'x38' holds -65536"):
            pkt.load(path, DEVICE, **options)
    assert torch.equal(out["x0"].cpu(), wanted["x0"])
