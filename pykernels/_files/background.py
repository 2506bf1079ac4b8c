"""Saves that go on while the program does, each on a thread of its own.

The threads are no daemons, so Python waits for them at exit. They spend their time in the library
and in zlib, without the GIL.
"""

import os
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import final

from .._errors import DeviceError, OutOfMemoryError
from .names import checkpoint_of

# Each holds a snapshot. Two let a model and its optimizer go to two files without a wait.
_MOST_AT_ONCE = 2


class _Save:
    def __init__(self, path: str) -> None:
        self.path, self.checkpoint, self.process = path, checkpoint_of(path), os.getpid()
        self.ended = threading.Event()
        self.error: BaseException | None = None

    def run(self, held: list[Callable[[], None]]) -> None:
        """Only `held` refers to the snapshot, so that it has gone when a wait returns."""
        try:
            held.pop()()
        except BaseException as error:
            self.error = cause = error
            while cause is not None:  # even cleared frames would keep it, through their closures
                cause.__traceback__ = None
                cause = cause.__context__  # type: ignore[assignment]
        finally:
            _running.remove(self)
            self.ended.set()

    def report(self) -> None:
        if self.error is not None and self.process == os.getpid():
            message = f"The background save to {self.path!r} failed: {self.error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


_running: list[_Save] = []
_starting = threading.RLock()


@final
class PendingSave:
    """The end of a save_async.

    Dropping it neither waits nor cancels. An error that no wait has raised becomes a RuntimeWarning
    once this is dropped, or at exit. `os._exit` finishes no save, and leaves the old file.
    """

    __slots__ = ("__weakref__", "_report", "_save")

    def __init__(self, save: _Save, /) -> None:
        self._save = save
        self._report = weakref.finalize(self, save.report)

    def done(self) -> bool:
        """Say, without waiting, whether the save has ended. One that failed has."""
        return self._save.ended.is_set()

    def wait(self) -> None:
        """Wait until the checkpoint is on disk, and raise the save's error if it has one."""
        save = self._save
        if not self.done() and save.process != os.getpid():
            raise DeviceError("A save from before a fork can be awaited only in the parent.")
        save.ended.wait()
        if save.error is not None:
            self._report.detach()
            raise save.error

    def __repr__(self) -> str:
        state = "done" if self.done() else "pending"
        return f"<pykernels.torch.PendingSave to {self._save.path!r}, {state}>"


def start(path: str, snapshot: Callable[[], Callable[[], None]]) -> PendingSave:
    """Call `snapshot` once there is room, and run the function that it returns on a thread."""
    with _starting:
        await_saves(path)
        for earlier in _running[: 1 - _MOST_AT_ONCE]:
            earlier.ended.wait()
        others = list(_running)
        try:
            held = [snapshot()]
        except OutOfMemoryError:
            if not others:
                raise
            for earlier in others:
                earlier.ended.wait()
            held = [snapshot()]
        pending = PendingSave(save := _Save(path))
        # The thread keeps the handle, which so cannot report before the save has ended.
        thread = threading.Thread(target=lambda _: save.run(held), args=[pending], daemon=False)
        _running.append(save)
        if not _start(thread):
            thread.run()
        return pending


def _start(thread: threading.Thread) -> bool:
    """Once Python has begun to exit, it would not wait for a new thread."""
    try:
        if can := threading.main_thread().is_alive():
            thread.start()
    except RuntimeError:
        return False
    return can


def await_saves(path: str) -> None:
    """Wait for the background saves to this checkpoint, or into this folder."""
    for save in list(_running):
        is_inside = os.path.dirname(save.checkpoint) == os.path.realpath(path)
        if is_inside or save.checkpoint == checkpoint_of(path):
            save.ended.wait()


def _forget() -> None:
    global _starting
    _running.clear()
    _starting = threading.RLock()


os.register_at_fork(after_in_child=_forget)
