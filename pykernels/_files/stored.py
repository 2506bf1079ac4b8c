"""An array as it lies in a file."""

from typing import NamedTuple, TypeAlias

from .._dtypes import Dtype

Ints: TypeAlias = tuple[int, ...]


class Element(NamedTuple):
    dtype: Dtype | str
    """A name, which NumPy and torch share, unless the file is NumPy's own."""
    itemsize: int
    problem: str = ""
    """Why no array can hold it, if none can."""

    @property
    def is_floating(self) -> bool:
        name = self.dtype if isinstance(self.dtype, str) else self.dtype.name
        return name.startswith(("float", "bfloat")) and not name.endswith("_x2")


class Stored(NamedTuple):
    element: Element
    shape: Ints
    offset: int
    nbytes: int
    strides: Ints | None = None
    """In bytes. None stands for C order."""


def c_strides(shape: Ints, itemsize: int) -> Ints:
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(extent, 1)
    return tuple(reversed(strides))
