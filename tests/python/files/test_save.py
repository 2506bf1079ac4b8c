"""pk.save is read back by the formats' own libraries, and never loses the old file."""

import contextlib
import errno
import os
import signal
import struct
import sys

import ml_dtypes
import numpy as np
import pytest
from adapters import attempt
from safetensors import safe_open
from safetensors.numpy import load_file

import pykernels as pk
from pykernels._files import transfer

MATRIX = np.random.default_rng(0).random((60, 50), "f4")
LAYOUTS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[::-1, 3::7],
    lambda x: x[2, 3, ...],
    lambda x: x[:0],
    lambda x: x.view(">i4"),
]


def test_any_layout_and_memory_is_read_back(tmp_path, space, monkeypatch):
    monkeypatch.setattr(transfer, "SCRATCH_BYTES", 1000)
    buffer = pk.empty(MATRIX.shape, "f4", space=space)
    buffer[...] = MATRIX
    state = {f"é{i}": view(buffer) for i, view in enumerate(LAYOUTS)} | {"host": np.ones(3, "?")}
    pk.save(tmp_path / "x.safetensors", state, metadata={"step": "7"})
    loaded = load_file(tmp_path / "x.safetensors")
    assert loaded.pop("host").tolist() == [True] * 3
    assert safe_open(tmp_path / "x.safetensors", "np").metadata() == {"step": "7"}
    for i, view in enumerate(LAYOUTS):
        pk.save(tmp_path / "x.npy", view(buffer))
        np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), view(MATRIX), strict=True)
        assert loaded[f"é{i}"].tolist() == view(MATRIX).tolist()


@pytest.fixture
def old(tmp_path):
    (tmp_path / "x.safetensors").write_bytes(b"old")
    yield tmp_path / "x.safetensors"
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [
        ("x.safetensors", b"old")
    ]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (MATRIX, {}),
        ({1: MATRIX}, {}),
        ({"__metadata__": MATRIX}, {}),
        ({"\udc80": MATRIX}, {}),
        ({"a": MATRIX.astype("c16")}, {}),
        ({"a": {"nested": MATRIX}}, {}),
        ({"a": None}, {}),
        ({"a": np.ma.array([1, 2], mask=[0, 1])}, {}),
        ({"a": MATRIX}, {"metadata": {"step": 7}}),
    ],
)
def test_bad_input_is_refused(old, data, options):
    with pytest.raises(pk.Error):
        pk.save(old, data, **options)


@pytest.mark.parametrize("data", [{"a": MATRIX}, MATRIX.astype(ml_dtypes.bfloat16), [None]])
def test_npy_refuses_what_it_would_lose(old, data):
    with pytest.raises(pk.Error):
        pk.save(old.with_name("x.npy"), data)


@pytest.mark.parametrize("has_tmpfile", [True, False])
@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_a_failure_at_any_step_leaves_the_old_file(old, monkeypatch, has_tmpfile, step, error):
    def fail(*_, **__):
        raise error

    if not has_tmpfile:
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(type(error)):
        pk.save(old, {"a": MATRIX})


def test_so_does_a_write_that_fails(old, run_python):
    source = f"""
        import resource, pykernels as pk
        data = {{"a": pk.zeros(9 << 20, "u1")}}
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, -1))
        try:
            pk.save({str(old)!r}, data)
        except OSError as error:
            print(isinstance(error, pk.Error), error.errno, error.filename)
    """
    assert run_python(source) == f"True {errno.EFBIG} {old}\n"


def test_and_a_kill(old):
    source = f"""
import os, pykernels as pk
os.fsync = lambda fd: os.kill(os.getpid(), 9)
pk.save({str(old)!r}, {{"a": [1, 2]}})"""
    assert attempt(sys.executable, "-P", "-c", source).returncode == -signal.SIGKILL
    for draft in old.parent.glob(".pykernels-*"):  # where the file system has no unnamed files
        draft.unlink()


def test_the_file_and_then_its_folder_are_flushed(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: seen.append((os.path.isdir(fd), os.listdir(tmp_path)))
    )
    pk.save(tmp_path / "x.npy", MATRIX)
    assert [(is_folder, "x.npy" in names) for is_folder, names in seen] == [
        (False, False),
        (True, True),
    ]


