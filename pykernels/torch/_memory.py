"""New tensors, from torch's own allocator."""

from collections.abc import Callable
from typing import TypeVar

import torch

from .._memory.pools import trim_all

T = TypeVar("T")


def allocating(make: Callable[[], T], device: torch.device) -> T:
    """Return make(). If torch runs out of memory, our pools' idle memory is offered to it."""
    try:
        return make()
    except torch.OutOfMemoryError:
        if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
            raise
    trim_all(device.index)  # out here, the failed attempt's tensors have gone
    return make()
