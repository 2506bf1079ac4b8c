"""The bytes that a workspace's cycle needs, by key, for the life of the process.

A key is a 64-bit integer, signed or not, or a string. C callers share the integers.
"""

import hashlib
import operator
from typing import Literal, SupportsIndex, TypeAlias

from ._cffi import ffi, lib
from ._errors import InvalidTypeError, InvalidValueError
from ._memory.sizes import Size, parse_size
from ._runtime import check

__all__ = ["get", "set", "set_if_greater"]

_Key: TypeAlias = SupportsIndex | str
_Space: TypeAlias = Literal["device", "pinned"]


def get(key: _Key, space: _Space = "device") -> int:
    """Return the key's footprint, or 0 if it has none."""
    nbytes = ffi.new("uint64_t*")
    check(lib.pk_footprint_get(_key_number(key), _space_code(space), nbytes))
    return int(nbytes[0])


def set(key: _Key, nbytes: Size, space: _Space = "device") -> None:
    """Replace the key's footprint."""
    code = _space_code(space)
    check(lib.pk_footprint_set(_key_number(key), code, parse_size("nbytes", nbytes, code)))


def set_if_greater(key: _Key, nbytes: Size, space: _Space = "device") -> None:
    """Raise the key's footprint to at least `nbytes`."""
    code = _space_code(space)
    number = parse_size("nbytes", nbytes, code)
    check(lib.pk_footprint_set_if_greater(_key_number(key), code, number))


def _key_number(key: _Key) -> int:
    if isinstance(key, str):
        text = key.encode(errors="surrogatepass")
        return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
    if not isinstance(key, SupportsIndex):
        raise InvalidTypeError(f"A key is a 64-bit integer or a string, not {key!r}.")
    number = operator.index(key)
    if not -(2**63) <= number < 2**64:
        raise InvalidValueError(f"The key {number} does not fit in 64 bits.")
    return number % 2**64


def _space_code(space: _Space) -> int:
    if space not in ("device", "pinned"):
        raise InvalidValueError(f"A footprint is in 'device' or 'pinned' memory, not {space!r}.")
    return int(lib.PK_DEVICE if space == "device" else lib.PK_PINNED)
