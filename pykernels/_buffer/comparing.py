"""Python's questions about a buffer's values, which NumPy answers from a copy on the host."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._copy.operands import as_source
from .._errors import InvalidTypeError, our_errors
from .._interop.arrays import download, find_array
from .._native import Buffer

Result = TypeVar("Result")


def fetch(buffer: Buffer) -> NDArray[Any]:
    return download(buffer if buffer._owner is None else as_source(buffer, None), None)


def as_scalar(buffer: Buffer, convert: Callable[[NDArray[Any]], Result]) -> Result:
    if buffer.ndim != 0:
        raise InvalidTypeError(
            f"Only a 0-d buffer is a scalar, not one of shape {buffer.shape}. Index it, or use "
            "item()."
        )
    value = fetch(buffer)
    with our_errors():
        return convert(value)


def compare(relation: Callable[[Any, Any], Any], buffer: Buffer, other: object) -> Any:
    # NumPy's own arrays stay as they are, with any mask, and bytes are a string to it.
    if not isinstance(other, np.ndarray | bytes | type):
        array = find_array(other, None)
        other = other if array is None else download(array, None)
    values = fetch(buffer)
    with our_errors():
        return relation(values, other)


class ArrayFunction:
    """`__array_function__`, for the two functions that answer False if they cannot read an array.

    NumPy looks for it on the class. An instance hides it, or Dask would take a buffer for an array
    that implements all of NumPy.
    """

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        if instance is not None:
            raise AttributeError("__array_function__")
        return _call_numpy


def _call_numpy(_: Buffer, function: Any, types: Any, args: Any, options: Any) -> Any:
    def values(operand: object) -> object:
        return fetch(operand) if isinstance(operand, Buffer) else operand

    if function in (np.array_equal, np.array_equiv):
        args, options = map(values, args), {name: values(each) for name, each in options.items()}
    elif not all(issubclass(kind, Buffer | np.ndarray) for kind in types):
        return NotImplemented
    return getattr(function, "_implementation", function)(*args, **options)
