"""From a path to open files, and the arrays in each."""

import errno
import os
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from .contents import Contents
from .descriptors import Descriptors
from .errors import MissingFileError, bad_file, listed, system_errors
from .formats import index, npy, safetensors, torch_file
from .names import SAFETENSORS, find_in, is_index, sharded

UNNAMED = ""
"""The name under which the array of a .npy file goes."""

# An open file survives its replacement by a save, but a process may often have only 1,024. Shards
# beyond this many are closed after their headers are read, and opened again for their data.
_MOST_KEPT_OPEN = 64

_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    b"PK\3\4": "an .npz, or a pickle by torch.save, which pykernels.torch.load reads",
    **{
        bytes([0x80, protocol]): "a pickle; pykernels.torch.load reads those by torch.save"
        for protocol in range(2, 6)
    },
    b"<": "a web page, as a failed download leaves",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"GGUF": "a GGUF file",
}


class File(NamedTuple):
    """One whose header has been read."""

    path: str
    fd: int | None
    """None if it has been closed meanwhile."""
    version: tuple[int, ...]
    arrays: Contents
    is_npy: bool
    metadata: dict[str, str]
    pickled: torch_file.TorchFile | None
    """If torch.save wrote it."""

    @property
    def size(self) -> int:
        return self.version[1]

    def holding(self, arrays: Contents) -> "File":
        """Return the same file, as if it had these."""
        return File(*self[:3], arrays, *self[4:])

    def opened(self) -> AbstractContextManager[int]:
        """Give a descriptor of the very file that the header came from."""
        return self._reopened() if self.fd is None else nullcontext(self.fd)

    @contextmanager
    def _reopened(self) -> Iterator[int]:
        with Descriptors() as kept:
            with system_errors(self.path):
                fd, facts, _ = _open_plain(self.path, kept)
            if _version(facts) != self.version:
                raise bad_file(self.path, "it was changed while it was being loaded")
            yield fd


def open_checkpoint(
    path: str, wanted: Collection[str] | None, kept: Descriptors, *, pickles: bool = False
) -> list[File]:
    """Of an index's shards, only those with a wanted tensor are opened.

    torch.save's files are refused, unless `pickles`.
    """
    if not os.path.isfile(path):
        if os.path.isdir(path):
            path = find_in(path, read_index, pickles)
        elif path.lower().endswith(SAFETENSORS) and not os.path.lexists(path):
            path = found if os.path.exists(found := sharded(path).index) else path
    if not is_index(path):
        return [_open(path, kept, pickles)]
    by_shard: dict[str, set[str]] = {}
    for name, shard in read_index(path).shards.items():
        if wanted is None or name in wanted:
            by_shard.setdefault(shard, set()).add(name)
    shards = sorted(by_shard.items())
    files = [_open_shard(path, *shard, kept, pickles) for shard in shards[:_MOST_KEPT_OPEN]]
    for shard, names in shards[_MOST_KEPT_OPEN:]:
        with Descriptors() as briefly:
            files.append(_open_shard(path, shard, names, briefly, pickles)._replace(fd=None))
    return files


def inflated(file: File, kept: Descriptors) -> File:
    """Return the file, or a temporary copy if its arrays are compressed."""
    if file.pickled is None or not file.pickled.is_compressed:
        return file
    with system_errors(file.path), file.opened() as fd:
        with tempfile.TemporaryFile() as temporary:
            kept.append(copy := os.dup(temporary.fileno()))
        offsets = torch_file.inflate(fd, file.path, file.pickled, copy)
    arrays = _tensors_of(file.path, file.pickled._replace(offsets=offsets))
    return file._replace(fd=copy, arrays=Contents.of({name: arrays[name] for name in file.arrays}))


def _tensors_of(path: str, pickled: torch_file.TorchFile) -> Contents:
    with torch_file.damage_named(path):
        arrays = pickled.outline.arrays(pickled.offsets)
    for name, stored in arrays.items() if pickled.is_swapped else ():
        arrays[name] = stored._replace(element=stored.element._replace(problem="is big-endian"))
    return Contents.of(arrays)


def _version(facts: os.stat_result) -> tuple[int, ...]:
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


def _open_plain(path: str, kept: Descriptors) -> tuple[int, os.stat_result, bytes]:
    """Return the descriptor, its status and the first bytes."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # or a pipe would wait for its writer
    kept.append(fd)
    facts = os.fstat(fd)
    if not stat.S_ISREG(facts.st_mode):
        raise bad_file(path, "it is not a regular file")
    if facts.st_size == 0:
        raise bad_file(path, "it is empty")
    os.set_blocking(fd, True)
    return fd, facts, os.pread(fd, npy.ENOUGH_BYTES, 0)


def _refuse_other_formats(path: str, start: bytes) -> None:
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise bad_file(path, f"it is {kind}")


def _open(path: str, kept: Descriptors, pickles: bool) -> File:
    with system_errors(path):
        fd, facts, start = _open_plain(path, kept)
        size, metadata, pickled = facts.st_size, dict[str, str](), None
        if is_npy := start.startswith(npy.MAGIC):
            stored = npy.read_header(start, path, size)
            arrays = Contents([UNNAMED], [stored.offset], [0], [stored])
        elif start[8:32].lstrip().startswith(b"{"):  # a header's length can begin like anything
            arrays, metadata = safetensors.read_header(fd, path, size, start)
        elif pickles and torch_file.may_begin(start[:32]):
            pickled = torch_file.read(fd, path, size)
            arrays, metadata = _tensors_of(path, pickled), pickled.metadata
        else:
            _refuse_other_formats(path, start)
            cause = "it is cut off" if size <= 8 else "it is neither a .safetensors nor a .npy file"
            raise bad_file(path, cause)
        return File(path, fd, _version(facts), arrays, is_npy, metadata, pickled)


def read_index(path: str) -> index.Index:
    with system_errors(path), Descriptors() as kept:
        fd, facts, start = _open_plain(path, kept)
        _refuse_other_formats(path, start)
        return index.read(fd, path, facts.st_size)


def _open_shard(
    index_path: str, shard: str, names: set[str], kept: Descriptors, pickles: bool
) -> File:
    # Beside the index as it was named, since a hub's cache links each file to a blob elsewhere.
    path = os.path.join(os.path.dirname(index_path), shard)
    try:
        file = _open(path, kept, pickles)
    except MissingFileError:
        raise MissingFileError(
            errno.ENOENT, f"A shard of {index_path!r} is missing", path
        ) from None
    if lacking := sorted(names.difference(file.arrays)):
        raise bad_file(path, f"it lacks {listed(lacking)}, which the index places there")
    if len(names) == len(file.arrays):
        return file
    return file.holding(file.arrays.only(filter(names.__contains__, file.arrays)))
