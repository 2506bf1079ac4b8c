"""Objects in a batch that have their own `to`, which alone knows what must stay on the host."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from ._underneath import Underneath

# These methods of transformers' mappings only move each tensor. As mappings, their tensors can
# cross in one batch, and ahead of their use.
_SAME_AS_OURS = frozenset({"BatchEncoding.to", "BatchFeature.to"})

# A container's `to` may be written as pkt.to(self), and then asks us to move its items.
_running: ContextVar[object] = ContextVar("running", default=None)


def moves_itself(obj: object) -> bool:
    method = getattr(type(obj), "to", None)
    # An array's `to`, as of astropy's quantities, converts units.
    if not callable(method) or isinstance(obj, np.ndarray):
        return False
    if getattr(method, "__qualname__", None) in _SAME_AS_OURS:
        return not method.__module__.startswith("transformers.")
    return obj is not _running.get()


def call(obj: Any, device: Any, dtype: torch.dtype | None, non_blocking: bool) -> Any:
    """Return `obj.to(device)`, with those of the other arguments that it takes."""
    wanted = {"dtype": dtype, "non_blocking": non_blocking}
    options = {name: value for name, value in wanted.items() if value and takes(obj.to, name)}
    token = _running.set(obj)
    try:
        with Underneath(None if "dtype" in options else dtype):
            moved = obj.to(device, **options)
    finally:
        _running.reset(token)
    return obj if moved is None else moved


def takes(method: Callable[..., object], keyword: str) -> bool:
    try:
        inspect.signature(method).bind_partial(**{keyword: None})
    except (TypeError, ValueError):
        return False
    return True
