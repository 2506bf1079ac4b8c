"""Uploading a loader's batches ahead of their use."""

import operator
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from . import _native
from ._buffer import MemoryBuffer
from ._ends import take_arrays
from ._errors import Error, InvalidValueError, our_errors
from ._pool import default_pool
from ._runtime import stream_device
from ._stream import Stream
from ._stream_like import StreamLike
from ._uploads import Cast, allocate_for, parse_cast


def prefetch(
    batches: Iterable[object],
    depth: int = 2,
    *,
    device: int | None = None,
    stream: StreamLike = None,
    dtype: DTypeLike | None = None,
    float_dtype: DTypeLike | None = None,
) -> Generator[Any, None, None]:
    """Yield each batch with its arrays on the device, while up to `depth` more are uploaded.

    A batch is an array, or a container as to_device takes it; other leaves are passed through. The
    buffers are ready for, and recorded on, `stream`. `batches` is advanced only on the caller's
    thread, and only once its previous batch has been read, so it may reuse its memory.
    """
    with our_errors():
        depth = operator.index(depth)
    if depth < 1:
        raise InvalidValueError(f"The depth must be at least 1, not {depth}.")
    handle = _native.handle_of(stream)
    cast = None if dtype is None and float_dtype is None else parse_cast(dtype, float_dtype)
    streams = [Stream(stream_device(handle) if device is None else device) for _ in range(2)]
    with our_errors():
        loader = iter(batches)
    return _run(_Uploads(loader, depth, streams, cast), stream)


def _run(uploads: "_Uploads", stream: StreamLike) -> Generator[Any, None, None]:
    try:
        while uploads.advance():
            yield uploads.take(stream)  # in no variable, so that the caller's drop frees it
    finally:
        uploads.close()


class _Batch(NamedTuple):
    tree: object
    buffers: Sequence[MemoryBuffer]


class _Uploads:
    """The batches ahead of the consumer. Only the newest can still be on its way."""

    def __init__(
        self, loader: Iterator[object], depth: int, streams: list[Stream], cast: Cast | None
    ) -> None:
        self._loader: Iterator[object] | None = loader
        self._depth = depth
        self._streams = streams
        self._cast = cast
        self._ahead: deque[_Batch] = deque()
        self._started = 0
        self._transfer: _native.Transfer | None = None
        self._errors: list[Exception] = []

    def advance(self) -> bool:
        """Top up, and say whether a batch is ready. An error comes after the batches before it."""
        try:
            while self._loader is not None and len(self._ahead) <= self._depth:
                self._finish_newest()
                try:
                    batch = next(self._loader)
                except StopIteration:
                    self._loader = None
                else:
                    self._start(batch)
        except Exception as error:
            self._loader = None
            self._errors.append(error)
        if self._errors and not self._ahead:
            raise self._errors.pop()
        return bool(self._ahead)

    def take(self, stream: StreamLike) -> object:
        batch = self._ahead.popleft()
        # Any sooner, and the copy would have followed the consumer's work.
        for buffer in batch.buffers:
            buffer.record_stream(stream)
        return batch.tree

    def close(self) -> None:
        with suppress(Error):  # of a batch that nobody has asked for
            self._finish_newest()
        self._loader = None
        self._ahead.clear()
        self._errors.clear()
        for stream in self._streams:
            stream.close()

    def _start(self, batch: object) -> None:
        # Whatever reads a buffer follows the stream it was made on. So the batch in use and the one
        # on its way, which are `depth` apart, never share one.
        stream = self._streams[self._started // self._depth % 2]
        sources, rebuild = take_arrays(batch, stream)
        pool = default_pool("device", stream.device)  # a batch outlasts any workspace's scope
        buffers = allocate_for(sources, self._cast, None, stream, pool)
        uploaded = _Batch(rebuild(buffers), buffers)
        self._transfer = _native.copy_many_async(buffers, sources, stream)
        self._ahead.append(uploaded)
        self._started += 1

    def _finish_newest(self) -> None:
        transfer, self._transfer = self._transfer, None
        if transfer is not None:
            try:
                transfer.wait(None)
            except BaseException:  # a signal's handler may raise, with the copy still on its way
                self._ahead.pop()
                raise
