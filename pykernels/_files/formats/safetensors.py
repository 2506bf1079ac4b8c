"""The header of a .safetensors file: its length in 8 bytes, then JSON. The data follows."""

import json
import math
import os
import re
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from ..._cffi import lib
from ..._errors import InvalidTypeError, InvalidValueError
from ..contents import Contents
from ..errors import bad_file, brief
from ..stored import Element, Ints, Stored

MAX_HEADER_BYTES = 100_000_000
_METADATA = "__metadata__"
_PACKED = "float4_e2m1fn_x2"  # its arrays count pairs along the last axis

# The bits of an element, and the dtype's name if it has one.
_TYPES: dict[str, tuple[int, str | None]] = {
    **{f"U{bits}": (bits, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": (bits, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (bits, f"float{bits}") for bits in (16, 32, 64)},
    "BOOL": (8, "bool"),
    "BF16": (16, "bfloat16"),
    "C64": (64, "complex64"),
    "F8_E4M3": (8, "float8_e4m3fn"),
    "F8_E5M2": (8, "float8_e5m2"),
    "F8_E8M0": (8, "float8_e8m0fnu"),
    "F8_E4M3FNUZ": (8, "float8_e4m3fnuz"),
    "F8_E5M2FNUZ": (8, "float8_e5m2fnuz"),
    "F4": (4, _PACKED),
    "F6_E2M3": (6, None),
    "F6_E3M2": (6, None),
}
_USUAL_ENTRY = re.compile(
    r'"([^"\\\x00-\x1f]*+)":\{("dtype":"\w++","shape":\[[0-9,]*+\]),'
    r'"data_offsets":\[([0-9]++),(0|[1-9][0-9]{0,17})\]\}'
)
_CODES = {name: code for code, (_, name) in _TYPES.items() if name}


def read_header(fd: int, path: str, size: int) -> Contents:
    """Return the arrays in the order of their data."""
    length = int.from_bytes(os.pread(fd, 8, 0), "little")
    if length > MAX_HEADER_BYTES:
        raise bad_file(path, f"its header has {length:,} bytes; the most is {MAX_HEADER_BYTES:,}")
    start = 8 + length
    if start > size:
        raise bad_file(path, f"it is cut off within its header, after {size:,} bytes")
    try:
        text = os.pread(fd, length, 8).decode()
        arrays, end = _parse_usual(text, start) or _parse(json.loads(text), start)
    except _Malformed as error:
        raise bad_file(path, str(error)) from None
    except (ValueError, RecursionError) as error:
        raise bad_file(path, f"its header is not JSON ({str(error)[:100]})") from None
    if end > size:
        raise bad_file(path, f"it is cut off: it has {size:,} bytes, and its header needs {end:,}")
    if end < size:
        raise bad_file(path, f"it has {size - end:,} bytes after its last tensor")
    return arrays


class _Malformed(Exception):
    pass


def _parse_usual(text: str, start: int) -> tuple[Contents, int] | None:
    """Do as _parse does for a faultless header in the writers' own spelling, or return None.

    It makes no Python call for each tensor.
    """
    parts = _USUAL_ENTRY.split(text)
    (before, *commas), names, spellings, begins, ends = (parts[i::5] for i in range(5))
    if not names or commas.pop().rstrip(" ") != "}" or set(commas) - {","}:
        return None
    numbers = {one: number for number, one in enumerate(set(spellings))}
    try:
        others = json.loads(f'{before}"":0}}')
        forms = [_form(*json.loads(f"{{{one}}}").values()) for one in numbers]
    except (_Malformed, ValueError, RecursionError):
        return None
    if (
        not _is_metadata(others.pop(_METADATA, None))
        or others != {"": 0}
        or re.search(r'""\s*:', before)
    ):
        return None
    if begins != ["0", *ends[:-1]] or len({_METADATA, *names}) <= len(names):
        return None
    bounds = np.fromstring(",".join(["0", *ends]), np.int64, sep=",")
    arrays = Contents(
        names,
        start + bounds[:-1],
        np.fromiter(map(numbers.__getitem__, spellings), np.intp, len(names)),
        [Stored(element, shape, 0, nbytes) for element, shape, nbytes in forms],
    )
    return (arrays, start + int(ends[-1])) if (np.diff(bounds) == arrays.sizes).all() else None


def _parse(header: Any, start: int) -> tuple[Contents, int]:
    """Return the arrays, and where the last one ends."""
    if type(header) is not dict:
        raise _Malformed("its header is not a JSON object")
    if not _is_metadata(header.pop(_METADATA, None)):
        raise _Malformed("its metadata is not a map of strings")
    # A checkpoint has thousands of tensors, in a few forms.
    forms: dict[str, tuple[Element, Ints, int]] = {}
    latest: Any = None
    rows = []
    for name, entry in header.items():
        try:
            given, (begin, end) = (entry["dtype"], entry["shape"]), entry["data_offsets"]
            if given != latest:
                key = repr(latest := given)
                element, shape, nbytes = forms.get(key) or forms.setdefault(key, _form(*given))
            if not (type(begin) is type(end) is int and begin >= 0 and end - begin == nbytes):
                raise _Malformed(
                    f"needs {nbytes:,} bytes, unlike its offsets {brief([begin, end])}"
                )
        except _Malformed as error:
            raise _Malformed(f"the tensor {brief(name)} {error}") from None
        except (TypeError, ValueError, KeyError):
            raise _Malformed(f"the tensor {brief(name)} lacks a dtype, shape or offsets") from None
        rows.append((begin, end, name, element, shape))
    rows.sort(key=itemgetter(0, 1))
    arrays, reached = {}, 0
    for begin, end, name, element, shape in rows:
        if begin != reached:
            fault = "overlaps another" if begin < reached else "comes after a hole"
            raise _Malformed(f"the tensor {brief(name)} {fault}")
        arrays[name], reached = Stored(element, shape, start + begin, end - begin), end
    if start + reached >= 2**63:
        raise _Malformed("the sum of its tensors' sizes overflows")
    return Contents.of(arrays), start + reached


def _form(code: Any, extents: Any) -> tuple[Element, Ints, int]:
    if type(code) is not str or code not in _TYPES:
        raise _Malformed(f"has the unknown dtype {brief(code)}")
    if type(extents) is not list or not all(type(n) is int and n >= 0 for n in extents):
        raise _Malformed(f"has the shape {brief(extents)}")
    if len(extents) > lib.PK_MAX_DIMS:
        raise _Malformed(f"has {len(extents)} dimensions; the most is {lib.PK_MAX_DIMS}")
    (bits, name), shape = _TYPES[code], tuple(extents)
    if math.prod(max(extent, 1) for extent in shape) * bits >= 2**63:
        raise _Malformed(f"has the shape {brief(extents)}, whose size overflows")
    nbytes, spare = divmod(math.prod(shape) * bits, 8)
    if spare:
        raise _Malformed("does not fill whole bytes")
    if name is None or (name == _PACKED and shape[-1] % 2):
        return Element("uint8", 1, f"packs its {code} elements as no array can"), shape, nbytes
    if name == _PACKED:
        shape = (*shape[:-1], shape[-1] // 2)
    return Element(name, max(bits // 8, 1)), shape, nbytes


def _is_metadata(metadata: object) -> bool:
    if not isinstance(metadata, Mapping):
        return metadata is None
    return all(isinstance(text, str) for pair in metadata.items() for text in pair)


def make_header(
    arrays: Mapping[str, tuple[Element, Ints]], metadata: Mapping[str, str] | None
) -> tuple[bytes, dict[str, int]]:
    """Return the header, and each array's offset. The widest come first, so all are aligned."""
    if not _is_metadata(metadata):
        raise InvalidTypeError("`metadata` must map strings to strings.")
    header: dict[str, object] = {} if metadata is None else {_METADATA: dict(metadata)}
    offsets, end = {}, 0
    for name, (element, shape) in sorted(arrays.items(), key=lambda item: -item[1][0].itemsize):
        if not isinstance(name, str) or name == _METADATA:
            raise InvalidValueError(f"A tensor's name is any string but {_METADATA}, not {name!r}.")
        if element.dtype not in _CODES or (element.dtype == _PACKED and not shape):
            raise InvalidTypeError(
                f"safetensors has no type for {name!r}, a {element.dtype} array."
            )
        offsets[name], end = end, end + math.prod(shape) * element.itemsize
        extents = (*shape[:-1], 2 * shape[-1]) if element.dtype == _PACKED else shape
        code = _CODES[str(element.dtype)]
        header[name] = {"dtype": code, "shape": extents, "data_offsets": (offsets[name], end)}
    try:
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise InvalidValueError(f"A name or the metadata is not valid Unicode: {error}.") from None
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise InvalidValueError(f"A header may have up to {MAX_HEADER_BYTES:,} bytes.")
    start = 8 + len(text)
    return len(text).to_bytes(8, "little") + text, {n: start + at for n, at in offsets.items()}
