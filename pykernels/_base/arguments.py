"""Arguments that are counts, offsets or shapes."""

import operator
import reprlib
from typing import Any

from .._cffi import lib
from .._errors import InvalidTypeError, InvalidValueError

_MAX_SIZE = 2**64 - 1
_MAX_BATCH = lib.PK_MAX_BATCH  # torch.compile traces check_length, and fails on a use of `lib`


def parse_count(name: str, value: object, expected: str = "an integer") -> int:
    if value is None:
        return 0
    number = _integer(name, value, expected)
    if not 0 <= number <= _MAX_SIZE:
        raise InvalidValueError(f"`{name}` is from 0 to 2**64 - 1, not {_brief(number)}.")
    return number


def parse_offset(name: str, value: object) -> int:
    """Read an integer of either sign."""
    number = _integer(name, value, "an integer")
    if abs(number) > _MAX_SIZE // 2:
        raise InvalidValueError(f"`{name}` must fit 64 bits, unlike {_brief(number)}.")
    return number


def parse_axes(name: str, values: object) -> tuple[int, ...]:
    """Read a stored shape, or strides."""
    if not isinstance(values, tuple | list):
        raise InvalidTypeError(f"`{name}` is a tuple of integers, not {_brief(values)}.")
    check_dimensions(len(values))
    return tuple(parse_offset(f"{name}[{axis}]", value) for axis, value in enumerate(values))


def check_dimensions(count: int) -> None:
    if count > lib.PK_MAX_DIMS:
        raise InvalidValueError(f"An array has at most {lib.PK_MAX_DIMS} dimensions.")


def check_length(count: int) -> None:
    if count > _MAX_BATCH:
        raise InvalidValueError(f"A batch may have up to {_MAX_BATCH} arrays.")


def _integer(name: str, value: Any, expected: str) -> int:
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise InvalidTypeError(f"`{name}` is {expected}, not {_brief(value)}.")


def _brief(value: object) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:
        return "a number of thousands of digits"
