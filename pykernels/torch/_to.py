"""Tensor.to and Module.to, in one batch."""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch

from . import _moves
from ._batches import Batch, check_floating

T = TypeVar("T")

_SMALL_NUMEL = _moves.LARGE_BYTES // 16  # of the widest type


def to(x: T, device: Any, dtype: torch.dtype | None = None, *, non_blocking: bool = False) -> T:
    """Return what `x.to(device, dtype)` gives, for a tensor, a module or a nested batch.

    A module is moved in place. A batch is any nest of mappings, sequences, named tuples and
    dataclasses, and comes back in the same kinds; its other leaves pass through, and entries that
    are the same view stay tied. In a module or a batch, `dtype` casts only floating tensors.

    Tensors cross between host and GPU in one batch, in the current stream. torch itself moves what
    we would not speed up or might get differently:

    - fewer than 8 tensors that are under 2 MiB in all, and moves between GPUs;
    - moves under autograd, tracing or graph capture;
    - sparse, meta and subclass tensors;
    - `non_blocking` with pinned memory or to the host;
    - casts to other than the four usual floats, and from wider types to 16-bit ones.
    """
    result: Any
    if isinstance(x, torch.Tensor):
        result = _tensor_to(x, device, dtype, non_blocking)
    elif isinstance(x, torch.nn.Module):
        result = _module_to(x, device, dtype, non_blocking)
    else:
        check_floating(dtype)
        batch = Batch(x)
        dtypes = batch.dtypes(dtype)
        moved = _move(batch.leaves, dtypes, device, non_blocking, batch.places)
        result = batch.around(finish(batch.leaves, moved, dtypes, device, non_blocking))
    return result  # type: ignore[no-any-return]


def _move(
    tensors: list[Any],
    dtypes: list[Any] | None,
    device: Any,
    non_blocking: bool,
    places: _moves.Places | None = None,
) -> dict[int, torch.Tensor]:
    if device is None or not tensors:
        return {}
    places = places or _moves.survey(tensors)[0]
    return _moves.move(tensors, places, dtypes, _moves.resolve(device), non_blocking)


def finish(
    leaves: list[Any],
    moved: Mapping[int, torch.Tensor],
    dtypes: list[Any] | None,
    device: Any,
    non_blocking: bool,
) -> list[Any]:
    """Return the result for each leaf, moving those that have none yet."""

    def by_itself(leaf: Any, dtype: torch.dtype | None) -> Any:
        if isinstance(leaf, torch.nn.Module):
            return _module_to(leaf, device, dtype, non_blocking)
        return leaf.to(device=device, dtype=dtype, non_blocking=non_blocking)

    return [
        moved[i] if i in moved else by_itself(leaf, dtypes[i] if dtypes else None)
        for i, leaf in enumerate(leaves)
    ]


def _tensor_to(tensor: torch.Tensor, device: Any, dtype: Any, non_blocking: bool) -> torch.Tensor:
    if tensor.numel() >= _SMALL_NUMEL and (moved := _move([tensor], [dtype], device, non_blocking)):
        return moved[0]
    return tensor.to(device, dtype, non_blocking)


def _module_to(module: torch.nn.Module, device: Any, dtype: Any, non_blocking: bool) -> Any:
    if dtype is None or getattr(dtype, "is_floating_point", False):
        _move_plain_tensors(module, device, dtype, non_blocking)
    # This moves the rest, and lets a subclass's own `to` take note.
    options = {"dtype": dtype} if dtype is not None else {}
    return module.to(device, **options, **({"non_blocking": True} if non_blocking else {}))


def _move_plain_tensors(module: Any, device: Any, dtype: Any, non_blocking: bool) -> None:
    parameters = list(module.parameters())
    gradients = [p.grad for p in parameters if p.is_leaf and p.grad is not None]
    tensors = [*parameters, *gradients, *(b for b in module.buffers() if not b.requires_grad)]
    tensors = list({id(tensor): tensor for tensor in tensors}.values())
    dtypes = None
    if dtype is not None:
        dtypes = [dtype if t.is_floating_point() or t.is_complex() else None for t in tensors]
    with torch.no_grad():
        moved = {
            id(tensors[i]): new for i, new in _move(tensors, dtypes, device, non_blocking).items()
        }
    if not moved:
        return

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in moved:
            return moved.pop(id(tensor))
        cast = tensor.is_floating_point() or tensor.is_complex()
        # A parameter and its gradient must change together. Of meta, Module.to has more to say.
        return (
            tensor if tensor.is_meta else tensor.to(device, dtype if cast else None, non_blocking)
        )

    module._apply(convert)
