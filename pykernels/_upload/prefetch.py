"""Uploading a loader's batches ahead of their use."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import DTypeLike

from .. import _native
from .._base.devices import DeviceLike
from .._base.stream_handles import StreamLike
from .._copy.operands import take_arrays
from .._errors import our_errors
from .._interop.arrays import End
from .._memory.pools import Pool, default_pool
from .._memory.streams import Stream
from .._runtime import stream_device
from .destinations import Cast, allocate_for, parse_cast
from .lookahead import Upload, look_ahead, parse_depth, shows_position

# So few bytes cross the link sooner than another thread wakes to send them.
_SMALL_BYTES = 64 << 10


def prefetch(
    batches: Iterable[object],
    depth: int = 2,
    *,
    device: DeviceLike = None,
    stream: StreamLike = None,
    dtype: DTypeLike | None = None,
    float_dtype: DTypeLike | None = None,
) -> Generator[Any, None, None]:
    """Yield each batch with its arrays on the device, while up to `depth` more are uploaded.

    >>> [batch["x"].shape for batch in pk.prefetch({"x": np.ones(n)} for n in (2, 3))]
    [(2,), (3,)]

    Each comes as to_device would give it, except that a list of numbers passes through, and any
    sequence of arrays keeps its class. The buffers are ready for, and recorded on, `stream`.

    - There is no Python thread. `batches` is advanced inside `next`, and only once its previous
      batch has been read, so it may reuse its memory.
    - A loader with a `state_dict`, or one that wraps such a loader, is not read ahead, so that a
      resume skips nothing.
    - Uploads do not wait for your kernels, unless those write their source. A pinned buffer of ours
      counts as written by the stream it was made on, so give it an idle one.
    - If dropped batches pile up behind the work in `stream`, the host runs only a batch ahead of
      it.
    - An error of the loader or of a copy is raised after the batches before it.
    - An error, `close()` or dropping the iterator waits for the pending copy, and releases the
      rest. Ctrl-C inside `next` waits for nothing.
    """
    depth = parse_depth(depth)
    handle = _native.handle_of(stream)
    cast = None if dtype is None and float_dtype is None else parse_cast(dtype, float_dtype)
    uploader = _Uploader(stream_device(handle) if device is None else device, stream, depth, cast)
    with our_errors():
        loader = iter(batches)
    reuses = type(batches) not in (list, tuple)
    return uploader.run(loader, 0 if shows_position(batches) else depth, reuses)


class _Uploader:
    def __init__(
        self, device: DeviceLike, consumer: StreamLike, depth: int, cast: Cast | None
    ) -> None:
        self._streams = [Stream(device) for _ in range(2)]
        self._consumer = consumer
        self._depth = depth
        self._cast = cast
        self._started = 0
        self._brake: Stream | None = None  # follows the consumer's work up to the batch before

    def run(self, loader: Iterator[object], ahead: int, reuses: bool) -> Generator[Any, None, None]:
        try:
            yield from look_ahead(loader, ahead, self._start, reuses)
        finally:
            for stream in filter(None, [*self._streams, self._brake]):
                stream.close()

    def _start(self, batch: object) -> Upload:
        # Whatever reads a buffer follows the stream it was made on. So the batch in use and the one
        # on its way, which are `depth` apart, never share one.
        stream = self._streams[self._started // self._depth % 2]
        sources, rebuild = take_arrays(batch, stream)
        pool = default_pool("device", stream.device)  # a batch outlasts any workspace's scope
        if self._brake:
            self._brake.synchronize()
        before = pool.memory_info()
        buffers = allocate_for(sources, self._cast, None, stream, pool)
        if self._brake or (self._started > self._depth and _is_clogged(pool, before, buffers)):
            self._brake = self._brake or Stream(stream.device)
            self._brake.wait(self._consumer)
        tree = rebuild(buffers)

        def hand_over() -> object:
            # Any sooner, and the copy would have followed the consumer's work.
            for buffer in buffers:
                buffer.record_stream(self._consumer)
            return tree

        self._started += 1
        if _is_small(sources):
            _native.copy_many(buffers, sources, stream)
            return Upload(None, hand_over)
        return Upload(_native.copy_many_async(buffers, sources, stream), hand_over)


def _is_clogged(pool: Pool, before: tuple[int, int], buffers: Sequence[_native.Buffer]) -> bool:
    """Say whether the pool grew for a batch though it had room for two.

    Dropped batches then wait for the consumer's queued work, and would pile up for as long as the
    host ran ahead of the device.
    """
    free, reserved = before
    return pool.memory_info()[1] > reserved and free >= 2 * sum(each.nbytes for each in buffers)


def _is_small(sources: list[End]) -> bool:
    """Say whether to upload them at once. A buffer may have pending work, which would hold us."""
    nbytes = 0
    for source in sources:
        nbytes += source.nbytes
        if nbytes > _SMALL_BYTES or isinstance(source, _native.Buffer):
            return False
    return True
