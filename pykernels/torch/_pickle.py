"""What torch.save would write, short of the storages' bytes."""

import io
import pickle
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import torch

_STORAGES = torch.storage.TypedStorage, torch.UntypedStorage


class _Pickled(Exception):
    """Ends torch.save before it writes. Its skip_data would refuse quantized and nested tensors."""


def take_apart(state: object) -> tuple[bytes, list[torch.Tensor]]:
    """Return the pickle, and the bytes of each storage in the order of their keys, not copied."""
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
    ordered = [storages.pop(str(key)) for key in range(len(storages))]
    as_bytes = [torch.empty(0, dtype=torch.uint8, device=one.device).set_(one) for one in ordered]
    return pickled.getvalue(), as_bytes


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
