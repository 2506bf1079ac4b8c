"""Giving memory to a module's tensors on the meta device, for a load to fill."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import nn

from .._errors import InvalidValueError
from .._files import listed
from ._memory import allocating


class _Slot(NamedTuple):
    owner: nn.Module
    attribute: str
    tensor: torch.Tensor


class Hollow:
    """In this scope those tensors are on `device`, with no values. An error puts the old back."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self._device = device
        # accelerate's offloading keeps weights elsewhere, and would put those back over ours.
        is_offloaded = any(hasattr(part, "_hf_hook") for part in module.modules())
        self._slots = {
            f"{path}.{name}" if path else name: _Slot(part, name, value)
            for path, part in module.named_modules(remove_duplicate=False)
            for held in (part._parameters, part._buffers, vars(part))
            for name, value in held.items()
            if type(value) in (torch.Tensor, nn.Parameter) and value.is_meta and not is_offloaded
        }

    def __enter__(self) -> Self:
        olds = {_identity(slot.tensor): slot.tensor for slot in self._slots.values()}
        new = {key: allocating(partial(self._like, old), self._device) for key, old in olds.items()}
        for owner, attribute, old in self._slots.values():
            setattr(owner, attribute, new[_identity(old)])
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for slot in self._slots.values() if kind else ():
            setattr(*slot)

    def _like(self, old: torch.Tensor) -> Any:
        # torch lets a checkpoint lack a BatchNorm's counter, and starts that at 0.
        new = (torch.empty_like if old.dim() else torch.zeros_like)(old, device=self._device)
        new = nn.Parameter(new, old.requires_grad) if type(old) is nn.Parameter else new
        vars(new).update(vars(old))
        return new

    def require_only(self, saved: Collection[str]) -> None:
        """Raise if any is not among those that a checkpoint can hold, or tied to one."""
        held = {_identity(slot.tensor) for name, slot in self._slots.items() if name in saved}
        self.require_none_of(n for n, s in self._slots.items() if _identity(s.tensor) not in held)

    def require_none_of(self, unfilled: Iterable[str]) -> None:
        if names := [name for name in unfilled if name in self._slots]:
            raise InvalidValueError(
                f"The checkpoint has no values for {listed(names)}, which are on the meta device. "
                "Build those on a real device, as accelerate's init_empty_weights does for buffers."
            )


def _identity(tensor: torch.Tensor) -> object:
    """Tied tensors are one object, or the same view of one storage."""
    view = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    return type(tensor), tensor.untyped_storage()._cdata, view
