"""Files, snapshots and torch's cache follow the work that is pending elsewhere."""

import zipfile
from types import SimpleNamespace

import pytest
from machines import SIM_QUEUED, returns_only_after_drain
from tensors import pkt, torch

import pykernels as pk
from pykernels._interop import torch_cache
from pykernels.torch._file_tensors import Tensors

SHAPE = (40, 50)


def being_filled(machine):
    """Return a tensor over pinned zeros, and the transfer that is yet to make them sevens."""
    tensor, stream = torch.from_dlpack(pk.zeros(SHAPE, "f4", space="pinned")), pk.Stream()
    sevens = pk.full(SHAPE, 7, "f4")
    pk.synchronize()
    machine.delay(stream.handle)
    return tensor, pk.copy_async(tensor, sevens, stream=stream)


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
@pytest.mark.parametrize("save", [pkt.save, pkt.save_async])
@pytest.mark.parametrize("view", [torch.Tensor.detach, torch.t])
def test_a_save_follows_a_download_into_a_host_tensor(tmp_path, machine, name, save, view):
    tensor, _transfer = being_filled(machine)
    save({"x": view(tensor)}, tmp_path / name)
    assert (pkt.load(tmp_path / name)["x"] == 7).all()


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
@pytest.mark.parametrize("view", [torch.Tensor.detach, torch.t])
@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.int16], ids=["as stored", "cast", "by torch"]
)
def test_a_load_follows_a_download_into_a_host_tensor(tmp_path, machine, name, view, dtype):
    pkt.save({"x": view(torch.ones(SHAPE, dtype=dtype)).contiguous()}, tmp_path / name)
    tensor, transfer = being_filled(machine)
    pkt.load(tmp_path / name, out={"x": view(tensor)})
    transfer.wait()
    assert (tensor == 1).all()


def test_a_checksum_follows_a_download_into_a_host_tensor(tmp_path, machine):
    tensor, stream = torch.zeros(SHAPE), pk.Stream()
    sevens = pk.full(SHAPE, 7, "f4")
    pkt.save([tensor], tmp_path / "a.pt")  # a first save is slow to begin
    machine.stall(stream.handle)
    pk.copy_async(tensor, sevens, stream=stream)
    returns_only_after_drain(machine, lambda: pkt.save([tensor], tmp_path / "a.pt"))
    with zipfile.ZipFile(tmp_path / "a.pt") as archive:
        assert archive.testzip() is None


@pytest.mark.backend("sim")
def test_the_stream_of_a_file_follows_the_current_streams_of_all_its_devices(machine, monkeypatch):
    streams = [pk.Stream(device) for device in range(2)]
    torchs = [SimpleNamespace(synchronize=stream.synchronize) for stream in streams]
    monkeypatch.setattr(torch.cuda, "current_stream", torchs.__getitem__)
    handles = [stream.handle for stream in streams]
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", handles.__getitem__, raising=False)
    buffers = [pk.empty(64, "u1", stream=stream, device=stream.device) for stream in streams]
    pk.synchronize(0), pk.synchronize(1)
    tensors = Tensors(torch.device("cpu"))
    for buffer, stream in zip(buffers, streams, strict=True):
        machine.fill(buffer.pointer, 7, 64, stream.handle)
        tensors.meet(torch.device("cuda", stream.device))
    handle = tensors.stream()
    next(stream for stream in streams if stream.handle == handle).synchronize()
    assert machine.count(SIM_QUEUED) == 0


@pytest.mark.backend("sim")
def test_torchs_cache_is_not_emptied_for_a_stream_that_captures(machine, monkeypatch):
    emptied, stream = [], pk.Stream()
    cuda = SimpleNamespace(
        device_count=lambda: 1,
        memory_allocated=lambda _: 0,
        memory_reserved=lambda _: 1 << 30,
        is_current_stream_capturing=lambda: False,
        empty_cache=lambda: emptied.append(True),
    )
    monkeypatch.setattr(torch_cache, "_cuda", lambda: cuda)
    monkeypatch.setattr(torch_cache, "letting_go", [])
    with machine.capture(stream.handle):
        assert not torch_cache.make_room(stream.handle) and not emptied
    machine.destroy_graph(stream.handle)
    assert torch_cache.make_room(stream.handle) and emptied


def test_a_stager_waits_for_a_collective(monkeypatch):
    collectives = pytest.importorskip("torch.distributed._functional_collectives")
    monkeypatch.setattr(collectives, "wait_tensor", lambda result: result.fill_(7))
    pending = collectives.AsyncCollectiveTensor(torch.zeros(3))
    assert pkt.Stager().stage({"x": pending})["x"].tolist() == [7, 7, 7]
