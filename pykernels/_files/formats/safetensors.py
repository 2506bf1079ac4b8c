"""The header of a .safetensors file: its length in 8 bytes, then JSON. The data follows."""

import json
import math
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ..._cffi import lib
from ..._errors import InvalidTypeError, InvalidValueError
from ..contents import Contents
from ..errors import bad_file, brief
from ..stored import Element, Ints, Stored

MAX_HEADER_BYTES = 100_000_000
_METADATA = "__metadata__"
TIED = "pykernels.tied:"
"""Begins a key of the metadata that ends in a name which was left out. Its value is the name under
which the same array is stored."""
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
_OFFSET = "(?:0|[1-9][0-9]{0,17}+)"
_COMPACT_ENTRY = re.compile(
    r'"([^"\\\x00-\x1f]*+)":\{("dtype":"\w++","shape":\[[0-9,]*+\]),'
    rf'"data_offsets":\[({_OFFSET},{_OFFSET})\]\}}'
)
_COMPACT_HEAD = re.compile(r'\{(?:"__metadata__":(\{(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+\}),)?')
_CODES = {name: code for code, (_, name) in _TYPES.items() if name}


def read_header(fd: int, path: str, size: int, first: bytes) -> tuple[Contents, dict[str, str]]:
    """Return the arrays in the order of their data, and the metadata. The file begins `first`."""
    length = int.from_bytes(first[:8], "little")
    if length > MAX_HEADER_BYTES:
        raise bad_file(path, f"its header has {length:,} bytes; the most is {MAX_HEADER_BYTES:,}")
    start = 8 + length
    if start > size:
        raise bad_file(path, f"it is cut off within its header, after {size:,} bytes")
    try:
        header = first[8:start] if start <= len(first) else os.pread(fd, length, 8)
        arrays, metadata, end = _parse(header.decode(), start)
    except _Malformed as error:
        raise bad_file(path, str(error)) from None
    except (ValueError, RecursionError) as error:
        raise bad_file(path, f"its header is not JSON ({str(error)[:100]})") from None
    if end > size:
        raise bad_file(path, f"it is cut off: it has {size:,} bytes, and its header needs {end:,}")
    if end < size:
        raise bad_file(path, f"it has {size - end:,} bytes after its last tensor")
    return _with_tied_names(arrays, metadata)


def _with_tied_names(arrays: Contents, metadata: dict[str, str]) -> tuple[Contents, dict[str, str]]:
    ties = {key.removeprefix(TIED): name for key, name in metadata.items() if key.startswith(TIED)}
    if not ties:
        return arrays, metadata
    # Another tool may have added or dropped tensors, and kept the metadata.
    tied = {name: arrays[kept] for name, kept in ties.items() if kept in arrays}
    in_order = sorted({**tied, **arrays}.items(), key=lambda item: item[1].offset)
    rest = {key: text for key, text in metadata.items() if not key.startswith(TIED)}
    return Contents.of(dict(in_order)), rest


class _Malformed(Exception):
    pass


class _Columns(NamedTuple):
    """A header's JSON, not yet checked. A checkpoint has thousands of tensors, in a few forms."""

    metadata: Any
    names: list[str]
    keys: list[str]
    """Each tensor's dtype and shape, as the inside of a JSON object."""
    offsets: list[int]
    """Each tensor's begin, and then its end."""


def _parse(text: str, start: int) -> tuple[Contents, dict[str, str], int]:
    """Check a header, and return its arrays, its metadata and where the last one ends."""
    metadata, names, keys, offsets = _columns(text)
    if not _is_metadata(metadata):
        raise _Malformed("its metadata is not a map of strings")
    forms, numbers = list[Stored](), dict.fromkeys(keys, 0)
    for key in numbers:
        numbers[key] = len(forms)
        try:
            forms.append(_form(key))
        except _Malformed as error:
            raise _Malformed(f"the tensor {brief(names[keys.index(key)])} {error}") from None
    form_numbers = [numbers[key] for key in keys]
    begins, ends = offsets[0::2], offsets[1::2]
    if begins[1:] != ends[:-1]:
        order = sorted(range(len(names)), key=list(zip(begins, ends, strict=True)).__getitem__)
        names = [names[row] for row in order]
        begins, ends, form_numbers = (
            [column[row] for row in order] for column in (begins, ends, form_numbers)
        )
    arrays = Contents(names, [start + begin for begin in begins], form_numbers, forms)
    reached = [0, *accumulate(arrays.sizes)]
    if begins != reached[:-1] or ends != reached[1:]:
        raise _misplaced(arrays, begins, ends, reached)
    return arrays, metadata or {}, start + reached[-1]


