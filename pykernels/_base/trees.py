"""Walks nested containers, and builds them again around other leaves."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from .._errors import InvalidValueError
from . import containers
from .arguments import check_length

Leaf = TypeVar("Leaf")
Rebuild: TypeAlias = Callable[[Sequence[object]], Any]

# A list of numbers may be as deep as an array has dimensions. Each level takes two Python frames.
_MAX_DEPTH = 100
_SCALARS = frozenset({bool, int, float, complex, str, bytes, type(None)})


def take_apart(
    tree: object,
    take: Callable[[object], Leaf | None],
    takes_all: Callable[[tuple[object, ...]], bool],
) -> tuple[list[Leaf], Rebuild]:
    """Return the leaves taken from `tree`, and a function that makes the same tree around others.

    `take` is offered everything but plain lists, tuples and dicts and Python's scalars, and
    declines with None. A container that it declines is entered. One that is no list, tuple or dict
    is built anew only if something in it was taken. `takes_all` is a short cut, which says that
    `take` would return each of a container's items as it is.
    """
    walk = _Walk(take, takes_all)
    rebuild = walk.visit(tree, ())
    check_length(len(walk.leaves))
    return walk.leaves, rebuild


class _Walk(Generic[Leaf]):
    def __init__(
        self,
        take: Callable[[object], Leaf | None],
        takes_all: Callable[[tuple[object, ...]], bool],
    ) -> None:
        self.leaves: list[Leaf] = []
        self._take = take
        self._takes_all = takes_all

    def visit(self, node: object, path: tuple[int, ...]) -> Rebuild:
        """`path` has the ids of the containers around `node`."""
        start = len(self.leaves)
        if type(node) in _SCALARS:
            return lambda _: node
        if type(node) not in containers.BUILT_IN:
            if (leaf := self._take(node)) is not None:
                self.leaves.append(leaf)
                return lambda new: new[start]
            if not containers.is_container(node):
                return lambda _: node
        if id(node) in path:
            raise InvalidValueError("The container holds itself.")
        if len(path) == _MAX_DEPTH:
            raise InvalidValueError(f"Containers may be nested up to {_MAX_DEPTH} deep.")
        check_length(start)
        built_in = isinstance(node, containers.BUILT_IN)
        items, like = containers.unpack(node)
        # Long containers are nearly always of one kind, and must not cost a Python call an item.
        if items and self._takes_all(items):
            self.leaves += items
            stop = len(self.leaves)
            return lambda new: like(new[start:stop])
        if _SCALARS.issuperset(map(type, items)):
            return lambda _: like(items) if built_in else node
        path = (*path, id(node))
        parts = [self.visit(item, path) for item in items]
        if not built_in and len(self.leaves) == start:
            return lambda _: node
        return lambda new: like([part(new) for part in parts])
