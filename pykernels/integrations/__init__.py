"""Other libraries on our pools. None of them is imported until it is named."""

import threading
from collections.abc import Callable

from .._errors import DeviceError, InvalidValueError
from .._runtime import backend
from . import _cupy

__all__ = ["install"]


def _prepare_torch() -> Callable[[], None]:
    from ..torch._allocator.install import prepare

    return prepare()


# Each checks all it can, and returns the step that makes the change. torch comes first, as its step
# alone can still be refused.
_PREPARATIONS = {"torch": _prepare_torch, "cupy": _cupy.prepare}
_installing = threading.Lock()


def install(*libraries: str) -> None:
    """Make each library, "torch" or "cupy", allocate from our default pools.

    Call it before they use the GPU. It imports only those named, and starts CUDA. A second call is
    harmless, and torch's plug-in cannot be removed. If one library cannot be changed, none is.

    Raises:
        ValueError: For no name, or an unknown one.
        ModuleNotFoundError: If the library is not installed.
        RuntimeError: If torch has started CUDA, has another plug-in, lacks CUDA or is older than
            2.9, whose frees can name the wrong stream; if CuPy's own pool has live arrays on the
            current device, or inside its `using_allocator`; and on the cpu backend.
    """
    known = " and ".join(map(repr, _PREPARATIONS))
    if not libraries:
        raise InvalidValueError(f"Name the libraries to install into; there are {known}.")
    for name in libraries:
        if not isinstance(name, str) or name not in _PREPARATIONS:
            raise InvalidValueError(f"There is no integration {name!r}; there are {known}.")
    if backend() == "cpu":
        raise DeviceError("Other libraries need GPU memory, and pykernels has the cpu backend.")
    with _installing:
        steps = [prepare() for name, prepare in _PREPARATIONS.items() if name in libraries]
        for step in steps:
            step()
