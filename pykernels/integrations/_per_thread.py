"""Frees on CUDA's per-thread stream, whose one handle names a different stream in each thread."""

import threading
from typing import Any

from .._base.stream_handles import PER_THREAD_STREAM
from .._cffi import ffi, lib


class _PerThread(threading.local):
    # Bound here, since the module's names may be gone when the last arrays die.
    stream = ffi.cast("pk_stream", PER_THREAD_STREAM)
    _legacy, _lib = ffi.NULL, lib

    def __init__(self) -> None:
        self.token = object()  # unlike a thread's id, it never passes to a later thread

    def free(self, block: Any, user: object = None) -> int:
        """Free a block and return the status. `user` is the token of its thread, if known."""
        # The legacy stream waits for every thread's stream, so it stands in for another's.
        status = user is not self.token and self._lib.pk_record_stream(block, self._legacy)
        return int(status or self._lib.pk_free(block, self.stream))


per_thread = _PerThread()