def _misplaced(arrays: Contents, begins: list[int], ends: list[int], due: list[int]) -> _Malformed:
    """Name the first tensor that does not begin and end where it is due to."""
    row = next(
        n for n, span in enumerate(zip(begins, ends, strict=True)) if [*span] != due[n : n + 2]
    )
    begin, end, nbytes = begins[row], ends[row], arrays.at(row).nbytes
    if begin < 0 or end - begin != nbytes:
        fault = f"needs {nbytes:,} bytes, unlike its offsets {[begin, end]}"
    else:
        fault = "overlaps another" if begin < due[row] else "comes after a hole"
    return _Malformed(f"the tensor {brief(arrays.names[row])} {fault}")


def _columns(text: str) -> _Columns:
    """Decode the JSON, as json.loads does."""
    # An object for each tensor makes a load of small ones half as long again. So where all entries
    # are spelled as the usual writers do, with only metadata before them, a pattern lifts them out.
    parts = _COMPACT_ENTRY.split(text)
    (before, *commas), names, keys, pairs = (parts[i::4] for i in range(4))
    if (
        len({_METADATA, *names}) > len(names) > 0
        and (head := _COMPACT_HEAD.fullmatch(before))
        and commas.pop().rstrip(" ") == "}"
        and set(commas) <= {","}
    ):
        offsets = np.fromstring(",".join(pairs), np.int64, sep=",").tolist()
        return _Columns(head[1] and json.loads(head[1]), names, keys, offsets)
    header = json.loads(text)  # an object, as the file was recognized by its brace
    metadata, keys, spelled = header.pop(_METADATA, None), [], dict[str, str]()
    numbers: list[int] = []
    for name, entry in header.items():
        match entry:
            case {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]} if (
                type(begin) is type(end) is int
            ):
                if (quick := repr((dtype, shape))) not in spelled:
                    spelled[quick] = json.dumps({"dtype": dtype, "shape": shape})[1:-1]
                keys.append(spelled[quick])
                numbers += begin, end
            case _:
                raise _Malformed(f"the tensor {brief(name)} lacks a dtype, shape or offsets")
    if max(map(abs, numbers), default=0) >= 2**62:
        raise _Malformed("the sum of its tensors' sizes overflows")
    return _Columns(metadata, list(header), keys, numbers)


@lru_cache(1024)  # the shards of a model have the same few
def _form(key: str) -> Stored:
    code, extents = json.loads(f"{{{key}}}").values()
    if type(code) is not str or code not in _TYPES:
        raise _Malformed(f"has the unknown dtype {brief(code)}")
    if type(extents) is not list or {*map(type, extents)} - {int} or min([0, *extents]) < 0:
        raise _Malformed(f"has the shape {brief(extents)}")
    if len(extents) > lib.PK_MAX_DIMS:
        raise _Malformed(f"has {len(extents)} dimensions; the most is {lib.PK_MAX_DIMS}")
    (bits, name), shape = _TYPES[code], tuple(extents)
    if math.prod(filter(None, shape)) * bits >= 2**63:
        raise _Malformed(f"has the shape {brief(extents)}, whose size overflows")
    nbytes, spare = divmod(math.prod(shape) * bits, 8)
    if spare:
        raise _Malformed("does not fill whole bytes")
    if name is None or (name == _PACKED and shape[-1] % 2):
        problem = f"packs its {code} elements as no array can"
        return Stored(Element("uint8", 1, problem), shape, 0, nbytes)
    if name == _PACKED:
        shape = (*shape[:-1], shape[-1] // 2)
    return Stored(Element(name, max(bits // 8, 1)), shape, 0, nbytes)


def _is_metadata(metadata: object) -> bool:
    if metadata is None or not isinstance(metadata, Mapping):
        return metadata is None
    return all(isinstance(text, str) for pair in metadata.items() for text in pair)


def check_metadata(metadata: object) -> None:
    if not _is_metadata(metadata):
        raise InvalidTypeError("`metadata` must map strings to strings.")


def make_header(
    arrays: Mapping[str, tuple[Element, Ints]], metadata: Mapping[str, str] | None
) -> tuple[bytes, dict[str, int]]:
    """Return the header, and each array's offset. The widest come first, so all are aligned."""
    check_metadata(metadata)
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
