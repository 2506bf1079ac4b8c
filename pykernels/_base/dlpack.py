"""DLPack's names for devices and element types."""

from enum import IntEnum
from functools import lru_cache
from typing import TypeAlias

from .._errors import ExchangeError
from .dtypes import ONLY_BYTES, Dtype

VERSION = (1, 1)

Element: TypeAlias = tuple[int, int, int]
"""A type code, the bits of a lane, and the lanes."""


class DeviceType(IntEnum):
    CPU = 1
    CUDA = 2
    CUDA_HOST = 3
    CUDA_MANAGED = 13


_FLOAT8_FORMATS = (
    "e3m4",
    "e4m3",
    "e4m3b11fnuz",
    "e4m3fn",
    "e4m3fnuz",
    "e5m2",
    "e5m2fnuz",
    "e8m0fnu",
)

# By type code and bits.
_NAMES = {
    **{(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    (4, 16): "bfloat16",
    **{(5, bits): f"complex{bits}" for bits in (64, 128)},
    (6, 8): "bool",
    **{(code, 8): f"float8_{name}" for code, name in enumerate(_FLOAT8_FORMATS, start=7)},
}
_ELEMENTS = {name: (code, bits, 1) for (code, bits), name in _NAMES.items()}

COMPLEX32 = ONLY_BYTES["complex32"]
_AS_BYTES = {(5, 32, 1): COMPLEX32, (17, 4, 2): ONLY_BYTES["float4_e2m1fn_x2"]}
_FROM_BYTES = {dtype: element for element, dtype in _AS_BYTES.items()}


def is_only_bytes(dtype: Dtype) -> bool:
    return dtype in _FROM_BYTES


def has_type_for(dtype: Dtype) -> bool:
    return dtype.isnative and (dtype.name in _ELEMENTS or is_only_bytes(dtype))


@lru_cache(maxsize=64)  # a dtype works out its name anew each time, which is most of an export
def element_of(dtype: Dtype) -> Element:
    element = _ELEMENTS.get(dtype.name) or _FROM_BYTES.get(dtype)
    if element is None or not dtype.isnative:
        raise ExchangeError(f"DLPack has no type for the dtype {dtype}.")
    return element


@lru_cache(maxsize=64)
def dtype_of(element: Element) -> Dtype | str:
    code, bits, lanes = element
    if lanes == 1 and (code, bits) in _NAMES:
        return _NAMES[code, bits]
    if element not in _AS_BYTES:
        raise ExchangeError(f"No dtype matches DLPack's type {code} of {lanes} x {bits} bits.")
    return _AS_BYTES[element]
