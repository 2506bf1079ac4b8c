"""Copies that return before they have ended."""

import atexit
import os
from typing import final

from .. import _native
from .._base.records import has_holes
from .._base.stream_handles import StreamLike
from .single import apart_from, field_pairs, prepare


@final
class Transfer:
    """The end of a copy_async, or of one of the other calls named `async`.

    Dropping it neither waits nor cancels. The copy is finished at exit at the latest, and an error
    that no wait has raised becomes a RuntimeWarning. `os._exit` finishes none, and forked
    multiprocessing workers end that way, so wait in them. A forked child leaves its parent's copies
    alone.

    An ended copy's arrays are let go at `done` or `wait`, at any synchronize, and in the course of
    later copies.
    """

    __slots__ = ("__weakref__", "_state")

    def __init__(self, state: _native.Transfer, /) -> None:
        self._state = state

    def done(self) -> bool:
        """Say, without waiting, whether the copy has ended. One that failed has."""
        return self._state.done()

    def wait(self, stream: StreamLike = None) -> None:
        """Wait for the copy, and raise its error if it has one.

        With a `stream`, later work there follows the copy, and the host waits only if an end is in
        pageable memory.
        """
        self._state.wait(stream)

    def __repr__(self) -> str:
        return f"<pykernels.Transfer, {'done' if self.done() else 'pending'}>"


def copy_async(dst: object, src: object, *, stream: StreamLike = None) -> Transfer:
    """Start a copy after the work now in `stream`, and return without waiting for it.

    >>> result = np.empty(3)
    >>> transfer = pk.copy_async(result, pk.full(3, 2.0))
    >>> transfer.wait()
    >>> result
    array([2., 2., 2.])

    It takes what copy takes. Until the transfer is done, touch neither array except through
    pykernels. Both stay valid even if they are dropped or freed.

    Among device and pinned memory, the copy is ordinary work in the stream, and can be captured;
    wait for the graph then, since the transfer is done at once. If either array is pageable it is a
    background copy: a thread of ours makes it, and the stream does not wait for it, so such
    transfers end in any order. Your kernels and other libraries see its data only after one of:

    - Transfer.wait, Stream.synchronize on its stream, or synchronize of its device;
    - another copy of ours that touches the same bytes;
    - an export of the buffer, by any protocol, `struct` or `pointer`.

    A few rare copies do wait for the stream before this returns: a conversion that needs NumPy, a
    source that overlaps records with holes, and any background copy if no thread can be started.
    With nothing pageable, so do managed memory, a destination that overlaps itself, a strided copy
    between two devices, and one whose addresses a background copy is using.
    """
    if (state := _native.try_copy_async(dst, src, stream, "same_kind")) is not NotImplemented:
        return Transfer(state)
    target, source = prepare(dst, src, stream, "same_kind")
    if has_holes(target.dtype):
        targets, sources = field_pairs(target, apart_from(target, source, stream))
        return Transfer(_native.copy_many_async(targets, sources, stream))
    return Transfer(_native.copy_async(target, source, stream))


atexit.register(_native.finish_transfers, True)
os.register_at_fork(after_in_child=_native.forget_transfers)
