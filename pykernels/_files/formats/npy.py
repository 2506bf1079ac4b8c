"""The header of a .npy file, by NumPy's own functions unless it is the usual kind."""

import io
import math
import re
import warnings
from functools import lru_cache

import numpy as np
from numpy.lib import format as npy_format

from ..._base.dtypes import Dtype
from ..._cffi import lib
from ..._errors import InvalidTypeError, InvalidValueError
from ..errors import bad_file, brief
from ..stored import Element, Ints, Stored, c_strides

MAGIC = npy_format.MAGIC_PREFIX
MAX_HEADER_BYTES = 10_000  # as for numpy.load
_BEFORE_HEADER = 12
ENOUGH_BYTES = _BEFORE_HEADER + MAX_HEADER_BYTES
_ALIGNMENT = 64
# What NumPy writes for plain numbers. Its own reader compiles the text, which takes longer than all
# the rest of a small load.
_EXTENT = "(?:0|[1-9][0-9]{0,17})"
_USUAL = re.compile(
    r"\{'descr': '([<>|][biufc][0-9]{1,2})', 'fortran_order': (True|False), "
    rf"'shape': \((|{_EXTENT},|{_EXTENT}(?:, {_EXTENT})+)\), \}} *\n".encode()
)


def read_header(start: bytes, path: str, size: int) -> Stored:
    """`start` is the first ENOUGH_BYTES of the file."""
    shape, fortran, dtype, offset = _parse(start, path)
    if dtype.hasobject:
        raise bad_file(path, "it holds Python objects as a pickle, which could run any code")
    if dtype.itemsize == 0 or dtype.subdtype is not None:
        raise bad_file(path, f"its dtype, {brief(dtype)}, is not one element of a known size")
    if len(shape) > lib.PK_MAX_DIMS or min(shape, default=0) < 0:
        raise bad_file(path, f"it has the shape {brief(shape)}")
    if math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise bad_file(path, f"it has the shape {brief(shape)}, whose size overflows")
    nbytes = math.prod(shape) * dtype.itemsize
    if (end := offset + nbytes) > size:
        raise bad_file(path, f"it is cut off: it has {size:,} bytes, and its header needs {end:,}")
    strides = c_strides(shape[::-1], dtype.itemsize)[::-1] if fortran else None
    return Stored(Element(dtype, dtype.itemsize), tuple(map(int, shape)), offset, nbytes, strides)


def _parse(start: bytes, path: str) -> tuple[Ints, bool, Dtype, int]:
    version = tuple(start[len(MAGIC) : len(MAGIC) + 2])
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise bad_file(path, f"it is cut off, or has the unknown .npy version {version}")
    first = version == (1, 0)
    if (length := int.from_bytes(start[8 : 10 if first else 12], "little")) > MAX_HEADER_BYTES:
        raise bad_file(path, f"its header has {length:,} bytes; the most is {MAX_HEADER_BYTES:,}")
    read = npy_format.read_array_header_1_0 if first else npy_format.read_array_header_2_0
    end = (10 if first else 12) + length
    try:
        if end <= len(start) and (usual := _USUAL.fullmatch(start, end - length, end)):
            shape = tuple(map(int, usual[3].replace(b",", b" ").split()))
            return shape, usual[2] == b"True", np.dtype(usual[1].decode()), end
        header = start[8:]
        if version == (3, 0) and end <= len(start):
            # It is 2.0 in UTF-8. NumPy has no public reader for it, but escapes mean the same.
            text = start[_BEFORE_HEADER:end].decode().encode("ascii", "backslashreplace")
            header = len(text).to_bytes(4, "little") + text
        with warnings.catch_warnings(action="ignore"):  # of a file from Python 2
            return (*read(io.BytesIO(header), max_header_size=len(header)), end)
    except Exception as error:  # its parsers raise many kinds
        raise bad_file(path, f"its header is cut off or damaged ({brief(str(error))})") from None


def make_header(element: Element, shape: Ints) -> bytes:
    try:
        dtype = np.dtype(element.dtype)
    except TypeError:
        dtype = None
    if dtype is None or dtype.isbuiltin == 2:  # from outside NumPy
        raise InvalidTypeError(f"A .npy file would lose the type {element.dtype}; use safetensors.")
    # Other dtypes can be equal, and yet be described differently.
    return (_usual_header if dtype.isbuiltin else _header)(dtype, shape)


def _header(dtype: Dtype, shape: Ints) -> bytes:
    file = io.BytesIO()
    fields = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    try:
        npy_format.write_array_header_1_0(file, fields)
    except UnicodeEncodeError:  # field names beyond Latin-1 need version 3.0
        text = repr(fields).encode()
        text += b" " * (-(_BEFORE_HEADER + len(text) + 1) % _ALIGNMENT) + b"\n"
        file.write(npy_format.magic(3, 0) + len(text).to_bytes(4, "little") + text)
    except ValueError as error:
        raise InvalidValueError(f"A .npy header cannot describe this dtype: {error}") from None
    if file.tell() > MAX_HEADER_BYTES:
        raise InvalidValueError(f"A .npy header may have up to {MAX_HEADER_BYTES:,} bytes.")
    return file.getvalue()


_usual_header = lru_cache(_header)
