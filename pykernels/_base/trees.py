"""Walks nested containers, and builds them again around other leaves."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from .._errors import InvalidValueError
from . import containers
from .arguments import check_length

Leaf = TypeVar("Leaf")
Rebuild: TypeAlias = Callable[[Sequence[object]], Any]
AtOnce: TypeAlias = Callable[[object, int], tuple[list[Any], Rebuild] | None]

# A list of numbers may be as deep as an array has dimensions. Each level takes two Python frames.
_MAX_DEPTH = 100
_SCALARS = frozenset({bool, int, float, complex, str, bytes, type(None)})
# The counts of steps other than a container's, which has the number of its items: a new leaf, an
# object as it is, and a container whose items were taken at once.
_TAKE, _KEEP, _RUN = -1, -2, -3


def take_apart(
    tree: object, take: Callable[[object], Leaf | None], at_once: AtOnce | None = None
) -> tuple[list[Leaf], Rebuild]:
    """Return the leaves taken from `tree`, and a function that makes the same tree around others.

    `take` is offered everything but plain lists, tuples and dicts and Python's scalars, and
    declines with None. A container that it declines is entered. One that is no list, tuple or dict
    is built anew only if something in it was taken.

    `at_once` is a short cut for the usual trees, which must not cost a Python call an item. It
    gives the same result for one that is nested no deeper than its second argument, or None.
    """
    if at_once is not None and (whole := at_once(tree, _MAX_DEPTH)) is not None:
        return whole
    walk = _Walk(take, at_once)
    walk.visit(tree, ())
    check_length(len(walk.leaves))
    return walk.leaves, partial(_rebuild, walk.counts, walk.things)


class _Walk(Generic[Leaf]):
    """Lists the steps that build the tree again, each container's after those of its items.

    A step has a count and a thing. Closures would be simpler, but with several for each item, a
    long batch would spend most of its time in the garbage collector.
    """

    def __init__(self, take: Callable[[object], Leaf | None], at_once: AtOnce | None) -> None:
        self.leaves: list[Leaf] = []
        self.counts: list[int] = []
        self.things: list[Any] = []
        self._take = take
        self._at_once = at_once

    def visit(self, node: object, path: tuple[int, ...]) -> None:
        """`path` has the ids of the containers around `node`."""
        if type(node) in _SCALARS:
            self._add(_KEEP, node)
        elif type(node) in containers.BUILT_IN:
            self._enter(node, path)
        elif (leaf := self._take(node)) is not None:
            self.leaves.append(leaf)
            self._add(_TAKE, None)
        elif containers.is_container(node):
            self._enter(node, path)
        else:
            self._add(_KEEP, node)

    def _enter(self, node: object, path: tuple[int, ...]) -> None:
        if id(node) in path:
            raise InvalidValueError("The container holds itself.")
        if len(path) == _MAX_DEPTH:
            raise InvalidValueError(f"Containers may be nested up to {_MAX_DEPTH} deep.")
        first_leaf, first_step = len(self.leaves), len(self.counts)
        check_length(first_leaf)
        items, like = containers.unpack(node)
        whole = self._at_once(items, _MAX_DEPTH - len(path)) if self._at_once else None
        if whole is not None:
            self.leaves += whole[0]
            self._add(_RUN, (len(whole[0]), whole[1], like))
        else:
            inner = (*path, id(node))
            for item in items:
                self.visit(item, inner)
            self._add(len(items), like)
        if len(self.leaves) == first_leaf and not isinstance(node, containers.BUILT_IN):
            del self.counts[first_step:], self.things[first_step:]
            self._add(_KEEP, node)

    def _add(self, count: int, thing: object) -> None:
        self.counts.append(count)
        self.things.append(thing)


def _rebuild(counts: list[int], things: list[Any], leaves: Sequence[object]) -> Any:
    made: list[object] = []
    taken = 0
    for count, thing in zip(counts, things, strict=True):
        if count == _TAKE:
            made.append(leaves[taken])
            taken += 1
        elif count == _KEEP:
            made.append(thing)
        elif count == _RUN:
            length, items_around, like = thing
            made.append(like(items_around(leaves[taken : taken + length])))
            taken += length
        else:
            first = len(made) - count
            made[first:] = [thing(made[first:])]
    return made[0]
