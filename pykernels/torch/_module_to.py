"""Module.to, with the module's tensors crossing in one batch.

The module's own `to` runs first and decides everything. torch's Module.to, if it is reached, hands
`_apply` a function that converts one tensor. For the length of the call we stand in for `_apply`,
read from that function what is asked for, and move the tensors before they are visited.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from . import _moves

Convert = Callable[[torch.Tensor], torch.Tensor]

# These convert each tensor as it stands. Any other may skip some, or change them first.
_STOCK_APPLY = nn.Module._apply, nn.RNNBase._apply


def module_to(module: nn.Module, device: Any, dtype: Any, non_blocking: bool) -> Any:
    options = {"dtype": dtype} if dtype is not None else {}
    if non_blocking:
        options["non_blocking"] = True
    # An override may pass the call on to its parts, and never reach its own `_apply`.
    parts = [module] if type(module).to is nn.Module.to else module.modules()
    parts = [part for part in parts if "_apply" not in vars(part)]
    try:
        for part in parts:
            vars(part)["_apply"] = partial(_apply, part)
        return module.to(device, **options)
    finally:
        for part in parts:
            vars(part).pop("_apply", None)


def _apply(module: nn.Module, fn: Convert, *args: Any, **kwargs: Any) -> Any:
    if getattr(fn, "__qualname__", None) == "Module.to.<locals>.convert":
        cells = zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
        asked = {name: cell.cell_contents for name, cell in cells}
        if asked["convert_to_format"] is None:
            fn = _batched(module, fn, asked["device"], asked["dtype"], asked["non_blocking"])
    return type(module)._apply(module, fn, *args, **kwargs)


def _batched(
    module: nn.Module, fn: Convert, device: Any, dtype: Any, non_blocking: bool
) -> Convert:
    """Move the tensors that are sure to be visited, and return `fn` with their results at hand."""

    def dtype_for(tensor: torch.Tensor) -> Any:
        return dtype if tensor.is_floating_point() or tensor.is_complex() else None

    sure = {id(tensor): tensor for tensor in _sure_to_be_visited(module)}
    tensors = list(sure.values())
    dtypes = None if dtype is None else list(map(dtype_for, tensors))
    with torch.no_grad():
        results = _moves.move_to(tensors, dtypes, device, non_blocking)
    moved = {id(tensors[i]): new for i, new in results.items()}

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        new = moved.pop(id(tensor), None)
        if id(tensor) not in sure and type(tensor) in (torch.Tensor, nn.Parameter):
            new = _moves.move_if_large(tensor, device, dtype_for(tensor), non_blocking)
        return fn(tensor) if new is None else new

    return convert


def _sure_to_be_visited(root: nn.Module) -> Iterator[torch.Tensor]:
    waiting = [root]
    for module in waiting:
        replaced = vars(module).get("_apply")
        if type(module)._apply not in _STOCK_APPLY or (
            replaced is not None and getattr(replaced, "func", None) is not _apply
        ):
            continue
        waiting += (child for child in module._modules.values() if child is not None)
        for parameter in module._parameters.values():
            if parameter is not None:
                yield parameter
                if parameter.is_leaf and (gradient := parameter.grad) is not None:
                    yield gradient
        # Autograd records the move of a buffer, though not that of a parameter.
        yield from (b for b in module._buffers.values() if b is not None and not b.requires_grad)
