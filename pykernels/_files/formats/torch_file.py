"""torch.save's files: a pickle, and the bytes of each storage that it refers to.

Since torch 1.6 those are entries of a zip archive. Before, they followed each other.
"""

import io
import json
import os
import shutil
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from ..errors import BadFileError, bad_file, brief
from .pickled import Outline

ZIP_MAGIC = b"PK\3\4"
PICKLE, METADATA = "data.pkl", ".data/metadata.json"
_OLD_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class TorchFile(NamedTuple):
    outline: Outline
    offsets: dict[str, int]
    """Where each storage begins, unless the file is compressed."""
    metadata: dict[str, str]
    is_zip: bool
    is_compressed: bool = False
    is_swapped: bool = False


def may_begin(start: bytes) -> bool:
    return start.startswith(ZIP_MAGIC) or (start.startswith(b"\x80") and _OLD_MAGIC in start)


@contextmanager
def from_start(fd: int) -> Iterator[IO[bytes]]:
    with open(fd, "rb", closefd=False) as file:
        file.seek(0)
        yield file


@contextmanager
def damage_named(path: str) -> Iterator[None]:
    try:
        yield
    except (BadFileError, MemoryError):
        raise
    except Exception as error:  # zipfile and pickle raise many kinds
        if isinstance(error, OSError) and error.errno:
            raise
        cause = f"{type(error).__name__}: {error}"
        raise bad_file(
            path, f"it is cut off or damaged, or not from torch.save ({brief(cause)})"
        ) from None


def read(fd: int, path: str, size: int) -> TorchFile:
    with damage_named(path), from_start(fd) as file:
        found = _read_zip(file, path) if os.pread(fd, 4, 0) == ZIP_MAGIC else _read_old(file)
    for key, storage in () if found.is_compressed else found.outline.storages.items():
        if (end := found.offsets[key] + storage.nbytes) > size:
            raise bad_file(path, f"it is cut off: it has {size:,} bytes, and needs {end:,}")
    return found


def _read_zip(file: IO[bytes], path: str) -> TorchFile:
    archive = zipfile.ZipFile(file)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if PICKLE not in entries:
        raise bad_file(path, "it is an archive, such as an .npz, that is not from torch.save")
    if "constants.pkl" in entries:
        raise bad_file(path, "it is a TorchScript program; read it with torch.jit.load")

    def offset_of(entry: zipfile.ZipInfo) -> int:
        header = os.pread(file.fileno(), _LOCAL_HEADER.size, entry.header_offset)
        magic, *lengths = _LOCAL_HEADER.unpack(header)
        if magic != ZIP_MAGIC:
            raise ValueError(f"{entry.filename} has no header")
        return entry.header_offset + _LOCAL_HEADER.size + int(sum(lengths))

    def record(name: str, default: bytes) -> bytes:
        if (entry := entries.get(name)) is None:
            return default
        with archive.open(_unchecked(entry)) as opened:
            return opened.read()

    outline = Outline(io.BytesIO(record(PICKLE, b"")))
    data = {key: entries[f"data/{key}"] for key in outline.storages}
    for key, entry in data.items():
        if entry.file_size < outline.storages[key].nbytes:
            raise ValueError(f"{entry.filename} is smaller than its storage")
    return TorchFile(
        outline,
        {key: offset_of(entry) for key, entry in data.items()},
        dict(json.loads(record(METADATA, b"{}"))),
        is_zip=True,
        is_compressed=any(entry.compress_type != zipfile.ZIP_STORED for entry in data.values()),
        is_swapped=record("byteorder", b"little") != b"little",
    )


def _unchecked(entry: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """torch.save can be told to write 0 for every checksum, which zipfile must then not compare."""
    if entry.CRC == 0:
        del entry.CRC
    return entry


def _read_old(file: IO[bytes]) -> TorchFile:
    _magic, _version, _system, outline, keys = (Outline(file) for _ in range(5))
    offsets, end = {}, file.tell()
    for key in keys.tree:  # each storage follows its length, of 8 bytes
        offsets[key] = end + 8
        end += 8 + outline.storages[key].nbytes
    return TorchFile(outline, {key: offsets[key] for key in outline.storages}, {}, is_zip=False)


def inflate(fd: int, path: str, found: TorchFile, into: int) -> dict[str, int]:
    """Write a compressed file's storages to another, and return where each begins there."""
    offsets = {}
    with damage_named(path), from_start(fd) as file, open(into, "wb", closefd=False) as target:
        archive = zipfile.ZipFile(file)
        for entry in archive.infolist():
            key = entry.filename.partition("/")[2].removeprefix("data/")
            if key in found.offsets:
                offsets[key] = target.tell()
                with archive.open(_unchecked(entry)) as source:
                    shutil.copyfileobj(source, target, 1 << 20)
    return offsets
