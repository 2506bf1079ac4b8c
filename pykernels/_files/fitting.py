"""Refusing a cast that would wrap an integer, or make a finite float infinite.

Whether values fit depends on the data. Among the usual floats, the library's threads tell as they
read. An array that they do not clear, or that has another type, is read to the host and scanned.
Rounding is no fault.
"""

import math
import sys
from collections.abc import Iterable
from functools import cache, partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import OutOfRangeError
from . import pieces, transfer
from .contents import Contents, Memo
from .errors import brief
from .reading import Piece, Reader, Targets, are_usual_floats, read_runs
from .stored import name_of
from .threads import in_threads

# Small enough that a full scratch array gives a dozen threads one each.
_PIECE_BYTES = 4 << 20

# The bits of the mantissa, the exponent's bias, and the bit pattern of the largest finite value.
# They are decoded here, since NumPy lacks most, is slow on float16, and ml_dtypes is optional.
_SHORT_FLOATS = {
    "float16": (10, 15, 0x7BFF),
    "bfloat16": (7, 127, 0x7F7F),
    "float8_e4m3fn": (3, 7, 0x7E),
    "float8_e5m2": (2, 15, 0x7B),
    "float8_e4m3fnuz": (3, 8, 0x7F),
    "float8_e5m2fnuz": (2, 16, 0x7F),
    "float8_e8m0fnu": (0, 127, 0xFE),
}
_PARTS = {f"complex{2 * bits}": f"float{bits}" for bits in (16, 32, 64, 128)}


class _Cast(NamedTuple):
    target: str
    low: Any
    high: Any


def require_fit(ranges: transfer.Ranges, targets: Targets, rows: Iterable[int]) -> None:
    """Raise OutOfRangeError if a value for one of these is beyond the range of its dtype."""
    contents, casts = targets.contents, dict[int, _Cast]()
    for row in rows:
        form = contents.forms[contents.form_numbers[row]]
        if targets.as_stored[row] or not form.nbytes:
            continue
        if bounds := _narrower_range(
            form.element.name, target := name_of(targets.arrays[row].dtype)
        ):
            casts[row] = _Cast(target, *bounds)
    if not casts:
        return

    def scan(scratch: Any, waiting: list[Piece]) -> None:
        jobs = [partial(_surely_fits, scratch, piece, casts[piece.row]) for piece in waiting]
        fits = in_threads(jobs, sum(piece.packed.nbytes for piece in waiting))
        for piece in compress(waiting, (not fit for fit in fits)):
            name, cast = contents.names[piece.row], casts[piece.row]
            if (value := _find_misfit(scratch, piece, cast)) is not None:
                raise OutOfRangeError(
                    f"Cannot load {ranges.path!r}: {brief(name) if name else 'it'} holds "
                    f"{value!s}, which does not fit {cast.target}. Load it with a wider dtype."
                )

    reader = Reader(ranges, contents, host_scratch, scan)
    for row in _not_cleared(ranges, contents, casts):
        reader.read_pieces(row, None, _PIECE_BYTES)
    reader.drain()


def _not_cleared(ranges: transfer.Ranges, contents: Contents, casts: dict[int, _Cast]) -> list[int]:
    """Let the library try its casts. It also sees the gaps that are read, which do not count."""
    trials = Memo[tuple[str, str], transfer.CastRanges](
        lambda types: transfer.CastRanges(ranges, *types, kept=False)
    )
    tried = {}
    for row, cast in casts.items():
        if are_usual_floats((stored := contents.at(row)).element, cast.target):
            tried[row] = trials[stored.element.name, cast.target]
            read_runs(tried[row], pieces.runs_of(stored), 0, 0)
    for trial in trials.values():
        trial.flush()
    return [row for row in casts if row not in tried or tried[row].overflowed]


def host_scratch(nbytes: int, _device: int | None) -> tuple[Any, int]:
    array = np.empty(nbytes, np.uint8)
    return array, array.ctypes.data


def is_exact(source: str, target: str) -> bool:
    """Say whether one floating type has every value of another."""
    return target == "float64" or (target == "float32" and source in _SHORT_FLOATS)


