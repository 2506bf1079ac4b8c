"""Uploading a DataLoader's batches ahead of their use."""

from collections.abc import Generator, Iterable
from functools import partial
from typing import Any

import torch
from torch.utils import data

from .. import _native
from .._errors import InvalidTypeError
from .._lookahead import Upload, look_ahead, parse_depth
from .._stream import Stream
from . import _moves
from ._batches import Batch, check_floating
from ._to import finish, to


def prefetch(
    loader: Iterable[Any], device: Any = None, *, depth: int = 2, dtype: torch.dtype | None = None
) -> "Prefetcher":
    """Return `loader` with its batches on `device`, while up to `depth` more are uploaded.

    Each batch is what `to` gives, and is ready for the current stream. The result can be iterated
    again for each epoch, and has the loader's length. `device` defaults to the current GPU, or to
    the CPU if there is none. Leave the DataLoader's `pin_memory` off.
    """
    if not isinstance(loader, Iterable) and not hasattr(loader, "__getitem__"):
        raise InvalidTypeError(f"A loader must be iterable, and a {type(loader).__name__} is not.")
    check_floating(dtype)
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return Prefetcher(loader, _moves.resolve(device), parse_depth(depth), dtype)


def _may_reuse_memory(loader: Any) -> bool:
    """Say whether asking for a batch could overwrite the one before."""
    if type(loader) is not data.DataLoader:
        return type(loader) not in (list, tuple, data.TensorDataset)
    if loader.collate_fn is data.default_convert:
        return _may_reuse_memory(loader.dataset) and loader.num_workers == 0
    return loader.collate_fn is not data.default_collate and loader.num_workers == 0


class Prefetcher:
    def __init__(self, loader: Any, device: torch.device, depth: int, dtype: Any) -> None:
        self._loader, self._device, self._depth, self._dtype = loader, device, depth, dtype

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Generator[Any, None, None]:
        if _moves.crosses(_moves.HOST, self._device):
            return self._ahead(iter(self._loader))
        # With nothing to copy, reading ahead would only let the loader overwrite its batches.
        return (to(batch, self._device, self._dtype) for batch in self._loader)

    def _ahead(self, batches: Any) -> Generator[Any, None, None]:
        with Stream(self._device.index) as stream:
            start = partial(self._start, stream=stream)
            yield from look_ahead(batches, self._depth, start, _may_reuse_memory(self._loader))

    def _start(self, tree: object, stream: Stream) -> Upload:
        """The tensors are made in the consumer's stream, whose work so far the copy follows.

        So torch reuses a dropped batch at once, with no record_stream, and the host cannot run
        ahead of the device by more than the depth.
        """
        batch, device = Batch(tree), self._device
        leaves, dtypes = batch.leaves, batch.dtypes(self._dtype)
        group = _moves.choose(leaves, batch.places, dtypes, device).get(_moves.HOST, [])
        sources = [leaves[i] for i in group]
        results = _moves.empty_like_each(sources, dtypes and [dtypes[i] for i in group], device)
        moved = dict(zip(group, results, strict=True))
        finished = finish(leaves, moved, dtypes, device, False)
        uploaded = batch.around(finished)
        home = torch.cuda.current_stream(device) if device.type == "cuda" else None
        transfer = _native.copy_tensors_async(results, sources, stream, True)
        if transfer is NotImplemented:
            transfer = None
            for result, source in zip(results, sources, strict=True):
                result.copy_(source)

        def hand_over() -> object:
            if home is not None and (current := torch.cuda.current_stream(device)) != home:
                current.wait_stream(home)
                for leaf in finished:
                    if isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided:
                        leaf.record_stream(current)
            return uploaded

        return Upload(transfer, hand_over)
