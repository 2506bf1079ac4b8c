"""The arrays of one file, in columns.

A checkpoint has thousands of tensors in a few forms. What depends on the form alone is worked out
once, since a Python step for each tensor takes longer than reading a small one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from .stored import Stored

T = TypeVar("T")


@dataclass(eq=False)
class Contents(Mapping[str, Stored]):
    names: list[str]
    offsets: NDArray[np.int64]
    form_numbers: NDArray[np.intp]
    forms: list[Stored]
    """All but the offset, which means nothing here. Each is the form of some array."""

    @staticmethod
    def of(arrays: Mapping[str, Stored]) -> "Contents":
        forms = list(arrays.values())
        offsets = np.array([stored.offset for stored in forms], np.int64)
        return Contents(list(arrays), offsets, np.arange(len(forms)), forms)

    def spread(self, by_form: Sequence[T]) -> list[T]:
        """Return each array's value, given each form's."""
        return list(np.fromiter(by_form, object, len(by_form))[self.form_numbers].tolist())

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.array([form.nbytes for form in self.forms], np.int64)[self.form_numbers]

    def names_where(self, holds: Callable[[Stored], bool]) -> list[str]:
        """Return the arrays whose form passes a test."""
        passes = np.array([holds(form) for form in self.forms], bool)[self.form_numbers]
        return [self.names[row] for row in np.flatnonzero(passes).tolist()]

    def at(self, row: int) -> Stored:
        form = self.forms[self.form_numbers[row]]
        return Stored(form.element, form.shape, int(self.offsets[row]), form.nbytes, form.strides)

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
