"""From a path to open files, and the arrays in each."""

import errno
import json
import os
import stat
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import NamedTuple

from .._errors import InvalidTypeError, InvalidValueError
from .contents import Contents
from .errors import MissingFileError, bad_file, brief, system_errors
from .formats import npy, safetensors

UNNAMED = ""
"""The name under which the array of a .npy file goes."""

_INDEX = ".safetensors.index.json"
_A_PICKLE = "which could run any code; read it with {} if you trust it, and save it as safetensors"
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    b"PK\3\4": f"an .npz, or a pickle by torch.save, {_A_PICKLE.format('its library')}",
    **{bytes([0x80, n]): f"a pickle, {_A_PICKLE.format('torch.load')}" for n in range(2, 6)},
    b"<": "a web page, as a failed download leaves",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"GGUF": "a GGUF file",
}


class OpenFile(NamedTuple):
    path: str
    fd: int
    arrays: Contents
    is_npy: bool = False


def open_checkpoint(path: str, wanted: Collection[str] | None, stack: ExitStack) -> list[OpenFile]:
    """Of an index's shards, only those with a wanted tensor are opened."""
    if os.path.isdir(path):
        path = _find_in(path)
    if not path.endswith(".json"):
        return [_open(path, stack)]
    by_shard: dict[str, set[str]] = {}
    for name, shard in _read_index(path, stack).items():
        if wanted is None or name in wanted:
            by_shard.setdefault(shard, set()).add(name)
    return [_open_shard(path, shard, names, stack) for shard, names in sorted(by_shard.items())]


def _find_in(folder: str) -> str:
    with system_errors(folder):
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    if set(both := ["model.safetensors", f"model{_INDEX}"]) <= set(names):
        raise bad_file(folder, f"it holds {brief(both)}, and either may be out of date; name one")
    for suffix in _INDEX, ".safetensors", ".npy":
        found = [name for name in names if name.endswith(suffix)]
        if f"model{suffix}" in found:
            found = [f"model{suffix}"]
        if len(found) == 1 and "-of-" not in found[0].removesuffix(f"-00001-of-00001{suffix}"):
            return os.path.join(folder, found[0])
        if found:
            cure = "the index of these shards is missing" if "-of-" in found[0] else "name one"
            raise bad_file(folder, f"it holds {brief(found)}; {cure}")
    pickles = [name for name in names if name.endswith((".bin", ".pt", ".pth"))]
    others = f", only the pickles {brief(pickles)}" if pickles else ""
    raise MissingFileError(errno.ENOENT, f"No .safetensors file or index is there{others}", folder)


def _open_plain(path: str, stack: ExitStack) -> tuple[int, int, bytes]:
    """Return the descriptor, the size and the first bytes."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # or a pipe would wait for its writer
    stack.callback(os.close, fd)
    facts = os.fstat(fd)
    if not stat.S_ISREG(facts.st_mode):
        raise bad_file(path, "it is not a regular file")
    if facts.st_size == 0:
        raise bad_file(path, "it is empty")
    os.set_blocking(fd, True)
    return fd, facts.st_size, os.pread(fd, 32, 0)


def _refuse_other_formats(path: str, start: bytes) -> None:
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise bad_file(path, f"it is {kind}")


def _open(path: str, stack: ExitStack) -> OpenFile:
    with system_errors(path):
        fd, size, start = _open_plain(path, stack)
        if start.startswith(npy.MAGIC):
            return OpenFile(path, fd, Contents.of({UNNAMED: npy.read_header(fd, path, size)}), True)
        # A header's length can begin like anything.
        if not start[8:].lstrip().startswith(b"{"):
            _refuse_other_formats(path, start)
            cause = "it is cut off" if size <= 8 else "it is neither a .safetensors nor a .npy file"
            raise bad_file(path, cause)
        return OpenFile(path, fd, safetensors.read_header(fd, path, size))


def _read_index(path: str, stack: ExitStack) -> dict[str, str]:
    with system_errors(path):
        fd, size, start = _open_plain(path, stack)
        _refuse_other_formats(path, start)
        if size > (most := safetensors.MAX_HEADER_BYTES):
            raise bad_file(path, f"it has {size:,} bytes; the most for an index is {most:,}")
        text = os.pread(fd, size, 0)
    try:
        index = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise bad_file(path, f"it is cut off, or is not JSON ({str(error)[:100]})") from None
    shards = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(shards, dict) or not all(isinstance(name, str) for name in shards.values()):
        raise bad_file(path, "it has no `weight_map` from tensors to files")
    for shard in set(shards.values()):
        name = PurePosixPath(shard)
        if name.is_absolute() or ".." in name.parts or not shard.isprintable():
            raise bad_file(path, f"the shard {brief(shard)} is outside its folder")
    return shards


def _open_shard(index: str, shard: str, names: set[str], stack: ExitStack) -> OpenFile:
    # Beside the index as it was named, since a hub's cache links each file to a blob elsewhere.
    path = os.path.join(os.path.dirname(index), shard)
    try:
        file = _open(path, stack)
    except MissingFileError:
        raise MissingFileError(errno.ENOENT, f"A shard of {index!r} is missing", path) from None
    if lacking := sorted(names.difference(file.arrays)):
        raise bad_file(path, f"it lacks {brief(lacking)}, which the index places there")
    if len(names) == len(file.arrays):
        return file
    return file._replace(arrays=Contents.of({n: file.arrays[n] for n in file.arrays if n in names}))


def as_path(path: object) -> str:
    try:
        text = os.fsdecode(path)  # type: ignore[arg-type]
    except TypeError:
        raise InvalidTypeError(
            f"A path is a string or a Path, not a {type(path).__name__}."
        ) from None
    if "\0" in text:
        raise InvalidValueError(f"The path {text!r} has a null character.")
    return text
