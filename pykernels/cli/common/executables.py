"""What the start of a program's file tells about running it."""

import os
import stat
import struct
from collections.abc import Iterator

_ELF = b"\x7fELF"
_ELF_64_LITTLE_ENDIAN = _ELF + b"\2\1"
_PT_INTERP = 3
# From the ELF header: where the table of segments is, and how many it has.
_HEADER = struct.Struct("<32xQ16xH")
# From an entry of that table: the segment's type, its place in the file, and its size there.
_SEGMENT = struct.Struct("<I4xQ16xQ16x")


def is_text(program: str) -> bool:
    """Whether a shell would read it as a script. Like bash, we judge by the first line."""
    with open(program, "rb") as file:
        first_line = file.readline(4096)
    return b"\0" not in first_line and not first_line.startswith(_ELF)


def obstacle_to_preloading(program: str) -> str | None:
    """Why the preload library can do nothing in this program, not even report, if we can tell."""
    try:
        with open(program, "rb") as file:
            start, status = file.read(4096), os.fstat(file.fileno())
    except OSError:
        return None
    if not start.startswith(_ELF):
        return None
    if (status.st_mode & stat.S_ISUID and status.st_uid != os.getuid()) or (
        status.st_mode & stat.S_ISGID and status.st_gid != os.getgid()
    ):
        return "runs as another user or group"
    if not start.startswith(_ELF_64_LITTLE_ENDIAN):
        return "is not a 64-bit program of this machine"
    try:
        loader = next(_loaders(start), None)
    except (struct.error, OverflowError):  # the table is not within the bytes that were read
        return None
    if loader is None:
        return "is linked statically"
    return "uses musl, and the CUDA driver needs glibc" if b"ld-musl" in loader else None


def _loaders(elf: bytes) -> Iterator[bytes]:
    table, count = _HEADER.unpack_from(elf)
    for index in range(count):
        kind, offset, size = _SEGMENT.unpack_from(elf, table + index * _SEGMENT.size)
        if kind == _PT_INTERP:
            yield elf[offset : offset + size]
