"""A quick bound on the absolute values of many floats, from their bits alone."""

import struct
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stored import Element, Stored
from .threads import in_threads

# Each type that this takes, and the struct format of one whose top bits mean the same.
FORMATS = {"float16": "<e", "bfloat16": "<f", "float32": "<f", "float64": "<d"}

# A part stays in a core's cache between its two scans.
_PART_BYTES = 1 << 20


def on_host(scratch: NDArray[Any], floats: Stored) -> float:
    """For floats in one dimension, in the machine's byte order."""
    words = np.ndarray(floats.shape, f"u{floats.element.itemsize}", scratch, floats.offset)
    return from_top_bits(words, floats.element)


def from_top_bits(words: NDArray[Any], element: Element) -> float:
    """Return the most that floats which begin with these bits can be. It may be NaN."""
    step = _PART_BYTES // words.itemsize
    jobs = [partial(_most, words[start : start + step]) for start in range(0, len(words), step)]
    layout = FORMATS[element.name]
    size = struct.calcsize(layout)
    unknown = 8 * (size - words.itemsize)
    bits = (max(in_threads(jobs, words.nbytes)) + 1 << unknown) - 1
    return float(struct.unpack(layout, bits.to_bytes(size, "little"))[0])


def _most(words: NDArray[Any]) -> int:
    """Read as signed, the largest word is the greatest value; as unsigned, the most negative."""
    signed = words.view(f"i{words.itemsize}")
    return max(int(signed.max()), int(words.max()) & ((1 << 8 * words.itemsize - 1) - 1))
