"""The ends of the uploads that torch makes for us with `non_blocking`.

CUDA does not promise that such a copy has read a pageable source when it returns, and torch keeps
only pinned ones alive. So the sources are held, and count as unread, until an event has passed.
"""

import time
from typing import Any

import torch

# An idle stream passes an event within this many queries. After them the wait sleeps.
_QUICK_QUERIES = 32
_NAP_SECONDS = 1e-4

# Each is here until it is seen to have ended, so that an interrupt frees no source too soon.
_unfinished: dict["Send", list[Any]] = {}


class Send:
    __slots__ = ("_spare", "event")

    def __init__(self, event: Any, spare: list[Any]) -> None:
        self.event, self._spare = event, spare

    def wait(self, _stream: None, /) -> None:
        """It polls, since Event.synchronize would not hear Ctrl-C."""
        if self not in _unfinished:
            return
        queries = 0
        while not self.event.query():
            if (queries := queries + 1) > _QUICK_QUERIES:
                time.sleep(_NAP_SECONDS)
        _unfinished.pop(self, None)
        self._spare.append(self.event)


class Sends:
    """Those to one device."""

    def __init__(self) -> None:
        self._spare: list[Any] = []
        for send in list(_unfinished):
            if send.event.query():
                _unfinished.pop(send, None)

    def follow(self, sources: list[Any], stream: Any) -> Send | None:
        """Return the end of the uploads just queued in `stream`, which is None with no GPU."""
        if stream is None or not sources:
            return None
        event = self._spare.pop() if self._spare else torch.cuda.Event()
        event.record(stream)
        _unfinished[send := Send(event, self._spare)] = sources
        return send
