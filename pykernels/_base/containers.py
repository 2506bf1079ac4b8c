"""The kinds of container: what each holds, and how to make one like it around other items.

A batch keeps its types when its arrays are replaced, yet a user's class may have any constructor.
So a new container is mostly made by copying the old one's attributes, and the original is never
changed. A mapping or sequence that cannot be rebuilt becomes a dict or a list.
"""

import array
import copy
import dataclasses
import operator
from collections import UserString, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

from .._errors import our_errors

Like: TypeAlias = Callable[[Sequence[object]], object]

BUILT_IN = (list, tuple, dict)
_OTHERS = (Mapping, Sequence, SimpleNamespace)
# Their items are characters or numbers.
_FLAT = (str, UserString, bytes, bytearray, memoryview, array.array, range)


def is_container(obj: object) -> bool:
    if isinstance(obj, BUILT_IN):
        return True
    kind = type(obj)
    holds_items = issubclass(kind, _OTHERS) or dataclasses.is_dataclass(kind)
    return holds_items and not _is_whole(kind)


def is_nesting_sequence(kind: type) -> bool:
    return issubclass(kind, Sequence) and not _is_whole(kind)


def _is_whole(kind: type) -> bool:
    """Say whether it is one value, such as a string or an array, although it has items."""
    return issubclass(kind, _FLAT) or hasattr(kind, "__array__")


def is_batch(obj: object) -> bool:
    """A sequence other than a list or tuple is no batch: it is one array, as it is to NumPy."""
    return isinstance(obj, BUILT_IN) or (is_container(obj) and not isinstance(obj, Sequence))


def hidden_in(obj: object, is_array: Callable[[object], bool]) -> str | None:
    """Return the name of an attribute with arrays that no walk reaches, as `obj` is no container.

    The attribute is an array, or a list, tuple or dict of them. Other objects are not followed,
    since through those a leaf may lead to anything in the program.
    """
    if isinstance(obj, type | ModuleType) or is_container(obj):
        return None
    for name, value in _attributes(obj).items():
        items = value.values() if isinstance(value, dict) else value
        if any(map(is_array, items if isinstance(value, BUILT_IN) else [value])):
            return name
    return None


def unpack(container: Any) -> tuple[tuple[Any, ...], Like]:
    """Return the items, and a function that makes a container of this type around others."""
    kind = type(container)
    if kind is list or kind is tuple:
        return tuple(container), kind
    if kind is dict:
        return tuple(container.values()), lambda values: dict(zip(container, values, strict=True))
    if isinstance(container, dict):
        return tuple(container.values()), partial(_dict_like, container)
    if isinstance(container, list | deque):
        return tuple(container), partial(_list_like, container)
    if isinstance(container, tuple):
        return tuple(container), partial(_tuple_like, container)
    if dataclasses.is_dataclass(kind):
        # A field with init=False may never have been set.
        names = [field.name for field in dataclasses.fields(kind) if hasattr(container, field.name)]
        values = tuple(getattr(container, name) for name in names)
        return values, partial(_dataclass_like, container, names, values)
    if isinstance(container, SimpleNamespace):
        return tuple(vars(container).values()), partial(_namespace_like, container)
    if isinstance(container, Mapping):
        held = dict(container.items())
        return tuple(held.values()), partial(_mapping_like, container, list(held))
    return tuple(container), partial(_sequence_like, container)


def _dict_like(model: dict[Any, Any], values: Sequence[object]) -> object:
    items = dict(zip(model, values, strict=True))
    try:
        result = copy.copy(model)
        for key, value in items.items():
            result[key] = value
    except TypeError:  # it is immutable
        return type(model)(items)
    if getattr(model, "__dict__", None) is model:  # its items are its attributes
        result.__dict__ = result
    return result


def _list_like(model: Any, items: Sequence[object]) -> object:
    """Copy the model and replace its items, since a subclass may have any constructor."""
    result = copy.copy(model)
    if isinstance(model, deque):
        result.clear()
        result.extend(items)
    else:
        result[:] = items
    return result


def _tuple_like(model: Any, items: Sequence[object]) -> object:
    try:
        named = tuple.__new__(type(model), items)
    except TypeError:  # a named tuple that is written in C
        return type(model)(items)
    if hasattr(model, "__dict__"):
        vars(named).update(vars(model))
    return named


def _dataclass_like(
    model: object, names: list[str], old: Sequence[object], new: Sequence[object]
) -> object:
    """__post_init__ is not run again: it may expect the old items."""
    fields = zip(names, old, new, strict=True)
    with our_errors():
        return _twin(model, {name: now for name, was, now in fields if now is not was})


def _namespace_like(model: SimpleNamespace, values: Sequence[object]) -> object:
    result = SimpleNamespace.__new__(type(model))
    vars(result).update(zip(vars(model), values, strict=True))
    return result


def _mapping_like(model: Any, keys: list[Any], values: Sequence[object]) -> object:
    items = dict(zip(keys, values, strict=True))
    for make in _ways_to_make(model, items):
        with suppress(Exception):
            result = make()
            if len(result) == len(items) and all(result[key] is items[key] for key in items):
                return result
    return items


def _sequence_like(model: Any, values: Sequence[object]) -> object:
    items = list(values)
    for make in _ways_to_make(model, items):
        with suppress(Exception):
            result = make()
            if len(result) == len(items) and all(map(operator.is_, result, items)):
                return result
    return items


def _ways_to_make(model: Any, items: dict[Any, Any] | list[Any]) -> Iterator[Callable[[], Any]]:
    """Yield guesses at a mapping or sequence of any class, whose results the caller checks.

    None assigns an item: a shallow copy would share its store with the model, which may be a file.
    """
    for name, store in _attributes(model).items():
        if isinstance(items, dict):
            if isinstance(store, dict) and store.keys() == items.keys():
                yield partial(_with_store, model, name, store, [items[key] for key in store])
        elif isinstance(store, list | tuple | deque) and len(store) == len(items):
            yield partial(_with_store, model, name, store, items)
    yield lambda: type(model)(items)
    yield lambda: type(model)(**items) if isinstance(items, dict) else type(model)(*items)


def _with_store(model: object, name: str, store: object, items: Sequence[object]) -> object:
    return _twin(model, {name: unpack(store)[1](items)})


def _twin(model: object, changes: dict[str, object]) -> object:
    """Return an instance with the model's attributes, past its constructor and its __setattr__."""
    twin = object.__new__(type(model))
    for name, value in (_attributes(model) | changes).items():
        object.__setattr__(twin, name, value)
    return twin


def _attributes(obj: object) -> dict[str, Any]:
    state: Any = object.__getstate__(obj)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, {})
    return {**(in_dict or {}), **in_slots}
