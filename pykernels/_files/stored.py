"""An array as it lies in a file."""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from .._base.dtypes import Dtype

Ints: TypeAlias = tuple[int, ...]


class Element(NamedTuple):
    dtype: Dtype | str
    """A name, which NumPy and torch share, unless the file is NumPy's own."""
    itemsize: int
    problem: str = ""
    """Why no array can hold it, if none can."""

    @property
    def name(self) -> str:
        return name_of(self.dtype)

    @property
    def is_floating(self) -> bool:
        return self.name.startswith(("float", "bfloat")) and not self.name.endswith("_x2")

    @property
    def is_swapped(self) -> bool:
        return not isinstance(self.dtype, str) and not self.dtype.isnative


@lru_cache
def name_of(dtype: Hashable) -> str:
    """Return the name that NumPy and torch share, given either's dtype, or that name."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


class Stored(NamedTuple):
    element: Element
    shape: Ints
    offset: int
    nbytes: int
    strides: Ints | None = None
    """In bytes. None stands for C order."""


@lru_cache(1024)
def c_strides(shape: Ints, itemsize: int) -> Ints:
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(extent, 1)
    return tuple(reversed(strides))
