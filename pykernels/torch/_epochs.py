"""Passes over a loader, with its batches uploaded ahead of their use."""

import inspect
import itertools
import operator
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils import data

from .. import _native
from .._memory.streams import Stream
from .._upload.lookahead import Upload, look_ahead, shows_position
from . import _moves
from ._batches import Batch
from ._to import finish, to


class Settings(NamedTuple):
    device: torch.device
    """A bare "cuda" is resolved for each epoch: a trainer picks a rank's GPU after this is made."""
    depth: int
    dtype: torch.dtype | None


class Epochs:
    def __init__(self, loader: Any, settings: Settings) -> None:
        self.loader, self.settings = loader, settings
        self._unfinished: Generator[Any, None, None] | None = None

    def start(self) -> Generator[Any, None, None]:
        loader, (device, depth, dtype) = self.loader, self.settings
        device = _moves.resolve(device)
        # With nothing to copy, reading ahead would only let the loader overwrite its batches.
        if not _moves.crosses(_moves.HOST, device) or shows_position(loader):
            return (to(batch, device, dtype) for batch in loader)
        epoch = self._unfinished
        if epoch is None or inspect.getgeneratorstate(epoch) == inspect.GEN_CLOSED:
            epoch = _ahead(loader, iter(loader), Settings(device, depth, dtype))
            self._unfinished = epoch if _goes_on(loader) else None
        return epoch


def _goes_on(loader: object) -> bool:
    """Say whether a new loop takes up where the last one broke off, and so needs what was ahead.

    Generators and the likes of itertools.cycle do. A class may have `__next__` and yet rewind.
    """
    is_built_in = not inspect.isfunction(getattr(type(loader), "__iter__", None))
    is_loaders = isinstance(loader, data.dataloader._BaseDataLoaderIter)
    return isinstance(loader, Iterator) and (is_built_in or is_loaders)


def _may_reuse_memory(loader: Any) -> bool:
    """Say whether asking for a batch could overwrite the one before."""
    if type(loader) is not data.DataLoader:
        return type(loader) not in (list, tuple, data.TensorDataset)
    if loader.collate_fn is data.default_convert:
        return _may_reuse_memory(loader.dataset) and loader.num_workers == 0
    return loader.collate_fn is not data.default_collate and loader.num_workers == 0


def _ahead(loader: Any, batches: Iterator[Any], settings: Settings) -> Generator[Any, None, None]:
    reuses = _may_reuse_memory(loader)
    # A RandomSampler draws from its generator once more when it is asked past its end. Lightning
    # never asks, so if we did, the next epoch would have another order.
    shuffles = type(getattr(loader, "sampler", None)) is data.RandomSampler
    last = len(loader) if shuffles and isinstance(loader, data.DataLoader) else None
    numbers = itertools.count(1)
    with Stream(settings.device.index) as stream:

        def start(tree: object) -> Upload:
            upload = _start(tree, settings, stream)
            holds_loader = next(numbers) == last or (reuses and upload.holds_loader)
            return upload._replace(holds_loader=holds_loader)

        yield from look_ahead(batches, settings.depth, start, reuses)


def _start(tree: object, settings: Settings, stream: Stream) -> Upload:
    """The tensors are made in the consumer's stream, whose work so far the copy follows.

    So torch reuses a dropped batch at once, with no record_stream, and the host cannot run ahead of
    the device by more than the depth. The upload holds the loader if it leaves anything behind.
    """
    device = settings.device
    batch = Batch(tree, device)
    leaves, dtypes = batch.leaves, batch.dtypes(settings.dtype)
    group = _moves.choose(leaves, batch.places, dtypes, device).get(_moves.HOST, [])
    sources = [leaves[i] for i in group]
    results = _moves.empty_like_each(sources, dtypes and [dtypes[i] for i in group], device)
    moved = dict(zip(group, results, strict=True))
    home = torch.cuda.current_stream(device) if device.type == "cuda" else None
    # An object's own `to` waits until the batch is due, as we cannot tell which tensors it makes,
    # and so could not hand them to another stream.
    is_late = batch.has_objects
    finished = results if is_late else finish(leaves, moved, dtypes, device, False)
    uploaded = None if is_late else batch.around(finished)
    borrows = is_late or any(map(operator.is_, finished, leaves))
    transfer = _native.copy_tensors_async(results, sources, stream, True)
    if transfer is NotImplemented:
        transfer = None
        for result, source in zip(results, sources, strict=True):
            result.copy_(source)

    def hand_over() -> object:
        if home is not None and (current := torch.cuda.current_stream(device)) != home:
            current.wait_stream(home)
            for tensor in finished:
                if tensor.layout is torch.strided:
                    tensor.record_stream(current)
        return batch.around(finish(leaves, moved, dtypes, device, False)) if is_late else uploaded

    return Upload(transfer, hand_over, borrows)
