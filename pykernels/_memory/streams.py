"""Streams, and waiting for them."""

from typing import Self

from .. import _native
from .._base.devices import DeviceLike
from .._cffi import lib
from .._runtime import check


class Stream(_native.Stream):
    """A CUDA stream on `device`, or the current one. It does not wait for the default stream.

    It is closed at the end of a `with`, or when it is dropped. Its buffers stay valid.
    """

    __slots__ = ("__weakref__",)

    def __enter__(self) -> Self:
        _native.handle_of(self)  # raises if closed
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._closed else f"{self.handle:#x}"
        return f"<pykernels.Stream on device {self.device}, {state}>"


def synchronize(device: DeviceLike = None) -> None:
    """Wait for all work on `device`, or the current one. Not for use during a graph capture.

    In this and every other wait for queued work, the main thread hears Ctrl-C within 20 ms, and the
    work goes on. Bytes that are already being copied are finished first, as is the end of a
    workspace's scope.
    """
    _native.synchronize(device)
    _native.release_transfers()


def warm_up(device: DeviceLike = None) -> None:
    """Do now what the first copies on `device` would: load the kernels and pin the staging slots.

    The driver loads kernels only once the whole device is idle, so call this before other work.
    """
    check(lib.pk_warm_up(_native.device_number(device)))
