"""The arrays of one file, in columns.

A checkpoint has thousands of tensors in a few forms. What depends on the form alone is worked out
once, since a Python step for each tensor takes longer than reading a small one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TypeVar

from .stored import Stored

K = TypeVar("K")
T = TypeVar("T")


class Memo(dict[K, T]):
    """A function's answers, each worked out at first need. It is quicker to make than a cache."""

    def __init__(self, function: Callable[[K], T]) -> None:
        self._function = function

    def __missing__(self, key: K) -> T:
        self[key] = answer = self._function(key)
        return answer


@dataclass(eq=False)
class Contents(Mapping[str, Stored]):
    names: list[str]
    offsets: list[int]
    form_numbers: list[int]
    forms: list[Stored]
    """All but the offset, which means nothing here. Each is the form of some array."""

    @staticmethod
    def of(arrays: Mapping[str, Stored]) -> "Contents":
        numbers: dict[Stored, int] = {}
        form_numbers = [
            numbers.setdefault(Stored(element, shape, 0, nbytes, strides), len(numbers))
            for element, shape, _, nbytes, strides in arrays.values()
        ]
        offsets = [stored.offset for stored in arrays.values()]
        return Contents(list(arrays), offsets, form_numbers, list(numbers))

    def only(self, names: Iterable[str]) -> "Contents":
        """Return these arrays, in the order given."""
        kept, numbers = list(names), dict[int, int]()
        rows = [self._rows[name] for name in kept]
        form_numbers = [numbers.setdefault(self.form_numbers[row], len(numbers)) for row in rows]
        offsets = [self.offsets[row] for row in rows]
        return Contents(kept, offsets, form_numbers, [self.forms[number] for number in numbers])

    def spread(self, by_form: Sequence[T]) -> list[T]:
        """Return each array's value, given each form's."""
        return [by_form[number] for number in self.form_numbers]

    @property
    def sizes(self) -> list[int]:
        return self.spread([form.nbytes for form in self.forms])

    @property
    def nbytes(self) -> int:
        return sum(self.sizes)

    def names_where(self, holds: Callable[[Stored], bool]) -> list[str]:
        """Return the arrays whose form passes a test."""
        passes = [holds(form) for form in self.forms]
        return list(compress(self.names, self.spread(passes))) if any(passes) else []

    def at(self, row: int) -> Stored:
        form = self.forms[self.form_numbers[row]]
        return Stored(form.element, form.shape, self.offsets[row], form.nbytes, form.strides)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    def __getitem__(self, name: str) -> Stored:
        return self.at(self._rows[name])

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
