"""The tensors of a nested batch, with those that are tied counted once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from .._errors import InvalidTypeError
from .._nested import take_apart
from . import _moves

# The sizes in a PackedSequence must stay on the host, which its own `to` sees to.
_MOVED_WHOLE = torch.nn.Module, PackedSequence
_LEAVES = torch.Tensor, *_MOVED_WHOLE
_USUAL = frozenset({torch.Tensor})


def check_floating(dtype: object) -> None:
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise InvalidTypeError(
            f"Here `dtype` casts the floating tensors, so it must be one of torch's "
            f"floating types, not {dtype!r}."
        )


class Batch:
    """`leaves` are tensors, modules and packed sequences."""

    def __init__(self, tree: object) -> None:
        self._all, self._rebuild = take_apart(
            tree,
            lambda leaf: leaf if isinstance(leaf, _LEAVES) else None,
            lambda items: _USUAL.issuperset(map(type, items)),
            any_container=True,
            leaf_types=_MOVED_WHOLE,
        )
        self.leaves: list[Any] = self._all
        self.places, may_be_tied = _moves.survey(self._all)
        self._firsts = _first_alike(self._all, self.places) if may_be_tied else None
        if self._firsts is not None:
            kept = [i for i, first in enumerate(self._firsts) if first == i]
            self.leaves, self.places = [self._all[i] for i in kept], [self.places[i] for i in kept]

    def dtypes(self, dtype: torch.dtype | None) -> list[Any] | None:
        if dtype is None:
            return None
        return [dtype if _is_cast(leaf) else None for leaf in self.leaves]

    def around(self, results: Sequence[Any]) -> Any:
        """Return the same structure with these in place of the leaves."""
        if self._firsts is None:
            return self._rebuild(results)
        waiting = iter(results)
        new: list[Any] = []
        by_identity: dict[int, Any] = {}
        for leaf, first in zip(self._all, self._firsts, strict=True):
            if first == len(new):
                by_identity[id(leaf)] = next(waiting)
            elif id(leaf) not in by_identity:
                unmoved = new[first] is self._all[first]
                by_identity[id(leaf)] = leaf if unmoved else new[first].detach()
            new.append(by_identity[id(leaf)])
        return self._rebuild(new)


def _is_cast(leaf: Any) -> bool:
    if isinstance(leaf, torch.nn.Module):
        return True
    return bool((leaf.data if isinstance(leaf, PackedSequence) else leaf).is_floating_point())


def _first_alike(leaves: list[Any], places: _moves.Places) -> list[int]:
    """Return for each leaf the position of the first that is the same object or the same view."""

    def key(leaf: Any, place: int | None) -> object:
        if place is None or leaf.requires_grad or not leaf.numel():
            return id(leaf)
        return place, leaf.data_ptr(), leaf.dtype, leaf.shape, leaf.stride()

    firsts: dict[object, int] = {}
    return [
        firsts.setdefault(key(*pair), i) for i, pair in enumerate(zip(leaves, places, strict=True))
    ]
