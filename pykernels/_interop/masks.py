"""NumPy's masked arrays, whose masks no buffer can hold."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidValueError


def classes() -> tuple[type, ...]:
    """Importing numpy.ma takes milliseconds, and there is no masked array until someone has."""
    masked = getattr(sys.modules.get("numpy.ma.core"), "MaskedArray", None)
    return () if masked is None else (masked,)


def check(array: NDArray[Any]) -> None:
    """Raise if any element, or any field of one, is masked."""
    if type(array) is np.ndarray or not issubclass(type(array), classes()):
        return
    # A record's mask is a record of bools.
    if np.ascontiguousarray(np.ma.getmask(array)).view(bool).any():
        raise InvalidValueError(
            "The array has masked elements, and a copy would ignore its mask. Pass "
            "`array.filled(value)` as a source, or `array.data` to ignore the mask."
        )
