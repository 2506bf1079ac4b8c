"""The tensors of a nested batch, with those that are tied counted once."""

from collections.abc import Sequence
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from .. import _native
from .._base.containers import hidden_in, is_container
from .._base.trees import Rebuild, take_apart
from .._errors import InvalidTypeError
from . import _moves, _own_to

_UNCHANGING = str, bytes, Number, np.generic, Enum, PurePath
_Tensor = torch.Tensor
_is_compiling = torch.compiler.is_compiling


def check_floating(dtype: object) -> None:
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise InvalidTypeError(
            f"Here `dtype` casts the floating tensors, so it must be one of torch's "
            f"floating types, not {dtype!r}."
        )


def take_usual(tree: object, levels: int = 8) -> tuple[list[Any], Rebuild] | None:
    """Take apart plain containers of tensors and scalars. torch.compile could not trace this."""
    return None if _is_compiling() else _native.take_apart(_Tensor, tree, levels)


class Batch:
    """`leaves` are tensors, and objects with their own `to`, such as modules."""

    def __init__(self, tree: object, device: Any) -> None:
        self._device = device
        self.has_objects = False
        """Whether it holds anything but containers, tensors and values that cannot change."""
        self._all, self._rebuild = take_apart(tree, self._take, take_usual)
        self.leaves: list[Any] = self._all
        self.places, may_be_tied = _moves.survey(self._all)
        self._firsts = _first_alike(self._all, self.places) if may_be_tied else None
        if self._firsts is not None:
            kept = [i for i, first in enumerate(self._firsts) if first == i]
            self.leaves, self.places = [self._all[i] for i in kept], [self.places[i] for i in kept]

    def _take(self, node: object) -> Any:
        if isinstance(node, torch.Tensor):
            return node
        moves_itself = _own_to.moves_itself(node)
        if moves_itself or not (is_container(node) or isinstance(node, _UNCHANGING)):
            self.has_objects = True
        if moves_itself:
            return node
        if (name := hidden_in(node, self._is_elsewhere)) is not None:
            raise InvalidTypeError(
                f"A {type(node).__name__} has tensors in `{name}`, which would be left behind. "
                "Give it a method `to(device)`, or make it a dataclass."
            )
        return None

    def _is_elsewhere(self, value: object) -> bool:
        if not isinstance(value, torch.Tensor) or self._device is None:
            return False
        return bool(value.device != _moves.resolve(self._device))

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
    """PackedSequence.to would cast its data even if those are integers."""
    values = leaf.data if isinstance(leaf, PackedSequence) else leaf
    return not isinstance(values, torch.Tensor) or bool(values.is_floating_point())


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
