""".pt files, against torch.save, torch.load and the zip tools."""

import argparse
import json
import os
import pickle
import shutil
import subprocess
import zipfile
import zlib

import pytest
from tensors import DEVICE, assert_alike, noise, pkt, torch

import pykernels as pk
from pykernels._files import named_leaves, torch_saving
from pykernels._files.formats import archive
from pykernels.torch import _unpickle

nn = torch.nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.pt"


def training_state():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(30, 40), nn.BatchNorm1d(40)).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.rand(3, 30, device=DEVICE)).sum().backward()
    optimizer.step()
    base, empty = torch.rand(6, 8, device=DEVICE), torch.ones(0, 3, device=DEVICE)
    kinds = torch.bfloat16, torch.float8_e4m3fn, torch.uint16, torch.bool, torch.complex64
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "step": 7,
        "views": (base, base[2:, ::2], base.T, base[0].expand(3, 8), empty, empty),
        "more": [nn.Parameter(base[1]), None, "text", torch.get_rng_state()],
        "kinds": [noise([3, 5], kind).to(DEVICE) for kind in kinds],
    }


def assert_same_state(ours, theirs):
    pairs = zip(named_leaves(ours), named_leaves(theirs), strict=True)
    for (name, a), (their_name, b) in pairs:
        assert name == their_name
        if isinstance(b, torch.Tensor) and b.itemsize > 1:
            assert_alike(a, b)
        elif isinstance(b, torch.Tensor):
            assert (a.dtype, a.device) == (b.dtype, b.device)
            assert torch.equal(a.view(torch.uint8), b.view(torch.uint8))
        else:
            assert a == b


def assert_sound(path):
    with zipfile.ZipFile(path) as opened:
        assert opened.testzip() is None
    if shutil.which("unzip"):
        subprocess.run(["unzip", "-tq", path], check=True, capture_output=True)


@pytest.mark.parametrize("zip64_from", [0, 3000, archive._ZIP64_FROM])
@pytest.mark.parametrize("save", [pkt.save, lambda *given: pkt.save_async(*given).wait()])
def test_torch_and_the_zip_tools_accept_our_files(path, monkeypatch, zip64_from, save):
    monkeypatch.setattr(archive, "_ZIP64_FROM", zip64_from)
    monkeypatch.setattr(torch_saving, "_PART_BYTES", 1000)
    monkeypatch.setattr(torch_saving, "STEP_BYTES", 2500)
    save(state := training_state(), path)
    assert_sound(path)
    for loaded in torch.load(path), torch.load(path, mmap=True):
        assert_same_state(loaded, state)
        assert loaded["model"]._metadata == state["model"]._metadata
        assert len({view.untyped_storage().data_ptr() for view in loaded["views"][:4]}) == 1
    assert_same_state(pkt.load(path, DEVICE), torch.load(path, DEVICE))


def rezip(path, method):
    with zipfile.ZipFile(path) as old:
        entries = [(name, old.read(name)) for name in reversed(old.namelist())]
    with zipfile.ZipFile(path, "w", method) as new:
        for entry in entries:
            new.writestr(*entry)


