"""Reading a loader ahead of its consumer, while the batches are uploaded. Both prefetches use it.

There is no thread here. Each request for a batch first advances the loader and starts uploads until
`depth` batches are ahead, and then waits for the oldest. A loader's error is kept back until the
batches before it have been handed over.
"""

import gc
import operator
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import CellType
from typing import Any, Protocol

from .._errors import Error, InvalidValueError, our_errors


class Awaitable(Protocol):
    def wait(self, stream: None, /) -> object:
        """Return once the batch's sources have been read, as Transfer.wait does."""


@dataclass(slots=True)
class Upload:
    transfer: Awaitable | None
    hand_over: Callable[[], object]
    """Gives the batch, once the transfer has ended."""
    holds_loader: bool = False
    """The loader must not be advanced until the consumer asks for the batch after this one."""


def parse_depth(depth: int) -> int:
    with our_errors():
        depth = operator.index(depth)
    if depth < 1:
        raise InvalidValueError(f"The depth must be at least 1, not {depth}.")
    return depth


def shows_position(loader: object) -> bool:
    """Say whether the program can ask a loader, or one that it wraps, how far it has come.

    Such a loader must not be read ahead. A checkpoint of its `state_dict` would skip the batches
    that nobody has used, and accelerate would step the optimizer and trim its metrics too soon.
    """
    waiting, seen = [loader], set()
    while waiting:
        part = waiting.pop()
        # The state of a torch module, such as a Sequential of transforms, is not a position.
        if id(part) in seen or hasattr(type(part), "named_parameters"):
            continue
        seen.add(id(part))
        if hasattr(part, "state_dict") or hasattr(type(part), "end_of_dataloader"):
            return True
        waiting += (inner for inner in _held_by(part) if isinstance(inner, Iterable | CellType))
    return False


def _held_by(part: object) -> Iterable[object]:
    """A generator, a closure's cell and the likes of `map` have no attributes, yet hold things."""
    if hasattr(part, "__dict__"):
        return vars(part).values()
    if isinstance(part, map | zip):  # these keep their iterators in a tuple
        return gc.get_referents(*(held for held in gc.get_referents(part) if type(held) is tuple))
    return gc.get_referents(part) if isinstance(part, Iterator | CellType) else ()


def look_ahead(
    loader: Iterator[object], depth: int, start: Callable[[object], Upload], reuses: bool
) -> Generator[Any, None, None]:
    """A loader that `reuses` its memory is advanced only once its previous batch has been read."""
    uploads = _Uploads(loader, depth, start, reuses)
    try:
        while uploads.advance():
            yield uploads.take()  # in no variable, so that the caller's drop frees it
    except (Exception, GeneratorExit):
        raise
    except BaseException:
        uploads.abandon()  # after Ctrl-C, wherever it arrived, closing must not wait in its turn
        raise
    finally:
        uploads.close()


class _Uploads:
    """The batches ahead of the consumer."""

    def __init__(
        self, loader: Iterator[object], depth: int, start: Callable[[object], Upload], reuses: bool
    ) -> None:
        self._ahead: deque[Upload] = deque()
        self._loader: Iterator[object] | None = loader
        self._depth = depth
        self._start = start
        self._reuses = reuses
        self._errors: list[Exception] = []

    def advance(self) -> bool:
        """Top up, and say whether there is a batch. An error comes after the batches before it."""
        try:
            while self._loader is not None and len(self._ahead) <= self._depth:
                if self._ahead and self._ahead[-1].holds_loader:
                    break
                if self._reuses and self._ahead and self._ahead[-1].transfer is not None:
                    self._ahead.append(_finished(self._ahead.pop()))
                try:
                    batch = next(self._loader)
                except StopIteration:
                    self._loader = None
                else:
                    self._ahead.append(self._start(batch))
        except Exception as error:
            self._loader = None
            self._errors.append(error)
        if self._errors and not self._ahead:
            raise self._errors.pop()
        return bool(self._ahead)

    def take(self) -> object:
        try:
            upload = _finished(self._ahead.popleft())
        except Exception as error:
            if not isinstance(error, Error):  # a signal handler's, such as a time-out
                self.abandon()
            raise
        return upload.hand_over()

    def abandon(self) -> None:
        """A transfer that is dropped holds its ends until it is over."""
        self._ahead.clear()

    def close(self) -> None:
        self._loader = None
        self._errors.clear()
        while self._ahead:
            with suppress(Error):  # of a batch that nobody has asked for
                _finished(self._ahead.pop())


def _finished(upload: Upload) -> Upload:
    if upload.transfer is not None:
        upload.transfer.wait(None)
    return upload
