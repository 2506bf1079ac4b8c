"""The framing of a zip archive whose entries are not compressed, for writing strictly in order."""

import struct
from functools import lru_cache

# As torch aligns its own, so that a mapping of the file can be used as tensors.
ALIGNMENT = 64
# A field holds this if the true value is in a zip64 record.
_ESCAPE = 0xFFFFFFFF
_ZIP64_FROM = _ESCAPE
_VERSION, _FIRST_DATE = 45, 0x21
_CHECKSUM_FOLLOWS = 0x8
_POLYNOMIAL = 0xEDB88320


class Archive:
    """Each method returns the bytes to write next. An entry's data goes between its two."""

    def __init__(self) -> None:
        self._directory: list[bytes] = []
        self._at = self._start = self._size = 0
        self._name = b""

    def begin_entry(self, name: str, size: int) -> bytes:
        self._name, self._start, self._size = f"archive/{name}".encode(), self._at, size
        extra = struct.pack("<HHQQ", 1, 16, 0, 0) if self._is_large else b""
        padding = -(self._at + 30 + len(self._name) + len(extra) + 4) % ALIGNMENT
        extra += b"FB" + struct.pack("<H", padding) + b"Z" * padding
        header = b"PK\3\4" + self._fields(0, _ESCAPE if self._is_large else 0, extra)
        return self._put(header + self._name + extra)

    def end_entry(self, checksum: int) -> bytes:
        size, start, extra = self._size, self._start, b""
        descriptor = struct.pack("<IQQ" if self._is_large else "<III", checksum, size, size)
        if self._is_large:
            size, start, extra = _ESCAPE, _ESCAPE, struct.pack("<HHQQQ", 1, 24, size, size, start)
        self._directory.append(
            struct.pack("<4sH", b"PK\1\2", _VERSION)
            + self._fields(checksum, size, extra)
            + struct.pack("<HHHII", 0, 0, 0, 0, start)
            + self._name
            + extra
        )
        self._at += self._size
        return self._put(b"PK\7\10" + descriptor)

    def end(self) -> bytes:
        directory, count, start = b"".join(self._directory), len(self._directory), self._at
        totals = count, count, len(directory), start
        short = map(min, totals, (0xFFFF, 0xFFFF, _ESCAPE, _ESCAPE))
        return (
            directory
            + struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, _VERSION, _VERSION, 0, 0, *totals)
            + struct.pack("<4sIQI", b"PK\6\7", 0, start + len(directory), 1)
            + struct.pack("<4sHHHHIIH", b"PK\5\6", 0, 0, *short, 0)
        )

    @property
    def _is_large(self) -> bool:
        return max(self._size, self._start) >= _ZIP64_FROM

    def _fields(self, checksum: int, size: int, extra: bytes) -> bytes:
        """Return those that an entry's header shares with its line in the directory."""
        fixed = _VERSION, _CHECKSUM_FOLLOWS, 0, 0, _FIRST_DATE
        return struct.pack("<5H3I2H", *fixed, checksum, size, size, len(self._name), len(extra))

    def _put(self, data: bytes) -> bytes:
        self._at += len(data)
        return data


def join_checksums(first: int, second: int, second_bytes: int) -> int:
    """Return the CRC-32 of two runs of bytes put together, given that of each."""
    return _product(first, _shift_by(8 * second_bytes)) ^ second


def _product(a: int, b: int) -> int:
    """Multiply polynomials modulo CRC-32's. The highest of 32 bits is the constant term."""
    product = 0
    while a:
        if a & 0x80000000:
            product ^= b
        a, b = a << 1 & 0xFFFFFFFF, b >> 1 ^ (_POLYNOMIAL if b & 1 else 0)
    return product


@lru_cache(1024)
def _shift_by(bits: int) -> int:
    """Return x to this power."""
    if bits < 32:
        return 0x80000000 >> bits
    return _product(_shift_by(bits // 2), _shift_by(bits - bits // 2))
