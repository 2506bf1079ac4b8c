"""Frees of other libraries' blocks, whose last owner cannot try again if one fails.

CUDA's per-thread stream needs care: its one handle names a different stream in each thread.
"""

import threading

from .._base.stream_handles import PER_THREAD_STREAM
from .._native import free_block


class _PerThread(threading.local):
    # Bound here, since the module's names may be gone when the last arrays die.
    stream, _free_block = PER_THREAD_STREAM, staticmethod(free_block)

    def __init__(self) -> None:
        self.token = object()  # unlike a thread's id, it never passes to a later thread

    def free(self, block: int, stream: int, user: object = None) -> int:
        """Free a block and return the status. `user` is the token of its thread, if known."""
        # The legacy stream waits for every thread's stream, so it stands in for another's.
        return self._free_block(block, stream, stream == self.stream and user is not self.token)


per_thread = _PerThread()
