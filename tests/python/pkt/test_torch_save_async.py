"""pkt.save_async: its snapshot, its order, its memory and its failures."""

import gc
import mmap
import os
import threading
import weakref
from types import SimpleNamespace

import pytest
from tensors import DEVICE, pkt, torch

import pykernels as pk
from pykernels._files import transfer
from pykernels.torch import _snapshot


@pytest.fixture(params=["state.pt", "state.safetensors", "state.safetensors.index.json"])
def path(tmp_path, request):
    return tmp_path / request.param


@pytest.fixture
def disk(monkeypatch):
    """Holds up the writes of other threads until it is set."""
    gate, real = threading.Event(), transfer.Ranges.flush

    def flush(self):
        assert threading.current_thread() is threading.main_thread() or gate.wait(60)
        real(self)

    monkeypatch.setattr(transfer.Ranges, "flush", flush)
    yield gate
    gate.set()


@pytest.fixture
def mappings(monkeypatch):
    """The snapshots' memory that has not gone back to the system."""
    live, real = weakref.WeakSet(), mmap.mmap

    def watched(*arguments, **options):
        live.add(memory := real(*arguments, **options))
        return memory

    monkeypatch.setattr(_snapshot, "mmap", SimpleNamespace(**vars(mmap) | {"mmap": watched}))
    return live


def state_of(value):
    return {"x": torch.full((1000,), value, device=DEVICE)}


def open_soon(gate):
    threading.Timer(0.1, gate.set).start()


def test_later_changes_do_not_reach_the_file(path, disk, monkeypatch):
    base = torch.arange(12.0, device=DEVICE).view(3, 4)
    state = {"a": base, "tied": base, "view": base.T, "host": torch.ones(()), "none": base[:0]}
    expected, metadata = {name: t.tolist() for name, t in state.items()}, {"step": "1"}
    monkeypatch.chdir(path.parent)
    pending = pkt.save_async(state, path.name, metadata=metadata)
    monkeypatch.chdir("/")
    base.zero_(), state["host"].zero_(), state.clear(), metadata.clear()
    assert not pending.done() and not path.exists()
    disk.set()
    pending.wait()
    assert pending.done() and pk.inspect(path).metadata["step"] == "1"
    assert {name: t.tolist() for name, t in pkt.load(path).items()} == expected


def test_each_storage_is_copied_once_wherever_it_is_and_in_inference_mode(tmp_path, monkeypatch):
    sizes, real = [], _snapshot.host_memory
    monkeypatch.setattr(_snapshot, "host_memory", lambda size: sizes.append(size) or real(size))
    with torch.inference_mode():
        seen, hidden = torch.ones(16, device=DEVICE), torch.ones(32, device=DEVICE)
        state = {"seen": [seen, seen[1:]], "object": SimpleNamespace(x=hidden, y=seen[2:])}
        pending = pkt.save_async(state, tmp_path / "state.pt")
        seen.zero_(), hidden.zero_()
    pending.wait()
    loaded = torch.load(tmp_path / "state.pt", weights_only=False)
    assert (loaded["seen"][0].sum(), loaded["object"].x.sum(), sizes) == (16, 32, [64, 128])


@pytest.mark.parametrize("second", [pkt.save, pkt.save_async])
def test_saves_to_one_path_land_in_order(path, disk, second):
    first = pkt.save_async(state_of(1), path)
    open_soon(disk)
    second(state_of(2), f"{path.parent}/./{path.name}")
    assert first.done()
    assert pkt.load(path)["x"][0] == 2


def test_a_load_waits_for_the_save(path, disk):
    pkt.save_async(state_of(1), path)
    open_soon(disk)
    assert pkt.load(path.parent)["x"][0] == 1


def test_a_third_snapshot_waits_and_the_memory_is_returned(path, disk, mappings):
    saves = [pkt.save_async(state_of(n), path.with_name(f"{n}{path.name}")) for n in range(2)]
    assert len(mappings) == 2 and not saves[0].done()
    open_soon(disk)
    saves.append(pkt.save_async(state_of(2), path))
    assert saves[0].done()
    for pending in saves:
        pending.wait()
    assert not mappings


def test_too_little_host_memory_is_an_error_before_anything_changes(tmp_path):
    pkt.save(state_of(1), path := tmp_path / "state.safetensors")
    with pytest.raises(pk.OutOfMemoryError, match="host memory"):
        pkt.save_async({"x": torch.zeros(1, device=DEVICE).expand(1 << 44)}, path)
    assert pkt.load(path)["x"][0] == 1 and os.listdir(tmp_path) == [path.name]


def test_a_failure_is_raised_by_wait_and_keeps_no_snapshot(path, mappings, recwarn):
    pending = pkt.save_async(state_of(1), path.parent / "no" / "such" / path.name)
    for _ in range(2):
        with pytest.raises(FileNotFoundError):
            pending.wait()
    assert pending.done() and not mappings
    del pending
    gc.collect()
    assert not recwarn


def test_exit_waits_and_reports_what_no_wait_has(tmp_path, run_python):
    source = f"""
        import atexit, os, threading, warnings, torch, pykernels.torch as pkt
        from pykernels._files import transfer

        os.chdir({str(tmp_path)!r})
        warnings.showwarning = lambda message, *_: print(message)
        real = transfer.Ranges.flush
        dropped = pkt.save_async({{}}, "no/dropped.pt")
        del dropped
        pkt.save({{}}, "first.pt")
        kept = pkt.save_async({{}}, "no/kept.pt")
        transfer.Ranges.flush = lambda self: (main.is_alive() and main.join(), real(self))
        main = threading.main_thread()
        pkt.save_async({{"x": torch.ones(5_000_000)}}, "late.pt")
        atexit.register(pkt.save_async, {{"step": 3}}, "at_exit.pt")
    """
    first, second = sorted(run_python(source).splitlines())
    assert "dropped.pt' failed" in first and "kept.pt' failed" in second
    assert torch.load(tmp_path / "late.pt")["x"].sum() == 5_000_000
    assert torch.load(tmp_path / "at_exit.pt") == {"step": 3}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_save(path, disk):
    pending = pkt.save_async(state_of(1), path)
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(pk.Error, match="fork"):
                pending.wait()
            with pytest.raises(FileNotFoundError):
                pk.inspect(path)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    disk.set()
    assert pkt.load(path)["x"].sum() == 1000


def test_inspect_waits_for_the_save(path, disk):
    pkt.save_async(state_of(1), path)
    open_soon(disk)
    assert list(pk.inspect(path).arrays) == ["x"]


def test_a_save_of_arrays_lands_after_it(tmp_path, disk):
    first = pkt.save_async(state_of(1), path := tmp_path / "state.safetensors")
    open_soon(disk)
    pk.save(path, {"x": pk.full(3, 2, "i8")})
    first.wait()
    assert pkt.load(path)["x"][0] == 2


def test_a_snapshot_with_no_room_waits_for_that_of_an_earlier_save(path, disk, monkeypatch):
    first, real = (
        pkt.save_async(state_of(1), path.with_name(f"0{path.name}")),
        _snapshot.host_memory,
    )

    def room_for_one(size):
        if not first.done():
            open_soon(disk)
            raise pk.OutOfMemoryError("There is too little host memory.")
        return real(size)

    monkeypatch.setattr(_snapshot, "host_memory", room_for_one)
    pkt.save_async(state_of(2), path).wait()
    assert pkt.load(path)["x"][0] == 2
