"""What torch.save would write, short of the storages' bytes."""

import io
import pickle
from collections.abc import Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import torch

from .._files import named_leaves

_PLAIN = torch.Tensor, torch.nn.Parameter
_STORAGES = torch.storage.TypedStorage, torch.UntypedStorage


class _Pickled(Exception):
    """Ends torch.save before it writes. Its skip_data would refuse quantized and nested tensors."""


def take_apart(state: object) -> tuple[bytes, list[torch.UntypedStorage]]:
    """Return the pickle, and its storages in the order of their keys."""
    pickled, storages = io.BytesIO(), dict[str, torch.UntypedStorage]()

    class Watcher:
        """torch.save derives its pickler from this, and adds `persistent_id`."""

        persistent_id: Any

        def __init__(self, _file: object, protocol: int) -> None:
            self._protocol = protocol

        def dump(self, obj: object) -> None:
            _Pickler(pickled, self._protocol, self.persistent_id, storages).dump(obj)
            raise _Pickled

    with suppress(_Pickled):
        torch.save(state, io.BytesIO(), SimpleNamespace(__name__=__name__, Pickler=Watcher))
    return pickled.getvalue(), [storages.pop(str(key)) for key in range(len(storages))]


def likely_storages(state: object) -> list[torch.UntypedStorage]:
    """Return those of the plain tensors in its containers, which are found far sooner."""
    tensors: Iterable[Any] = (leaf for _, leaf in named_leaves(state) if type(leaf) in _PLAIN)
    dense = (t for t in tensors if t.layout is torch.strided and (t.is_cuda or t.is_cpu))
    return list(
        {id(storage): storage for storage in map(torch.Tensor.untyped_storage, dense)}.values()
    )


def as_bytes(storages: Iterable[torch.UntypedStorage]) -> list[torch.Tensor]:
    return [torch.empty(0, dtype=torch.uint8, device=one.device).set_(one) for one in storages]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, protocol: int, name: Any, seen: dict[str, Any]) -> None:
        super().__init__(file, protocol)
        self._name, self._seen = name, seen

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, _STORAGES):
            return None
        named = self._name(obj)
        # TypedStorage.untyped would warn that the class is deprecated.
        self._seen[named[2]] = getattr(obj, "_untyped_storage", obj)
        return named
