"""Python's questions about a buffer's values, which get NumPy's answers.

NumPy gives them from a copy on the host, except that a large device buffer is compared with a
number where it is.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._cffi import lib
from .._copy.operands import as_source
from .._errors import InvalidTypeError, our_errors
from .._interop.arrays import download, find_array
from .._native import Buffer

Result = TypeVar("Result")
Relation = Callable[[Any, Any], Any]

# On an H100, a download of this much takes about as long as a kernel and the wait for its answer.
_WORTH_A_KERNEL = 64 * 1024
_OUTCOMES = np.array(
    [lib.PK_OUTCOME_LESS, lib.PK_OUTCOME_EQUAL, lib.PK_OUTCOME_GREATER, lib.PK_OUTCOME_UNORDERED]
)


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


def compare(relation: Relation, buffer: Buffer, other: object) -> Any:
    # NumPy's own arrays stay as they are, with any mask, and bytes are a string to it.
    if not isinstance(other, np.ndarray | bytes | type):
        array = find_array(other, None)
        other = other if array is None else download(array, None)
    if buffer.nbytes >= _WORTH_A_KERNEL and buffer.device is not None:
        answers = _compare_on_device(relation, buffer, other)
        if answers is not None:
            return answers
    values = fetch(buffer)
    with our_errors():
        return relation(values, other)


def _compare_on_device(relation: Relation, buffer: Buffer, other: Any) -> NDArray[Any] | None:
    """Return None unless `other` is a real number, and a kernel can read the buffer.

    The kernel only tells how each element stands to the one nearest to `other`. NumPy answers for a
    sample of each outcome, so the promotion, the warnings and the errors are its own.
    """
    samples = _samples(buffer.dtype, other)
    if samples is None:
        return None
    reduces = relation is operator.contains
    with our_errors():
        truths = (operator.eq if reduces else relation)(samples, other)
    answers = np.empty(() if reduces else buffer.shape, bool)
    source = buffer if buffer._owner is None else as_source(buffer, None)
    declined = _native.try_compare(answers, source, samples[1:], int(_OUTCOMES.dot(truths)))
    return None if declined is NotImplemented else answers


def _samples(dtype: object, other: Any) -> NDArray[Any] | None:
    """Return the element nearest to a number between its two neighbours, and then NaN if any."""
    is_numpys = isinstance(other, np.generic) or (type(other) is np.ndarray and other.ndim == 0)
    number = other.item() if is_numpys and other.dtype.kind in "biuf" else other
    if type(number) not in (bool, int, float) or not (
        isinstance(dtype, np.dtype) and dtype.isnative
    ):
        return None
    floating = dtype.kind == "f" or dtype.type.__name__ == "bfloat16"
    # On its way to a float NumPy rounds such an integer, so that several elements may equal one.
    if floating != (type(number) is float) and not abs(number) < 2**53:
        return None
    if floating:
        with np.errstate(all="ignore"):
            toward = np.array([-np.inf, number, np.inf, np.nan], dtype)
            samples: NDArray[Any] = np.nextafter(toward[1], toward)
            # A thread that flushes denormals to zero cannot tell zero from its neighbours.
            distinct = not np.isfinite(samples[1]) or samples[0] < samples[1] < samples[2]
        return samples if distinct else None
    if dtype.kind not in "biu":
        return None
    count = 2 if dtype.kind == "b" else 256**dtype.itemsize
    least = -count // 2 if dtype.kind == "i" else 0
    most = least + count - 1
    nearest = min(max(int(number), least), most)
    return np.array([max(nearest - 1, least), nearest, min(nearest + 1, most), nearest], dtype)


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
