"""A stand-in for a loader, which trainers can inspect, shard and resume as they do the loader."""

import copy
from collections.abc import Callable, Generator, Iterable
from functools import lru_cache, partial
from typing import Any

import torch
from torch.utils import data

from .._errors import InvalidTypeError
from .._upload.lookahead import parse_depth
from ._batches import check_floating
from ._epochs import Epochs, Settings
from ._to import to


def prefetch(
    loader: Iterable[Any], device: Any = None, *, depth: int = 2, dtype: torch.dtype | None = None
) -> "Prefetcher":
    """Return `loader` with its batches on `device`, while up to `depth` more are uploaded.

    Each batch is what `to` gives, and is ready for the current stream. `device` defaults to the GPU
    that is current when an epoch starts, or to the CPU if there is none. Leave the DataLoader's
    `pin_memory` off.

    The result can be iterated again for each epoch, and shares the loader's length, attributes and
    methods. That of a DataLoader is an instance of its class, so trainers shard and reshuffle it.

    A loader whose position can be asked for, by `state_dict` or by accelerate, is not read ahead,
    so that a resume skips nothing. Each of its batches is uploaded when it is due.
    """
    if not isinstance(loader, Iterable) and not hasattr(loader, "__getitem__"):
        raise InvalidTypeError(f"A loader must be iterable, and a {type(loader).__name__} is not.")
    check_floating(dtype)
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return _stand_in(loader, Settings(torch.device(device), parse_depth(depth), dtype))


def _stand_in(loader: Any, settings: Settings) -> "Prefetcher":
    stand_in: Prefetcher
    kind: Any = type(loader)
    if isinstance(loader, data.DataLoader):
        stand_in = object.__new__(_subclass_of(kind, settings))
        object.__setattr__(stand_in, "__dict__", vars(loader))
    else:
        stand_in = object.__new__(_StatefulProxy if hasattr(loader, "state_dict") else _Proxy)
    object.__setattr__(stand_in, "_epochs_ahead", Epochs(loader, settings))
    return stand_in


class Prefetcher:
    __slots__ = ("_epochs_ahead",)
    _epochs_ahead: Epochs

    def __len__(self) -> int:
        return len(self._epochs_ahead.loader)

    def __iter__(self) -> Generator[Any, None, None]:
        return self._epochs_ahead.start()

    def __copy__(self) -> "Prefetcher":
        return _stand_in(copy.copy(self._epochs_ahead.loader), self._epochs_ahead.settings)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _stand_in, (self._epochs_ahead.loader, self._epochs_ahead.settings)


class _Proxy(Prefetcher):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # a protocol, such as __deepcopy__, would give the bare loader
            raise AttributeError(name)
        return getattr(self._epochs_ahead.loader, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._epochs_ahead.loader, name, value)


class _StatefulProxy(_Proxy):
    """From Python 3.12, Lightning's test for these two methods does not ask __getattr__."""

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._epochs_ahead.loader.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._epochs_ahead.loader.load_state_dict(*args, **kwargs)


@lru_cache
def _subclass_of(kind: Any, settings: Settings) -> type[Prefetcher]:
    """Return the class of a stand-in that has the same `__dict__` as a DataLoader of this kind."""

    class Rebuilding(type(kind)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Prefetcher:
            """Lightning shards a loader by calling its class again, with another sampler."""
            return _stand_in(kind(*args, **kwargs), settings)

    class PrefetchingDataLoader(Prefetcher, kind, metaclass=Rebuilding):  # type: ignore[misc]
        def __del__(self) -> None:
            """What the loader owns is for the loader to release."""

        @property
        def collate_fn(self) -> Any:
            """accelerate makes a loader of its own around this, which must cast as we do."""
            collate = self._epochs_ahead.loader.collate_fn
            return (
                partial(_collate_and_cast, collate, settings.dtype) if settings.dtype else collate
            )

        @collate_fn.setter
        def collate_fn(self, collate: Any) -> None:
            self._epochs_ahead.loader.collate_fn = collate

    return PrefetchingDataLoader


def _collate_and_cast(collate: Callable[[Any], Any], dtype: torch.dtype, samples: Any) -> Any:
    return to(collate(samples), None, dtype)
