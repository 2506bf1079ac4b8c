"""The sources of copies that are not simply arrays: values on the host, and whole batches."""

from collections.abc import Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _native
from .._base import containers
from .._base.dtypes import Dtype, as_dtype, is_open, parse_dtype
from .._base.stream_handles import StreamLike
from .._base.trees import Rebuild, take_apart
from .._cffi import lib
from .._errors import InvalidTypeError, our_errors
from .._interop import masks, tensors
from .._interop.arrays import End, download, find_array

_NUMBERS = frozenset({bool, int, float, complex})
# These are never arrays, though they may have, or seem to have, one of the protocols.
_NO_ARRAYS = (bytes, np.generic, type, *containers.BUILT_IN)
_take_plain = partial(_native.take_apart, None)


def as_source(obj: object, stream: StreamLike) -> End:
    """Like find_array, but numbers, lists and the like become a NumPy array."""
    array = find_array(obj, stream)
    return host_values(obj, None, stream) if array is None else array


def take_arrays(tree: object, stream: StreamLike) -> tuple[list[End], Rebuild]:
    """Return the arrays of a batch as sources, and a function that makes it around others."""

    def take(leaf: object) -> End | None:
        if isinstance(leaf, _NO_ARRAYS):
            return None
        if (source := find_array(leaf, stream)) is not None:
            return source
        if _has_values(leaf):
            return host_values(leaf, None, stream)
        if (name := containers.hidden_in(leaf, _has_values)) is not None:
            raise InvalidTypeError(
                f"A {type(leaf).__name__} has array data in `{name}`, which would be left behind. "
                "Pass its arrays in a dict or a dataclass, or keep it out of the batch."
            )
        return None

    return take_apart(tree, take, _take_plain)


def _has_values(obj: object) -> bool:
    kind = type(obj)
    is_array = hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")
    return is_array and not isinstance(obj, np.generic)


def host_values(values: Any, dtype: DTypeLike | None, stream: StreamLike) -> NDArray[Any]:
    """Return numpy.asarray(values, dtype), but refuse mappings and masks, and fetch tensors."""
    return values_as(values, checked_dtype(dtype), stream)


def checked_dtype(spec: DTypeLike | None) -> Dtype | None:
    """Return the dtype to ask NumPy for, which may leave its length or unit open."""
    if spec is None:
        return None
    if (numeric := _native.numeric_dtype(spec)) is not None:
        return numeric
    dtype = parse_dtype(spec)
    return dtype if is_open(dtype) else as_dtype(dtype)


def values_as(values: Any, dtype: Dtype | None, stream: StreamLike) -> NDArray[Any]:
    """Like host_values, for a dtype that has been checked."""
    is_plain = _native.only_scalars(values)
    return plain_values(values if is_plain else _readable(values, stream), dtype)


def plain_values(values: Any, dtype: Dtype | None) -> NDArray[Any]:
    """Like values_as, for values already known to hold no mapping, mask or tensor."""
    with our_errors():
        return np.asarray(values, dtype)


def _readable(values: object, stream: StreamLike) -> object:
    kinds = _types_in(values)
    for kind in kinds:
        if issubclass(kind, Mapping) and not hasattr(kind, "__array__"):
            raise InvalidTypeError(
                f"A {kind.__name__} is a mapping, not an array's values. Pass its arrays one by "
                "one, or give it to to_device as the whole argument."
            )
    special = (*masks.classes(), *tensors.classes())
    if not any(issubclass(kind, special) for kind in kinds):
        return values

    def take(leaf: object) -> End | None:
        return find_array(leaf, stream) if isinstance(leaf, special) else None

    arrays, rebuild = take_apart(values, take)
    return rebuild([download(array, stream) for array in arrays])


def _types_in(values: object) -> set[type]:
    """Return the types in nested sequences, with no Python call for each number or list."""
    found: set[type] = set()
    level: list[Any] = [(values,)]
    for _ in range(lib.PK_MAX_DIMS + 1):
        kinds = set(map(type, chain.from_iterable(level)))
        found |= kinds
        nesting = set(filter(containers.is_nesting_sequence, kinds - _NUMBERS))
        if not nesting:
            break
        # By identity, or a list that holds itself twice would double at each level.
        inner = {id(item): item for item in chain.from_iterable(level) if type(item) in nesting}
        level = list(inner.values())
    return found
