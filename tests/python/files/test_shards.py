"""Sharded saves: what they write, and what is left if they stop."""

import itertools
import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import pykernels as pk

INDEX, SINGLE = "model.safetensors.index.json", "model.safetensors"


def state_of(value):
    return {name: np.full(100, value, "u1") for name in "abcd"}


def as_transformers_reads(folder):
    if (folder / SINGLE).exists():
        return load_file(folder / SINGLE)
    shards = json.loads((folder / INDEX).read_text())["weight_map"]
    return {name: load_file(folder / shard)[name] for name, shard in shards.items()}


def value_in(folder):
    """Both loaders must find the same whole checkpoint."""
    states = as_transformers_reads(folder), pk.load(folder, space="pageable")
    assert all(sorted(state) == list("abcd") for state in states)
    (value,) = {array[0].item() for state in states for array in state.values()}
    return value


def assert_nothing_is_left_over(folder):
    listed = {SINGLE}
    if (folder / INDEX).exists():
        listed = {INDEX, *json.loads((folder / INDEX).read_text())["weight_map"].values()}
    assert {name for name in os.listdir(folder) if not name.startswith(".")} == listed


@pytest.mark.parametrize("name", ["", SINGLE, INDEX])
def test_shards_are_named_and_filled_as_the_hubs_are(tmp_path, name):
    state = state_of(1) | {"large": np.zeros(300, "u1"), "last": np.ones(1, "u1")}
    pk.save(path := tmp_path / "new" / name, state, max_shard_size="250 B", metadata={"a": "b"})
    index = json.loads((tmp_path / "new" / INDEX).read_text())
    numbers = dict(zip(state, [1, 1, 2, 2, 3, 4], strict=True))
    assert index["weight_map"] == {
        n: f"model-{i:05}-of-00004.safetensors" for n, i in numbers.items()
    }
    assert index["metadata"]["total_size"] == 701
    assert list(pk.load(path)) == list(state) and pk.inspect(path).metadata == {"a": "b"}


def by_another_library(folder):
    for name, array in state_of(1).items():
        save_file({name: array}, folder / f"part-{name}.safetensors")
    shards = {name: f"part-{name}.safetensors" for name in "abcd"}
    (folder / INDEX).write_text(json.dumps({"weight_map": shards}))


OLD = {
    "single": lambda folder: pk.save(folder / SINGLE, state_of(1)),
    "two shards": lambda folder: pk.save(folder, state_of(1), max_shard_size=200),
    "one shard": lambda folder: pk.save(folder / INDEX, state_of(1)),
    "another library's": by_another_library,
}
PAIRS = [pair for pair in itertools.product(OLD, [200, 1000, None]) if pair != (list(OLD)[3], None)]


@pytest.mark.parametrize(("old", "size"), PAIRS)
def test_a_kill_at_any_moment_leaves_the_old_or_the_new(tmp_path, monkeypatch, old, size):
    """The folder is copied after each call that changes it, as a kill there would leave it."""
    (folder := tmp_path / "folder").mkdir()
    OLD[old](folder)
    moments = []

    def then_copy(call):
        def watched(*arguments, **options):
            call(*arguments, **options)
            moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))

        return watched

    with monkeypatch.context() as patch:
        for name in "link", "replace", "unlink":
            patch.setattr(os, name, then_copy(getattr(os, name)))
        pk.save(folder / SINGLE, state_of(2), max_shard_size=size)
    values = list(map(value_in, moments))
    assert values == sorted(values) and values[-1] == 2
    assert_nothing_is_left_over(folder)
    for moment in moments:
        pk.save(moment, state_of(3), max_shard_size=100)
        assert value_in(moment) == 3
        if old != "another library's":
            assert_nothing_is_left_over(moment)


def test_a_save_that_fails_removes_its_shards_and_keeps_the_old(tmp_path, monkeypatch):
    def full_at_the_index(old, new, **folders):
        if new == INDEX:
            raise OSError(28, "No space left on device")
        real(old, new, **folders)

    OLD["two shards"](tmp_path)
    real = os.replace
    monkeypatch.setattr(os, "replace", full_at_the_index)
    with pytest.raises(OSError, match="No space"):
        pk.save(tmp_path, state_of(2), max_shard_size=200)
    assert value_in(tmp_path) == 1
    assert_nothing_is_left_over(tmp_path)


def test_other_checkpoints_in_the_folder_are_left_alone(tmp_path):
    OLD["two shards"](tmp_path)
    others = "best.safetensors.index.json", "model.safetensors.index.fp16.json", "ema.safetensors"
    shutil.copy(tmp_path / INDEX, tmp_path / others[0])
    for name in others[1:]:
        pk.save(tmp_path / name, state_of(1), max_shard_size=200)
    pk.save(tmp_path, state_of(2), max_shard_size=200)
    assert [pk.load(tmp_path / name)["d"][0].item() for name in (*others, INDEX)] == [1, 1, 1, 2]


@pytest.mark.parametrize("old", ["single", "two shards"])
def test_new_shards_are_as_private_as_the_old_checkpoint(tmp_path, old):
    OLD[old](tmp_path)
    for file in tmp_path.iterdir():
        file.chmod(0o600)
    pk.save(tmp_path, state_of(2), max_shard_size=100)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("name", "size"), [("", 0), ("", -1), ("", "much"), ("", 1.5), ("a.npy", 9), ("a.pt", 9)]
)
def test_a_bad_size_or_format_writes_nothing(tmp_path, name, size):
    with pytest.raises(pk.Error):
        pk.save(tmp_path / "new" / name, state_of(1), max_shard_size=size)
    assert not os.listdir(tmp_path)