def save_without_checksums(state, path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(state, path)
    finally:
        torch.serialization.set_crc32_options(True)


def save_in_the_old_format(state, path):
    del state["kinds"][1:3]  # torch cannot load those from it
    torch.save(state, path, _use_new_zipfile_serialization=False)


WRITERS = {
    "torch": torch.save,
    "old": save_in_the_old_format,
    "no checksums": save_without_checksums,
    "re-zipped": lambda state, path: (torch.save(state, path), rezip(path, zipfile.ZIP_STORED)),
    "deflated": lambda state, path: (torch.save(state, path), rezip(path, zipfile.ZIP_DEFLATED)),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_we_accept_what_torch_load_does(path, writer, monkeypatch):
    monkeypatch.setattr(_unpickle, "_OVERLAP_BYTES", 0)
    WRITERS[writer](state := training_state(), path)
    loaded = pkt.load(path, DEVICE)
    assert_same_state(loaded, torch.load(path, DEVICE))
    assert len({view.untyped_storage().data_ptr() for view in loaded["views"][:4]}) == 1
    tensors = {name: t for name, t in named_leaves(state) if isinstance(t, torch.Tensor)}
    assert {n: a.shape for n, a in pk.inspect(path).arrays.items()} == {
        name: tensor.shape for name, tensor in tensors.items()
    }
    out = {
        name: torch.zeros(t.shape, dtype=t.dtype, device=t.device) for name, t in tensors.items()
    }
    pkt.load(path, out=out)
    assert_same_state(out, {name: t.detach().contiguous() for name, t in tensors.items()})


def test_the_storages_are_read_by_us_in_one_batch(path, monkeypatch):
    torch.save(state := training_state(), path)
    batches, real = [], _unpickle.Ranges._transfer
    monkeypatch.setattr(
        _unpickle.Ranges, "_transfer", lambda self, rows: (batches.append(rows), real(self, rows))
    )
    pkt.load(path, DEVICE)
    part = pkt.load(path, DEVICE, select=["step", "views"])
    assert len(batches) == 2 and list(batches[1][2::3]) == [6 * 8 * 4]
    assert_same_state(part, {"step": 7, "views": state["views"]})


def test_a_part_of_an_inner_tensor_can_be_selected(path):
    pkt.save(state := training_state(), path)
    part = pkt.load(path, DEVICE, select={"model.0.weight": slice(2, 5)})
    assert_same_state(part, {"model.0.weight": state["model"]["0.weight"][2:5]})


def test_dtype_casts_the_floats_keeps_ties_and_refuses_what_does_not_fit(path):
    tied = torch.rand(3)
    pkt.save({"a": {"x": tied, "y": tied}, "n": torch.arange(2), "step": 1.5}, path)
    state = pkt.load(path, DEVICE, dtype=torch.float16)
    assert_alike(state["a"]["x"], tied.to(DEVICE, torch.float16))
    assert state["a"]["x"] is state["a"]["y"]
    assert (state["n"].dtype, state["step"]) == (torch.int64, 1.5)
    pkt.save({"a": [torch.tensor(1e5)]}, path)
    with pytest.raises(OverflowError, match=r"'a\.0'"):
        pkt.load(path, dtype=torch.float16)


@pytest.mark.filterwarnings("ignore")
def test_sparse_quantized_and_lazy_tensors_go_both_ways(path):
    scales, zeros = torch.tensor([0.1, 0.2]), torch.tensor([0, 1])
    state = {
        "sparse": torch.eye(3).to_sparse(),
        "quantized": torch.quantize_per_channel(torch.rand(2, 3), scales, zeros, 0, torch.qint8),
        "conj": torch.tensor([1 + 2j]).conj(),
    }
    pkt.save_async(state, path).wait()
    for loaded in torch.load(path), pkt.load(path):
        assert torch.equal(loaded["sparse"].to_dense(), torch.eye(3))
        assert torch.equal(loaded["quantized"].dequantize(), state["quantized"].dequantize())
        assert loaded["conj"].item() == 1 - 2j
    with pytest.raises(pk.Error, match="'conj' is not a dense tensor"):
        pkt.load(path, out={"conj": torch.zeros(1, dtype=torch.complex64)}, strict=False)


class Mkdir:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("options", [{}, {"out": {"w": torch.zeros(1)}}, {"select": ["w"]}])
def test_a_pickle_that_would_run_code_is_refused(path, options):
    torch.save({"w": torch.ones(1), "code": Mkdir(made := path.with_name("made"))}, path)
    with pytest.raises(pickle.UnpicklingError, match=r"mkdir.*safe_globals") as caught:
        pkt.load(path, **options)
    assert list(pk.inspect(path).arrays) == ["w"]
    assert isinstance(caught.value, pk.Error) and not made.exists()


def test_a_refusal_on_the_unpickling_thread_reaches_the_caller(path, monkeypatch):
    monkeypatch.setattr(_unpickle, "_OVERLAP_BYTES", 0)
    torch.save({"w": torch.ones(1)}, path, pickle_protocol=4)
    with pytest.raises(pk.Error, match="weights_only"), pytest.warns(match="protocol"):
        pkt.load(path)


def test_a_state_with_no_tensors_loads(path):
    pkt.save([1, {"a": None}], path)
    assert pkt.load(path, DEVICE) == [1, {"a": None}]


def test_a_class_that_is_allowed_loads(path):
    pkt.save({"options": argparse.Namespace(mean=torch.ones(2, device=DEVICE))}, path)
    with torch.serialization.safe_globals([argparse.Namespace]):
        assert pkt.load(path, DEVICE)["options"].mean.tolist() == [1, 1]


def test_extra_state_of_any_kind_reaches_the_module(path):
    class Counting(nn.Linear):
        def get_extra_state(self):
            return {"calls": [1, 2]}

        def set_extra_state(self, state):
            self.given = state

    pkt.save(Counting(2, 2), path)
    assert pkt.load(path, out=Counting(2, 2)).given == {"calls": [1, 2]}


@pytest.mark.parametrize("writer", ["torch", "old"])
@pytest.mark.parametrize("kept", [0.01, 0.5, 0.999])
def test_a_file_that_is_cut_off_is_refused_by_name(path, writer, kept):
    WRITERS[writer](training_state(), path)
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(pk.Error, match=r"state\.pt.*cut off"):
        pkt.load(path)


def test_a_state_that_cannot_be_pickled_leaves_the_old_file(path):
    pkt.save({"step": 1}, path, metadata={"run": "a"})
    for save in pkt.save, pkt.save_async:
        with pytest.raises(TypeError, match="pickle"):
            save({"step": (n for n in ())}, path)
    assert (pkt.load(path), pk.inspect(path).metadata) == ({"step": 1}, {"run": "a"})


@pytest.mark.parametrize("in_shards", [False, True])
def test_a_folder_with_only_the_hubs_bin_files_loads(tmp_path, in_shards):
    state = nn.Linear(2, 2).state_dict()
    torch.save({"epochs": 1}, tmp_path / "training_args.bin")
    if in_shards:
        files = {n: f"pytorch_model-0000{i + 1}-of-00002.bin" for i, n in enumerate(state)}
        for name, file in files.items():
            torch.save({name: state[name]}, tmp_path / file)
        (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    else:
        torch.save(state, tmp_path / "pytorch_model.bin")
    assert_same_state(pkt.load(tmp_path), state)
    assert_same_state(pkt.load(tmp_path, out=nn.Linear(2, 2)).state_dict(), state)


@pytest.mark.parametrize("length", [0, 1, 3, 4, 1000, 1 << 20])
def test_checksums_of_parts_join_to_that_of_the_whole(length):
    first, second = b"first", os.urandom(length)
    joined = archive.join_checksums(zlib.crc32(first), zlib.crc32(second), length)
    assert joined == zlib.crc32(first + second)


@pytest.mark.gpu
def test_a_state_of_several_steps_is_saved_after_the_work_in_a_side_stream(path):
    with torch.cuda.stream(torch.cuda.Stream()):
        large = torch.zeros(40_000_001, device=DEVICE)
        for save in pkt.save, lambda *given: pkt.save_async(*given).wait():
            torch.cuda._sleep(50_000_000)
            large.uniform_()
            save({"large": large, "host": torch.ones(3)}, path)
            assert_sound(path)
            assert torch.equal(pkt.load(path, "cuda")["large"], large)
