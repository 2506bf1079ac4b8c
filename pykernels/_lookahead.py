"""Reading a loader ahead of its consumer, while one batch at a time is uploaded."""

import operator
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from . import _native
from ._errors import Error, InvalidValueError, our_errors


class Upload(NamedTuple):
    transfer: _native.Transfer | None
    hand_over: Callable[[], object]
    """Gives the batch, once the transfer has ended."""


def parse_depth(depth: int) -> int:
    with our_errors():
        depth = operator.index(depth)
    if depth < 1:
        raise InvalidValueError(f"The depth must be at least 1, not {depth}.")
    return depth


def look_ahead(
    loader: Iterator[object], depth: int, start: Callable[[object], Upload]
) -> Generator[Any, None, None]:
    """The loader is advanced only once its previous batch has been read."""
    uploads = _Uploads(loader, depth, start)
    try:
        while uploads.advance():
            yield uploads.ahead.popleft()()  # in no variable, so that the caller's drop frees it
    finally:
        uploads.close()


class _Uploads:
    """The batches ahead of the consumer. Only the newest can still be on its way."""

    def __init__(
        self, loader: Iterator[object], depth: int, start: Callable[[object], Upload]
    ) -> None:
        self.ahead: deque[Callable[[], object]] = deque()
        self._loader: Iterator[object] | None = loader
        self._depth = depth
        self._start = start
        self._transfer: _native.Transfer | None = None
        self._errors: list[Exception] = []

    def advance(self) -> bool:
        """Top up, and say whether a batch is ready. An error comes after the batches before it."""
        try:
            while self._loader is not None and len(self.ahead) <= self._depth:
                self._finish_newest()
                try:
                    batch = next(self._loader)
                except StopIteration:
                    self._loader = None
                else:
                    self._transfer, hand_over = self._start(batch)
                    self.ahead.append(hand_over)
        except Exception as error:
            self._loader = None
            self._errors.append(error)
        if self._errors and not self.ahead:
            raise self._errors.pop()
        return bool(self.ahead)

    def close(self) -> None:
        with suppress(Error):  # of a batch that nobody has asked for
            self._finish_newest()
        self._loader = None
        self.ahead.clear()
        self._errors.clear()

    def _finish_newest(self) -> None:
        transfer, self._transfer = self._transfer, None
        if transfer is not None:
            try:
                transfer.wait(None)
            except BaseException:  # a signal's handler may raise, with the copy still on its way
                self.ahead.pop()
                raise