def test_it_keeps_the_mode_and_may_save_a_map_of_itself(tmp_path):
    (tmp_path / "usual").touch()
    pk.save(path := tmp_path / "x.npy", MATRIX)
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode
    path.chmod(0o640)
    pk.save(path, np.load(path, mmap_mode="r")[::-1])
    assert path.stat().st_mode & 0o777 == 0o640
    assert np.array_equal(np.load(path), MATRIX[::-1])


@pytest.mark.parametrize("target", ["blob", "missing", "link.npy"])
def test_a_link_is_replaced_and_its_target_is_left_alone(tmp_path, target):
    (tmp_path / "blob").write_bytes(b"shared")
    (tmp_path / "blob").chmod(0o400)
    (link := tmp_path / "link.npy").symlink_to(target)
    pk.save(link, MATRIX)
    assert not link.is_symlink()
    assert np.array_equal(np.load(link), MATRIX)
    assert sorted(os.listdir(tmp_path)) == ["blob", "link.npy"]
    assert (tmp_path / "blob").read_bytes() == b"shared"
    assert target != "blob" or link.stat().st_mode & 0o777 == 0o600


def test_links_to_a_folder_or_a_descriptor_are_followed(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "latest").symlink_to("real")
    pk.save(tmp_path / "latest/x", {"a": MATRIX})
    with open(tmp_path / "real/x") as file:
        pk.save(f"/dev/fd/{file.fileno()}", {"b": MATRIX})
    assert list(load_file(tmp_path / "real/x")) == ["b"]


def set_acl(path, name):
    """Let the owner and user 1234 read and write, and nobody else."""
    anyone = 0xFFFFFFFF
    entries = (1, 6, anyone), (2, 6, 1234), (4, 0, anyone), (0x10, 6, anyone), (0x20, 0, anyone)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, name, acl)
    except OSError:
        pytest.skip("this file system has no ACLs")


def access_to(path):
    return path.stat().st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}


@pytest.mark.parametrize("on_folder", [False, True])
def test_it_keeps_the_files_acl_and_takes_none_from_the_folder(tmp_path, on_folder):
    pk.save(path := tmp_path / "x.npy", MATRIX)
    if on_folder:
        set_acl(tmp_path, "system.posix_acl_default")
    else:
        set_acl(path, "system.posix_acl_access")
    with contextlib.suppress(OSError):
        os.setxattr(path, "user.run", b"7")
    before = access_to(path)
    pk.save(path, MATRIX)
    assert access_to(path) == before


def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other(tmp_path, monkeypatch):
    pk.save(path := tmp_path / "x.npy", MATRIX)
    path.chmod(0o664)
    try:
        os.chown(path, -1, os.getegid() + 1)
    except OSError:
        pytest.skip("needs the right to give a file to another group")
    monkeypatch.setattr(os, "fchown", lambda *_: None)
    pk.save(path, MATRIX)
    assert path.stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("name", ["config.json", "m.pt", "M.PTH", "m.bin", "m.ckpt.tmp", "m.npz"])
def test_a_name_that_means_another_format_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(pk.Error, match=r"means .*End the name with \.safetensors"):
        pk.save(tmp_path / name, {"a": MATRIX})
    assert (tmp_path / name).read_bytes() == b"old"


@pytest.mark.parametrize("name", ["m", "m.1000", "m.pt.safetensors", "m.safetensors.tmp"])
def test_any_other_name_gets_safetensors(tmp_path, name):
    pk.save(tmp_path / name, {"a": MATRIX})
    assert list(load_file(tmp_path / name)) == ["a"]


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, kind in ("pipe", ValueError), (".", IsADirectoryError), ("no/x", FileNotFoundError):
        with pytest.raises(kind) as caught:
            pk.save(tmp_path / name, {})
        assert isinstance(caught.value, pk.Error)


def test_a_python_without_unnamed_files_saves_too(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE")
    pk.save(tmp_path / "a.npy", np.arange(3))
    assert np.load(tmp_path / "a.npy").tolist() == [0, 1, 2]
    assert os.listdir(tmp_path) == ["a.npy"]


def test_short_arrays_whose_mapped_file_has_shrunk_raise_and_leave_no_file(tmp_path):
    mapped = np.memmap(tmp_path / "source", "u1", "w+", shape=8192)
    os.truncate(tmp_path / "source", 0)
    with pytest.raises(OSError, match="Bad address"):
        pk.save(tmp_path / "x.safetensors", {"a": mapped[:100], "b": mapped[5000:5100]})
    assert os.listdir(tmp_path) == ["source"]
