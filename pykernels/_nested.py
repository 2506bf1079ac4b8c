"""Arrays in nested lists, tuples and dicts."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._batches import check_length
from ._copy import End, as_end
from ._errors import InvalidValueError
from ._stream_like import StreamLike

CONTAINERS = (list, tuple, dict)
# A list of numbers may be as deep as an array has dimensions. Each level takes two Python frames.
_MAX_DEPTH = 100

Rebuild: TypeAlias = Callable[[Sequence[object]], Any]

_SCALARS = frozenset({bool, int, float, complex, str, bytes, type(None)})
# These have, or seem to have, one of the protocols of an array.
_NO_ARRAYS = (bytes, np.generic, type)


def take_apart(tree: object, stream: StreamLike) -> tuple[list[End], Rebuild]:
    """Return the arrays in `tree`, and a function that makes the same tree around others."""
    arrays: list[End] = []
    rebuild = _visit(tree, arrays, stream, ())
    check_length(len(arrays))
    return arrays, rebuild


def _visit(node: object, arrays: list[End], stream: StreamLike, path: tuple[int, ...]) -> Rebuild:
    """`path` has the ids of the containers around `node`."""
    start = len(arrays)
    if not isinstance(node, CONTAINERS):
        skip = type(node) in _SCALARS or isinstance(node, _NO_ARRAYS)
        array = None if skip else as_end(node, stream)
        if array is None:
            return lambda _: node
        arrays.append(array)
        return lambda new: new[start]
    if id(node) in path:
        raise InvalidValueError("The container holds itself.")
    if len(path) == _MAX_DEPTH:
        raise InvalidValueError(f"Containers may be nested up to {_MAX_DEPTH} deep.")
    check_length(start)
    items = tuple(node.values() if isinstance(node, dict) else node)
    # Long containers are nearly always of one kind, and must not cost a Python call an item.
    if _native.all_plain(items):
        arrays += items
        stop = len(arrays)
        return lambda new: _like(node, new[start:stop])
    if _SCALARS.issuperset(map(type, items)):
        return lambda _: _like(node, items)
    path = (*path, id(node))
    parts = [_visit(item, arrays, stream, path) for item in items]
    return lambda new: _like(node, [part(new) for part in parts])


def _like(model: Any, items: Sequence[object]) -> object:
    """Return a container of the model's type. A subclass may have any constructor."""
    kind = type(model)
    if kind is list or kind is tuple:
        return kind(items)
    if isinstance(model, dict):
        return _dict_like(model, dict(zip(model, items, strict=True)))
    if isinstance(model, list):
        result = copy.copy(model)
        result[:] = items
        return result
    try:
        named = tuple.__new__(kind, items)
    except TypeError:  # a named tuple that is written in C
        return kind(items)
    if hasattr(model, "__dict__"):
        vars(named).update(vars(model))
    return named


def _dict_like(model: dict[Any, Any], items: dict[Any, Any]) -> object:
    if type(model) is dict:
        return items
    try:
        result = copy.copy(model)
        for key, value in items.items():
            result[key] = value
    except TypeError:  # it is immutable
        return type(model)(items)
    if getattr(model, "__dict__", None) is model:  # its items are its attributes
        result.__dict__ = result
    return result
