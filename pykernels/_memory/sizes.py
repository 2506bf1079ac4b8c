"""Arguments that are numbers of bytes, which the library parses as it does its settings."""

from typing import SupportsIndex, TypeAlias

from .._base.arguments import parse_count
from .._cffi import ffi, lib
from .._runtime import check

Size: TypeAlias = SupportsIndex | str | None


def parse_size(name: str, value: Size, space: int, device: int = -1) -> int:
    """Read an integer, text such as "8 GiB" or "80%", or None for 0."""
    if not isinstance(value, str):
        return parse_count(name, value, "an integer or text such as '8 GiB'")
    size = ffi.new("uint64_t*")
    # Escaped, a null character is refused and does not end the text.
    text = value.encode("ascii", "backslashreplace").replace(b"\0", rb"\x00")
    check(lib.pk_parse_size(text, space, device, size))
    return int(size[0])
