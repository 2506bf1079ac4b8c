"""Faster copies inside the program's own code, which runs as it is written."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import _moves


class Underneath(TorchFunctionMode):  # type: ignore[misc]
    """In this scope, large calls of Tensor.to and Tensor.copy_ cross the link through our staging.

    With `float_dtype`, each Tensor.to that names no dtype casts a floating tensor to that.
    """

    def __init__(self, float_dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self._float_dtype = float_dtype

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.Tensor.to:
            return self._to(*args, **(kwargs or {}))
        is_plain_copy = func is torch.Tensor.copy_ and len(args) == 2 and not kwargs
        if is_plain_copy and _moves.copy_if_large(*args):
            return args[0]
        return func(*args, **(kwargs or {}))

    def _to(self, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        try:
            device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        except (RuntimeError, TypeError):  # it does not know `copy`, which is torch's to do anyway
            device, dtype, non_blocking, memory_format = None, None, False, None
        cast = self._float_dtype if dtype is None and tensor.is_floating_point() else None
        if memory_format is None and type(tensor) in (torch.Tensor, torch.nn.Parameter):
            moved = _moves.move_if_large(tensor, device, dtype or cast, non_blocking)
            if moved is not None:
                return moved
        moved = torch.Tensor.to(tensor, *args, **kwargs)
        return moved if cast is None else moved.to(cast)
