"""Tensor.to and Module.to, in one batch."""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch

from . import _moves, _own_to
from ._batches import Batch, check_floating, take_usual
from ._module_to import module_to

T = TypeVar("T")
_Tensor = torch.Tensor


def to(x: T, device: Any, dtype: torch.dtype | None = None, *, non_blocking: bool = False) -> T:
    """Return what `x.to(device, dtype)` gives, for a tensor, a module or a nested batch.

    A module is moved in place, by its own `to`. A batch is any nest of mappings, sequences, named
    tuples, dataclasses and SimpleNamespaces, and comes back in the same kinds. Entries that are the
    same view stay tied. In a module or a batch, `dtype` casts only floating tensors. In a batch:

    - An object with its own `to`, such as a graph, is moved by that. It is given `dtype` if it
      takes one; if not, the floating tensors that it moves are cast.
    - Any other object with tensors for attributes is refused, unless they are on `device`.
    - What is not torch's, such as a string or a NumPy array, passes through.

    Tensors cross between host and GPU in one batch, in the current stream. torch itself moves what
    we would not speed up or might get differently:

    - fewer than 8 tensors that are under 2 MiB in all, and moves between GPUs;
    - moves under autograd, tracing or graph capture;
    - sparse, meta and subclass tensors;
    - `non_blocking` with pinned memory or to the host;
    - casts to other than the four usual floats, and from wider types to 16-bit ones.
    """
    result: Any
    if isinstance(x, _Tensor):
        # Where torch has nothing to do either, every check before its call would show.
        if type(x) is _Tensor and x.is_cuda and dtype is None and x.device == device:
            return x
        result = _moves.move_if_large(x, device, dtype, non_blocking)
        if result is None:
            result = x.to(device, dtype, non_blocking)
    elif isinstance(x, torch.nn.Module):
        result = module_to(x, device, dtype, non_blocking)
    elif dtype is None and (usual := take_usual(x)) is not None and _moves.are_small(usual[0]):
        result = usual[1]([tensor.to(device, None, non_blocking) for tensor in usual[0]])
    else:
        check_floating(dtype)
        batch = Batch(x, device)
        dtypes = batch.dtypes(dtype)
        moved: dict[int, torch.Tensor] = {}
        if device is not None and (None in batch.places or _moves.is_worth_it(batch.leaves)):
            target = _moves.resolve(device)
            moved = _moves.move(batch.leaves, batch.places, dtypes, target, non_blocking)
        result = batch.around(finish(batch.leaves, moved, dtypes, device, non_blocking))
    return result  # type: ignore[no-any-return]


def finish(
    leaves: list[Any],
    moved: Mapping[int, torch.Tensor],
    dtypes: list[Any] | None,
    device: Any,
    non_blocking: bool,
) -> list[Any]:
    """Return the result for each leaf, moving those that have none yet."""
    results = []
    for i, leaf in enumerate(leaves):
        dtype = dtypes[i] if dtypes else None
        if i in moved:
            results.append(moved[i])
        elif isinstance(leaf, _Tensor):
            results.append(leaf.to(device, dtype, non_blocking))
        else:
            move = module_to if isinstance(leaf, torch.nn.Module) else _own_to.call
            results.append(move(leaf, device, dtype, non_blocking))
    return results
