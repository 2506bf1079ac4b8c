"""NumPy dtypes in the terms of the library and of the buffer protocol."""

import importlib
import sys
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .._errors import ExchangeError, InvalidTypeError, as_our_error
from .enums import MathDomain
from .records import has_holes

Dtype: TypeAlias = np.dtype[Any]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

DTYPE_NAMES = {
    MathDomain.INT: "int32",
    MathDomain.FLOAT: "float32",
    MathDomain.DOUBLE: "float64",
    MathDomain.UNSIGNED_CHAR: "uint8",
    MathDomain.BOOL: "bool",
    MathDomain.INT8: "int8",
    MathDomain.INT16: "int16",
    MathDomain.INT64: "int64",
    MathDomain.UINT16: "uint16",
    MathDomain.UINT32: "uint32",
    MathDomain.UINT64: "uint64",
    MathDomain.HALF: "float16",
    MathDomain.BFLOAT16: "bfloat16",
    MathDomain.COMPLEX64: "complex64",
    MathDomain.COMPLEX128: "complex128",
}
_DOMAINS = {name: domain for domain, name in DTYPE_NAMES.items()}

# NumPy knows these names only once ml_dtypes has been imported.
_ML_DTYPES_PREFIXES = ("bfloat16", "float8_")

# NumPy has no such types. Each is plain bytes, in a field whose name brings the type back.
ONLY_BYTES: dict[str, Dtype] = {
    name: np.dtype([(name, f"V{size}")])
    for name, size in (("complex32", 4), ("float4_e2m1fn_x2", 1))
}


def parse_dtype(spec: DTypeLike | None) -> Dtype:
    """Return numpy.dtype(spec), knowing torch's dtypes and the names of ml_dtypes too."""
    if isinstance(spec, np.dtype):
        return spec
    if isinstance(spec, str) and spec.startswith(_ML_DTYPES_PREFIXES):
        try:
            importlib.import_module("ml_dtypes")
        except ImportError:
            raise InvalidTypeError(f"The dtype {spec} needs the package ml_dtypes.") from None
    if _is_torchs(spec):
        name = str(spec).removeprefix("torch.")
        return ONLY_BYTES[name] if name in ONLY_BYTES else parse_dtype(name)
    try:
        return np.dtype(spec)
    except Exception as error:
        raise as_our_error(error) from None


def _is_torchs(spec: object) -> bool:
    return isinstance(spec, getattr(sys.modules.get("torch"), "dtype", ()))


def is_constant(spec: object) -> bool:
    """Say whether it will name the same dtype next time, unlike a list of fields, for one."""
    return isinstance(spec, (str, type)) or _is_torchs(spec)


def is_open(dtype: Dtype) -> bool:
    """Say whether a cast to `dtype` takes its length or its unit from the source."""
    if dtype.kind in "mM":
        return np.datetime_data(dtype)[0] == "generic"
    return dtype.itemsize == 0 and dtype.names is None


@lru_cache
def is_floating(dtype: Dtype) -> bool:
    # Most types of ml_dtypes have the kind of a record.
    return dtype.name.startswith(("float", "bfloat"))


def as_dtype(spec: DTypeLike | None) -> Dtype:
    """Return numpy.dtype(spec), if its elements are plain bytes."""
    dtype = parse_dtype(spec)
    if dtype.hasobject:
        raise InvalidTypeError(f"The dtype {dtype} refers to Python objects, so it is not copied.")
    if dtype.itemsize == 0 or dtype.subdtype is not None:
        raise InvalidTypeError(f"The dtype {dtype} is not one element of a known size.")
    return dtype


@lru_cache
def domain_of(dtype: Dtype) -> MathDomain:
    """Return the domain of a dtype in either byte order; NULL if the library cannot convert it."""
    return _DOMAINS.get(dtype.name, MathDomain.NULL)


def library_converts(source: Dtype, target: Dtype) -> bool:
    """Say whether the library copies from one dtype to the other without NumPy's help."""
    return source == target or bool(domain_of(source) and domain_of(target))


@lru_cache
def can_cast(source: Dtype, target: Dtype, casting: Casting) -> bool:
    return source == target or np.can_cast(source, target, casting)


@lru_cache(maxsize=256)
def allows_cast(source: int, target: int, casting: Casting) -> bool:
    """Like can_cast, for two domains."""
    names = DTYPE_NAMES[MathDomain(source)], DTYPE_NAMES[MathDomain(target)]
    return can_cast(parse_dtype(names[0]), parse_dtype(names[1]), casting)


def describe(spec: DTypeLike) -> tuple[Dtype, int, int, int, bool, bool, bool]:
    """Return the dtype, the fields of its native ElementType, and whether `spec` is constant."""
    dtype = as_dtype(spec)
    domain = domain_of(dtype)
    # CUDA aligns a complex number to its whole size, and NumPy only to that of a part.
    alignment = dtype.itemsize if dtype.kind == "c" else dtype.alignment
    swapped = domain != MathDomain.NULL and not dtype.isnative
    return dtype, dtype.itemsize, alignment, domain, swapped, has_holes(dtype), is_constant(spec)


def sized_for_view(spec: DTypeLike, itemsize: int) -> Dtype:
    """In a view, a bare "V" has the size of the items that are viewed."""
    dtype = parse_dtype(spec)
    return np.dtype(f"V{itemsize}") if dtype == np.dtype("V") else dtype


@lru_cache
def interface_type(dtype: Dtype) -> tuple[str, tuple[object, ...]]:
    """Return the CUDA array interface's `typestr`, and the items of its `descr`."""
    if dtype.isbuiltin == 2:  # a dtype from outside NumPy, such as bfloat16
        raise AttributeError(f"__cuda_array_interface__ cannot name {dtype}; use DLPack.")
    return dtype.str, tuple(dtype.descr)


@lru_cache
def buffer_format(dtype: Dtype) -> bytes:
    """Return the buffer protocol's format for a dtype, if one means exactly that dtype."""
    try:
        probe = np.empty(2, dtype).data
        if np.asarray(probe).dtype == dtype:
            return probe.format.encode()
    except (ValueError, RuntimeError):
        pass
    raise ExchangeError(f"The buffer protocol has no format for {dtype}; use numpy.asarray.")
