"""Writing a file as torch.save does, given its pickle and a way to get each storage's bytes."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from .._cffi import ffi, lib
from . import transfer
from .formats import archive, torch_file
from .replacing import replacing
from .threads import in_threads

# The disk works on one step while the next is fetched and summed.
STEP_BYTES = 128 << 20
# One thread's checksum. A step has enough of them for all threads.
_PART_BYTES = 8 << 20


class Part(NamedTuple):
    storage: int
    start: int
    nbytes: int


Fetch: TypeAlias = Callable[[list[Part]], list[int]]
"""Gives each part's address on the host, valid until the next call. They fit in STEP_BYTES."""


def write(
    path: str,
    pickled: bytes,
    sizes: Sequence[int],
    fetch: Fetch,
    metadata: Mapping[str, str] | None,
    progress: bool,
    threads: int | None = None,
) -> None:
    """`sizes` are those of the storages, whose keys in the pickle count from 0."""
    # With no .format_version record, torch looks up each offset and assumes nothing of the framing.
    records = {torch_file.PICKLE: pickled, "byteorder": b"little", "version": b"3\n"}
    if metadata is not None:
        records[torch_file.METADATA] = json.dumps(dict(metadata)).encode()
    with transfer.progress_bar(progress, path, sum(sizes)) as advance, replacing(path) as fd:
        output = _Output(transfer.Ranges(lib.pk_write_many, fd, path, lambda: 0, advance))
        frames, checksum = archive.Archive(), 0
        for name, data in records.items():
            output.add_bytes(frames.begin_entry(name, len(data)) + data)
            output.add_bytes(frames.end_entry(zlib.crc32(data)))
        for step, parts in enumerate(_steps(sizes)):
            if step:  # the next fetch may reuse the memory of the last
                output.flush()
            addresses = fetch(parts)
            sums = _checksums(parts, addresses, threads)
            for (storage, start, nbytes), address, own in zip(parts, addresses, sums, strict=True):
                if start == 0:
                    output.add_bytes(frames.begin_entry(f"data/{storage}", sizes[storage]))
                checksum = archive.join_checksums(checksum, own, nbytes) if start else own
                output.add(address, nbytes)
                if start + nbytes == sizes[storage]:
                    output.add_bytes(frames.end_entry(checksum))
        output.add_bytes(frames.end())
        output.flush()


def _steps(sizes: Sequence[int]) -> Iterator[list[Part]]:
    step, total = list[Part](), 0
    for storage, size in enumerate(sizes):
        for start in range(0, max(size, 1), _PART_BYTES):
            nbytes = min(size - start, _PART_BYTES)
            if total + nbytes > STEP_BYTES:
                yield step
                step, total = [], 0
            step.append(Part(storage, start, nbytes))
            total += nbytes
    yield step


def _checksums(parts: list[Part], addresses: list[int], threads: int | None) -> list[int]:
    jobs = [
        partial(zlib.crc32, ffi.buffer(ffi.cast("char*", address), part.nbytes))
        for part, address in zip(parts, addresses, strict=True)
    ]
    return in_threads(jobs, sum(part.nbytes for part in parts), threads)


class _Output:
    """Appends to a file. Memory that is added must stay valid until the flush."""

    def __init__(self, ranges: transfer.Ranges) -> None:
        self._ranges, self._end = ranges, 0
        self._rows: list[tuple[int, int, int, bool]] = []  # true for a place in `_bytes`
        self._bytes = bytearray()

    def add(self, address: int, nbytes: int) -> None:
        self._rows.append((address, self._end, nbytes, False))
        self._end += nbytes

    def add_bytes(self, data: bytes) -> None:
        self._rows.append((len(self._bytes), self._end, len(data), True))
        self._end += len(data)
        self._bytes += data

    def flush(self) -> None:
        base = int(ffi.cast("uintptr_t", ffi.from_buffer(self._bytes)))
        for place, offset, nbytes, is_ours in self._rows:
            self._ranges.add(base + place if is_ours else place, offset, nbytes)
        self._ranges.flush()
        self._rows, self._bytes = [], bytearray()
