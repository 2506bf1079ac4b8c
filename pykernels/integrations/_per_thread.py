"""Frees of other libraries' blocks, whose last owner cannot try again if one fails.

CUDA's per-thread stream needs care: its one handle names a different stream in each thread.
"""

import threading
from typing import Any

from .._base.stream_handles import PER_THREAD_STREAM, UNKNOWN_STREAM
from .._cffi import ffi, lib


class _PerThread(threading.local):
    # Bound here, since the module's names may be gone when the last arrays die.
    stream = ffi.cast("pk_stream", PER_THREAD_STREAM)
    _unknown = ffi.cast("pk_stream", UNKNOWN_STREAM)
    _legacy, _lib = ffi.NULL, lib

    def __init__(self) -> None:
        self.token = object()  # unlike a thread's id, it never passes to a later thread

    def free(self, block: Any, stream: Any, user: object = None) -> int:
        """Free a block and return the status. `user` is the token of its thread, if known."""
        # The legacy stream waits for every thread's stream, so it stands in for another's.
        elsewhere = stream == self.stream and user is not self.token
        status = elsewhere and self._lib.pk_record_stream(block, self._legacy)
        # This last one needs no driver: the block returns after a later device-wide fence.
        return int(
            (status or self._lib.pk_free(block, stream)) and self._lib.pk_free(block, self._unknown)
        )


per_thread = _PerThread()