@cache
def _narrower_range(source: str, target: str) -> tuple[Any, Any] | None:
    """Return the target's range, unless it holds all of the source's."""
    if source == target or not (given := _range(source)) or not (room := _range(target)):
        return None
    return None if room[0] <= given[0] and given[1] <= room[1] else room


def _range(name: str) -> tuple[Any, Any] | None:
    """Return the least and the greatest number that a cast keeps finite; None for no numbers."""
    name = _PARTS.get(name, name)
    if name == "float128":
        return -math.inf, math.inf
    if name in _SHORT_FLOATS:
        mantissa, _, top = _SHORT_FLOATS[name]
        largest = float(_values_by_bits(name)[top])
    elif name.startswith(("int", "uint", "float")) and not name.endswith("_x2"):
        dtype = np.dtype(name)
        owner = sys.modules[dtype.type.__module__]  # NumPy, or ml_dtypes for its rarer types
        if not name.startswith("float"):
            return int(owner.iinfo(dtype).min), int(owner.iinfo(dtype).max)
        mantissa, largest = owner.finfo(dtype).nmant, float(owner.finfo(dtype).max)
    else:
        return None
    # Anything less than half a step above the largest value is rounded down to it.
    half_step = math.ldexp(1, math.frexp(largest)[1] - int(mantissa) - 2)
    high = math.nextafter(largest + half_step, 0)
    return 0.0 if name.endswith("fnu") else -high, high


@cache
def _values_by_bits(name: str) -> NDArray[np.float64]:
    """Return the value of each bit pattern of a short float, or NaN if it is not finite."""
    mantissa, bias, top = _SHORT_FLOATS[name]
    count = 1 << (16 if top > 0xFF else 8)
    signed = not name.endswith("fnu")
    exponent, fraction = np.divmod(np.arange(count // 2 if signed else count), 1 << mantissa)
    normal = (exponent > 0) | (not signed)
    significand = fraction / (1 << mantissa) + normal
    values = np.ldexp(significand, np.where(normal, exponent, 1) - bias)
    values[top + 1 :] = np.nan
    return np.concatenate([values, -values]) if signed else values


def _numbers(scratch: Any, piece: Piece) -> tuple[NDArray[Any], NDArray[np.float64] | None]:
    """Return a piece's real numbers; or for short floats their bits, and a table of the values."""
    element, shape, offset, _, _ = piece.packed
    name, strides = element.name, pieces.strides_of(piece.packed)
    if name in _PARTS:
        name, shape, strides = _PARTS[name], (*shape, 2), (*strides, element.itemsize // 2)
    table = _values_by_bits(name) if name in _SHORT_FLOATS else None
    dtype = np.dtype(name if table is None else f"u{element.itemsize}")
    dtype = dtype.newbyteorder("S" if element.is_swapped else "=")
    return np.ndarray(shape, dtype, scratch, offset, strides), table


def _surely_fits(scratch: Any, piece: Piece, cast: _Cast) -> bool:
    """Look only at the extremes. An infinity or a NaN hides them, and gives False."""
    numbers, table = _numbers(scratch, piece)
    if table is None:
        extremes = numbers.min().item(), numbers.max().item()
    else:
        # Read as unsigned, the largest bits are the most negative value; as signed, the greatest.
        signed = numbers.view(numbers.dtype.str.replace("u", "i"))
        extremes = table[numbers.max()], table[signed.max()]
    return all(cast.low <= value <= cast.high for value in extremes)


def _find_misfit(scratch: Any, piece: Piece, cast: _Cast) -> Any:
    """Return a finite value that is out of range, or None."""
    numbers, table = _numbers(scratch, piece)
    flags: Any = ["external_loop", "buffered"]
    chunks: Any = np.nditer(numbers, flags, buffersize=1 << 16)
    for chunk in chunks:
        values = chunk if table is None else table[chunk]
        if (finite := values[np.isfinite(values)]).size:
            for value in finite.min(), finite.max():
                if not cast.low <= value.item() <= cast.high:
                    return value
    return None
