"""Passes over a loader, with its batches uploaded ahead of their use."""

import inspect
import operator
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils import data

from .. import _native
from .._memory.streams import Stream
from .._upload.lookahead import Awaitable, Upload, look_ahead, shows_position
from . import _moves
from ._batches import Batch, take_usual
from ._sends import Sends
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
    uploader = _Uploader(settings, reuses, last)
    try:
        yield from look_ahead(batches, settings.depth, uploader.start, reuses)
    finally:
        uploader.close()


class _Uploader:
    """The tensors are made in the consumer's stream, whose work so far the copy follows.

    So torch reuses a dropped batch at once, with no record_stream, and the host cannot run ahead of
    the device by more than the depth. An upload holds a loader that `reuses` its
    memory if it leaves anything behind, and any loader if it is number `last`.
    """

    def __init__(self, settings: Settings, reuses: bool, last: int | None) -> None:
        self._device, _, self._dtype = settings
        self._place = self._device.index if self._device.type == "cuda" else _moves.HOST
        self._stream: Stream | None = None
        self._sends = Sends()
        self._reuses = reuses
        self._last = last
        self._started = 0
        self._handle: object = None
        self._current: Any = None

    def start(self, tree: object) -> Upload:
        """Small tensors are torch's to send: another thread would take longer to wake."""
        self._started += 1
        is_last, home = self._started == self._last, self._current_stream()
        usual = take_usual(tree) if self._dtype is None else None
        if usual is None or not _moves.are_sent_at_once(usual[0]):
            return self._start_any(tree, home, is_last)
        sent = [tensor.to(self._device, None, True) for tensor in usual[0]]
        transfer = self._sends.follow(usual[0], home)
        return Upload(transfer, partial(self._hand_over, usual[1](sent), sent, home), is_last)

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def _start_any(self, tree: object, home: Any, is_last: bool) -> Upload:
        device = self._device
        batch = Batch(tree, device)
        leaves, dtypes = batch.leaves, batch.dtypes(self._dtype)
        group = _moves.choose(leaves, batch.places, dtypes, device).get(_moves.HOST, [])
        sources = [leaves[i] for i in group]
        wanted = dtypes and [dtypes[i] for i in group]
        transfer: Awaitable | None = None
        if is_sent := _moves.are_sent_at_once(sources):
            results = finish(sources, {}, wanted, device, True)
            transfer = self._sends.follow(sources, home)
        else:
            results = _moves.empty_like_each(sources, wanted, device)
        finished = results
        # An object's own `to` waits until the batch is due, as we cannot tell which tensors it
        # makes, and so could not hand them to another stream.
        is_late = borrows = batch.has_objects
        if not is_late and len(group) < len(leaves):
            finished = finish(leaves, dict(zip(group, results, strict=True)), dtypes, device, False)
            borrows = any(map(operator.is_, finished, leaves))
        uploaded = None if is_late else batch.around(finished)
        if not is_sent:
            transfer = self._copy(results, sources)

        def hand_over() -> object:
            self._hand_over(None, finished, home)
            if not is_late:
                return uploaded
            moved = dict(zip(group, results, strict=True))
            return batch.around(finish(leaves, moved, dtypes, device, False))

        return Upload(transfer, hand_over, is_last or (self._reuses and borrows))

    def _hand_over(self, batch: object, tensors: list[Any], home: Any) -> object:
        if (current := self._current_stream()) is not home and current != home:
            current.wait_stream(home)
            for tensor in tensors:
                if tensor.layout is torch.strided:
                    tensor.record_stream(current)
        return batch

    def _copy(self, results: list[Any], sources: list[Any]) -> _native.Transfer | None:
        self._stream = self._stream or Stream(self._device.index)
        transfer = _native.copy_tensors_async(results, sources, self._stream, True)
        if isinstance(transfer, _native.Transfer):
            return transfer
        for result, source in zip(results, sources, strict=True):
            result.copy_(source)
        return None

    def _current_stream(self) -> Any:
        """Return torch's object for it, which is slow to make; None if the device is no GPU."""
        if (handle := _moves.current_stream(self._place)) != self._handle:
            self._handle, self._current = handle, torch.cuda.current_stream(self._device)
        return self._current
