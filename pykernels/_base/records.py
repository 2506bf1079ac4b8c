"""Which bytes of a record belong to its fields.

The rest are holes: padding, or the fields that a view such as `a[["x", "z"]]` leaves out. A dtype
does not say which, so a copy writes neither.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np


class Run(NamedTuple):
    """Adjacent bytes of fields, which repeat along the axes of any subarrays around them."""

    offset: int
    nbytes: int
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()


def has_holes(dtype: np.dtype[Any]) -> bool:
    return dtype.names is not None and field_runs(dtype) != (Run(0, dtype.itemsize),)


@lru_cache
def field_runs(dtype: np.dtype[Any]) -> tuple[Run, ...]:
    if dtype.subdtype is not None:
        item, shape = dtype.subdtype
        if has_holes(item):
            count, step = math.prod(shape), item.itemsize
            return tuple(
                Run(run.offset, run.nbytes, (count, *run.shape), (step, *run.strides))
                for run in field_runs(item)
            )
    # A number may have fields as well, which only name parts of it.
    if dtype.fields is None or dtype.kind != "V":
        return (Run(0, dtype.itemsize),)
    runs = {
        run._replace(offset=offset + run.offset)
        for field, offset, *_ in dtype.fields.values()
        if field.itemsize
        for run in field_runs(field)
    }
    return (*_joined([run for run in runs if not run.shape]), *(run for run in runs if run.shape))


def _joined(runs: list[Run]) -> list[Run]:
    joined: list[Run] = []
    for run in sorted(runs):
        if joined and run.offset <= joined[-1].offset + joined[-1].nbytes:
            last = joined.pop()
            run = Run(last.offset, max(last.nbytes, run.offset + run.nbytes - last.offset))
        joined.append(run)
    return joined
