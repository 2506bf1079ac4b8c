"""From a path to open files, and the arrays in each."""

import errno
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from .contents import Contents
from .errors import MissingFileError, bad_file, brief, system_errors
from .formats import index, npy, safetensors
from .names import find_in, is_index

UNNAMED = ""
"""The name under which the array of a .npy file goes."""

# An open file survives its replacement by a save, but a process may often have only 1,024. Shards
# beyond this many are closed after their headers are read, and opened again for their data.
_MOST_KEPT_OPEN = 64

_A_PICKLE = "which could run any code; read it with {} if you trust it, and save it as safetensors"
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    b"PK\3\4": f"an .npz, or a pickle by torch.save, {_A_PICKLE.format('its library')}",
    **{bytes([0x80, n]): f"a pickle, {_A_PICKLE.format('torch.load')}" for n in range(2, 6)},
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

    @contextmanager
    def opened(self) -> Iterator[int]:
        """Give a descriptor of the very file that the header came from."""
        with ExitStack() as stack:
            if (fd := self.fd) is None:
                with system_errors(self.path):
                    fd, facts, _ = _open_plain(self.path, stack)
                if _version(facts) != self.version:
                    raise bad_file(self.path, "it was changed while it was being loaded")
            yield fd


def open_checkpoint(path: str, wanted: Collection[str] | None, stack: ExitStack) -> list[File]:
    """Of an index's shards, only those with a wanted tensor are opened."""
    if os.path.isdir(path):
        path = find_in(path, lambda found: _read_index(found).values())
    if not is_index(path):
        return [_open(path, stack)]
    by_shard: dict[str, set[str]] = {}
    for name, shard in _read_index(path).items():
        if wanted is None or name in wanted:
            by_shard.setdefault(shard, set()).add(name)
    shards = sorted(by_shard.items())
    files = [_open_shard(path, shard, names, stack) for shard, names in shards[:_MOST_KEPT_OPEN]]
    for shard, names in shards[_MOST_KEPT_OPEN:]:
        with ExitStack() as briefly:
            files.append(_open_shard(path, shard, names, briefly)._replace(fd=None))
    return files


def _version(facts: os.stat_result) -> tuple[int, ...]:
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


def _open_plain(path: str, stack: ExitStack) -> tuple[int, os.stat_result, bytes]:
    """Return the descriptor, its status and the first bytes."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # or a pipe would wait for its writer
    stack.callback(os.close, fd)
    facts = os.fstat(fd)
    if not stat.S_ISREG(facts.st_mode):
        raise bad_file(path, "it is not a regular file")
    if facts.st_size == 0:
        raise bad_file(path, "it is empty")
    os.set_blocking(fd, True)
    return fd, facts, os.pread(fd, 32, 0)


def _refuse_other_formats(path: str, start: bytes) -> None:
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise bad_file(path, f"it is {kind}")


def _open(path: str, stack: ExitStack) -> File:
    with system_errors(path):
        fd, facts, start = _open_plain(path, stack)
        size = facts.st_size
        if is_npy := start.startswith(npy.MAGIC):
            arrays = Contents.of({UNNAMED: npy.read_header(fd, path, size)})
        elif start[8:].lstrip().startswith(b"{"):  # a header's length can begin like anything
            arrays = safetensors.read_header(fd, path, size)
        else:
            _refuse_other_formats(path, start)
            cause = "it is cut off" if size <= 8 else "it is neither a .safetensors nor a .npy file"
            raise bad_file(path, cause)
        return File(path, fd, _version(facts), arrays, is_npy)


def _read_index(path: str) -> dict[str, str]:
    with system_errors(path), ExitStack() as stack:
        fd, facts, start = _open_plain(path, stack)
        _refuse_other_formats(path, start)
        return index.read(fd, path, facts.st_size)


def _open_shard(index_path: str, shard: str, names: set[str], stack: ExitStack) -> File:
    # Beside the index as it was named, since a hub's cache links each file to a blob elsewhere.
    path = os.path.join(os.path.dirname(index_path), shard)
    try:
        file = _open(path, stack)
    except MissingFileError:
        raise MissingFileError(
            errno.ENOENT, f"A shard of {index_path!r} is missing", path
        ) from None
    if lacking := sorted(names.difference(file.arrays)):
        raise bad_file(path, f"it lacks {brief(lacking)}, which the index places there")
    if len(names) == len(file.arrays):
        return file
    return file._replace(arrays=Contents.of({n: file.arrays[n] for n in file.arrays if n in names}))
