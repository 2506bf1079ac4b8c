"""Which checkpoint a folder stands for, and checkpoints in shards."""

import json
import os
import resource

import numpy as np
import pytest
from safetensors.numpy import save_file

import pykernels as pk
from pykernels._files import checkpoint, contents, transfer

INDEX = "model.safetensors.index.json"


def write(folder, entry):
    """Write a file, or an index and its shards. Each file holds one tensor, named after it."""
    folder.mkdir(parents=True, exist_ok=True)
    index, *files = (None, entry) if isinstance(entry, str) else entry
    for name in files:
        save_file({name: np.ones(1)}, folder / name)
    if index:
        (folder / index).write_text(json.dumps({"weight_map": {name: name for name in files}}))
    return files


def sharded(stem, index="{}.safetensors.index.json", count=2):
    shards = (f"{stem}-{i + 1:05}-of-{count:05}.safetensors" for i in range(count))
    return index.format(stem.partition(".")[0]), *shards


@pytest.mark.parametrize(
    "entries",
    [
        ["mixture-of-experts.safetensors"],
        ["MODEL.SAFETENSORS"],
        ["model-00001-of-00001.safetensors"],
        [("X.SAFETENSORS.INDEX.JSON", "x-1-of-2.SAFETENSORS", "x-2-of-2.SAFETENSORS")],
        [sharded("model.fp16", "{}.safetensors.index.fp16.json")],
        [sharded("unet.fp16", "{}.safetensors.fp16.index.json")],
        [("x.safetensors.index.json", "first.safetensors", "second.safetensors")],
        [(INDEX, "model.safetensors")],
        [(INDEX, "model.safetensors", "vision.safetensors")],
        [sharded("model"), "consolidated.safetensors", "model-00003-of-00003.safetensors"],
        ["model.safetensors", sharded("model.fp16", "{}.safetensors.index.fp16.json")],
        ["diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.fp16.safetensors"],
    ],
)
def test_a_folder_stands_for_its_one_checkpoint_or_that_of_the_usual_name(tmp_path, entries):
    expected, *_ = [write(tmp_path, entry) for entry in entries]
    assert list(pk.load(tmp_path)) == expected


@pytest.mark.parametrize(
    "entries",
    [
        [sharded("model"), "model.safetensors"],
        [sharded("diffusion_pytorch_model"), "diffusion_pytorch_model.safetensors"],
        [sharded("diffusion_pytorch_model"), "model.safetensors"],
        [sharded("unet"), "unet.safetensors"],
        [sharded("unet"), "model.safetensors"],
        [sharded("unet"), "UNET.SAFETENSORS"],
        [sharded("unet.fp16", "{}.safetensors.index.fp16.json"), "unet.fp16.safetensors"],
        [sharded("a"), sharded("b")],
        ["step.safetensors", "step.1000.safetensors"],
    ],
)
def test_two_checkpoints_in_a_folder_are_both_named(tmp_path, entries):
    for entry in entries:
        write(tmp_path, entry)
    with pytest.raises(pk.Error, match="name one") as caught:
        pk.load(tmp_path)
    assert all(
        repr(one if isinstance(one, str) else one[0]) in str(caught.value) for one in entries
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("pytorch_model.bin", "only the pickles"),
        ("model-00001-of-00002.safetensors", "index of these shards is missing"),
    ],
)
def test_a_folder_with_no_whole_checkpoint(tmp_path, name, cause):
    write(tmp_path, name)
    with pytest.raises(pk.Error, match=cause):
        pk.load(tmp_path)


def test_the_root_of_a_hubs_cache_stands_for_its_only_revision(tmp_path):
    names = write(tmp_path / "snapshots/one", sharded("model"))
    assert list(pk.load(tmp_path)) == names
    write(tmp_path / "snapshots/two", "model.safetensors")
    with pytest.raises(pk.Error, match="2 revisions"):
        pk.load(tmp_path)


def test_shards_are_found_beside_a_linked_index_and_only_those_that_are_needed(tmp_path):
    snapshot, blobs = tmp_path / "snapshot", tmp_path / "blobs"
    snapshot.mkdir(), blobs.mkdir()
    shards = {name: f"model-{i}-of-2.safetensors" for i, name in enumerate("ab")}
    for name, shard in shards.items():
        save_file({name: np.array(ord(name)), "unlisted": np.ones(1)}, blobs / name)
        (snapshot / shard).symlink_to(f"../blobs/{name}")
    (blobs / "index").write_text(json.dumps({"weight_map": shards}), "utf-8-sig")
    (snapshot / INDEX).symlink_to("../blobs/index")
    assert {name: one.item() for name, one in pk.load(snapshot).items()} == {"a": 97, "b": 98}
    (blobs / "a").unlink()
    assert list(pk.load(snapshot / INDEX, select=["b"])) == ["b"]
    with pytest.raises(FileNotFoundError, match=r"shard of .* is missing.*model-0-of-2"):
        pk.load(snapshot)


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ('{"a": "../good"}', "outside its folder"),
        ('{"a": "/good"}', "outside its folder"),
        ('{"c": "good"}', "lacks .'c'"),
        ('{"good": "other", "good": "good"}', "'good' two different values"),
        ('{"a": 1}', "weight_map"),
        ("[]", "weight_map"),
        ("{", "not JSON"),
    ],
)
def test_a_bad_index(tmp_path, weight_map, cause):
    write(tmp_path, "good")
    (tmp_path / INDEX).write_text(f'{{"weight_map": {weight_map}}}')
    with pytest.raises(pk.Error, match=cause):
        pk.load(tmp_path)


def test_there_may_be_more_shards_than_descriptors(tmp_path):
    names = write(tmp_path, sharded("model", count=150))
    old = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 100, old[1]))
    try:
        loaded = pk.load(tmp_path, dtype="f4", space="pageable")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, old)
    assert {name: one.item() for name, one in loaded.items()} == dict.fromkeys(names, 1)


def test_a_shard_that_is_replaced_meanwhile_is_read_as_it_was_or_refused(tmp_path, monkeypatch):
    names, real = write(tmp_path, sharded("model")), transfer.progress_bar

    def replace_then_read(*arguments):
        save_file({names[1]: np.zeros(1)}, tmp_path / "new")
        os.replace(tmp_path / "new", tmp_path / names[1])
        return real(*arguments)

    monkeypatch.setattr(transfer, "progress_bar", replace_then_read)
    assert pk.load(tmp_path)[names[1]].item() == 1
    monkeypatch.setattr(checkpoint, "_MOST_KEPT_OPEN", 1)
    with pytest.raises(pk.Error, match="changed while"):
        pk.load(tmp_path)


def test_select_does_not_ask_every_shard_for_every_name(tmp_path, monkeypatch):
    names, asked = write(tmp_path, sharded("model", count=30)), []
    real = contents.Contents.__contains__
    monkeypatch.setattr(
        contents.Contents, "__contains__", lambda self, name: asked.append(name) or real(self, name)
    )
    assert list(pk.load(tmp_path, select=names, space="pageable")) == names
    assert len(asked) <= len(names)
