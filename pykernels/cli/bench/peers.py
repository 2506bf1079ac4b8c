"""Array libraries behind one interface: ours, and those that it is compared with."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

import pykernels as pk
from pykernels.cli.bench.race import Contender, Sample, Withdrawn
from pykernels.cli.bench.regions import Bytes
from pykernels.cli.bench.report import OURS
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import WrongBytesError, one_line


class Peer(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def version(self) -> str: ...


P = TypeVar("P", bound=Peer)


@dataclass(frozen=True)
class Library:
    """Uploads and downloads allocate their result. Each way to do one has its own label."""

    name: str
    version: str
    empty: Callable[[int], Any]  # that many bytes on the device
    address: Callable[[Any], int]
    synchronize: Callable[[], object]
    uploads: dict[str, Callable[[Bytes], Any]]
    downloads: dict[str, Callable[[Any], Bytes]]


def ours() -> Library:
    return Library(
        OURS,
        "",
        empty=lambda nbytes: pk.empty(nbytes, np.uint8),
        address=lambda buffer: buffer.pointer,
        synchronize=pk.synchronize,
        uploads={OURS: pk.to_device},
        downloads={OURS: lambda buffer: buffer.to_numpy()},
    )


def _numpy(numpy: Any, device: int) -> Library:
    return Library(
        "NumPy",
        numpy.__version__,
        empty=lambda nbytes: numpy.empty(nbytes, numpy.uint8),
        address=lambda array: array.ctypes.data,
        synchronize=lambda: None,
        uploads={"NumPy .copy": numpy.copy},
        downloads={"NumPy .copy": numpy.copy},
    )


def _torch(torch: Any, device: int) -> Library:
    gpu = torch.device("cuda", device)
    torch.cuda.set_device(gpu)
    return Library(
        "torch",
        torch.__version__,
        empty=lambda nbytes: torch.empty(nbytes, dtype=torch.uint8, device=gpu),
        address=lambda tensor: tensor.data_ptr(),
        synchronize=torch.cuda.synchronize,
        uploads={
            "torch pin+.to": lambda a: torch.from_numpy(a).pin_memory().to(gpu, non_blocking=True),
            "torch .to": lambda a: torch.from_numpy(a).to(gpu),
        },
        downloads={"torch .cpu": lambda tensor: tensor.cpu().numpy()},
    )


def _cupy(cupy: Any, device: int) -> Library:
    gpu = cupy.cuda.Device(device)
    gpu.use()
    return Library(
        "CuPy",
        cupy.__version__,
        empty=lambda nbytes: cupy.empty(nbytes, cupy.uint8),
        address=lambda array: array.data.ptr,
        synchronize=gpu.synchronize,
        uploads={"CuPy asarray": cupy.asarray},
        downloads={"CuPy .get": lambda array: array.get()},
    )


def _note_failure(session: Session, name: str, error: Exception) -> None:
    session.note(f"{name} failed, and is left out: {one_line(error)}")


def contender(session: Session, name: str, trial: Callable[[], Sample]) -> Contender:
    """A peer that fails leaves the race, with a note. A failure of ours is an error."""
    if name == OURS:
        return Contender(name, "ours", lambda _: trial())

    def run_peer(_: int) -> Sample:
        try:
            return trial()
        except WrongBytesError:
            raise
        except Exception as error:  # a peer may raise anything
            _note_failure(session, name, error)
            raise Withdrawn from error

    return Contender(name, "baseline", run_peer)


def installed(session: Session) -> list[Library]:
    return load(session, {"torch": _torch, "cupy": _cupy} if session.gpu else {"numpy": _numpy})


def load(session: Session, adapters: Mapping[str, Callable[[Any, int], P]]) -> list[P]:
    """The peers that work here. The session gets a note about each, working or not.

    An adapter is given the module that is its key, and the device.
    """
    found = []
    for module, adapt in adapters.items():
        session.progress(f"importing {module}")
        try:
            peer = adapt(importlib.import_module(module), session.device.index)
        except Exception as error:  # a broken installation can raise anything
            if isinstance(error, ModuleNotFoundError) and error.name == module:
                session.note(f"{module} is not installed, so it is left out.")
            else:
                _note_failure(session, module, error)
        else:
            session.note(f"Compared with {peer.name} {peer.version}.")
            found.append(peer)
    return found
