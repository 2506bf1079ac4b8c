"""Copies that return before they have ended."""

import atexit
import os
from typing import final

from . import _native
from ._copy import apart_from, field_pairs, prepare
from ._records import has_holes
from ._stream_like import StreamLike


@final
class Transfer:
    """The end of a copy_async, or of one of the other calls named `async`.

    Dropping it neither waits nor cancels. The copy is finished at exit at the latest, and an error
    that no wait has raised becomes a RuntimeWarning.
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

    It takes what copy takes. Both ends are kept alive, and are not to be touched until the
    transfer is done, except through pykernels. Dtypes that only NumPy converts are converted before
    this returns.
    """
    if _native.is_plain_pair(dst, src):
        return Transfer(_native.copy_async(dst, src, stream))  # type: ignore[arg-type]
    target, source = prepare(dst, src, stream, "same_kind")
    if has_holes(target.dtype):
        targets, sources = field_pairs(target, apart_from(target, source, stream))
        return Transfer(_native.copy_many_async(targets, sources, stream))
    return Transfer(_native.copy_async(target, source, stream))


atexit.register(_native.finish_transfers, True)
os.register_at_fork(after_in_child=_native.forget_transfers)
