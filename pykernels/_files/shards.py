"""Replacing a sharded checkpoint all at once.

New shards never take the name of a file that is there, so the old checkpoint stays whole until the
index is replaced. That one rename is the commit, and the old shards are removed after it. Where the
old checkpoint is a single file, which transformers prefers to an index, its removal is the commit.
"""

import fcntl
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from .._errors import Error
from .checkpoint import read_index
from .errors import system_errors
from .formats import index
from .names import SAFETENSORS, Sharded, is_safetensors_index
from .replacing import flush_folder, replacing

DEFAULT_BYTES = 5 * 10**9  # as in huggingface_hub

WriteShard = Callable[[str, str], None]
"""Takes the shard's path, and that of the file whose access it inherits."""


def group(sizes: Mapping[str, int], most: int) -> list[list[str]]:
    """Return the names in each shard. An array is never split, so a larger one is alone."""
    groups: list[list[str]] = [[]]
    total = 0
    for name, size in sizes.items():
        if groups[-1] and total + size > most:
            groups.append([])
            total = 0
        groups[-1].append(name)
        total += size
    return groups


def replace(target: Sharded, shards: Sequence[tuple[list[str], WriteShard]], nbytes: int) -> None:
    """Write shards, each given with the names in it, and their index."""
    with system_errors(target.folder), suppress(FileExistsError):
        os.mkdir(target.folder)
    with _alone_in(target.folder) as folder:
        old = _shards_of(target.index)
        like = target.single if os.path.exists(target.single) else target.index
        _remove_unused(target, set())  # what a killed save has left takes room, and names
        files = _free_names(target, len(shards), old)
        try:
            for file, (_, write) in zip(files, shards, strict=True):
                write(os.path.join(target.folder, file), like)
            places = {
                n: file for file, (names, _) in zip(files, shards, strict=True) for n in names
            }
            with replacing(target.index, like) as fd, open(fd, "wb", closefd=False) as text:
                text.write(index.make(places, nbytes))
            with system_errors(target.single), suppress(FileNotFoundError):
                os.unlink(target.single)
                flush_folder(folder)
        finally:
            _remove_unused(target, old)


def retire(target: Sharded) -> None:
    """Remove the shards that an earlier save wrote, now that a single file has succeeded them."""
    if not _is_ours(target.index):
        return
    with _alone_in(target.folder), system_errors(target.index):
        if os.path.exists(target.single) and _is_ours(target.index):
            os.unlink(target.index)
            _remove_unused(target, set())


@contextmanager
def _alone_in(folder: str) -> Iterator[int]:
    """Keep out other processes' sharded saves, which would take our new shards for leftovers."""
    with system_errors(folder):
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with suppress(OSError):  # not every file system has locks
            fcntl.flock(fd, fcntl.LOCK_EX)
        yield fd
    finally:
        with suppress(OSError):  # a child that was forked meanwhile would keep the lock
            fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


def _free_names(target: Sharded, count: int, old: set[str]) -> list[str]:
    tag = ""
    while True:
        names = [f"{target.stem}{tag}-{n + 1:05}-of-{count:05}{SAFETENSORS}" for n in range(count)]
        if not any(n in old or os.path.lexists(os.path.join(target.folder, n)) for n in names):
            return names
        tag = f"-pk{secrets.token_hex(4)}"


def _remove_unused(target: Sharded, old: set[str]) -> None:
    """Remove the old shards, and any that are named as ours, unless an index still lists them."""
    ours = re.compile(
        rf"{re.escape(target.stem)}(-pk[0-9a-f]{{8}})?-\d{{5,}}-of-\d{{5,}}\.safetensors"
    )
    with suppress(Error, OSError):  # an index that cannot be read may list any of them
        names = os.listdir(target.folder)
        unused = old.union(filter(ours.fullmatch, names))
        for name in filter(is_safetensors_index, names):
            listed = read_index(os.path.join(target.folder, name)).shards.values()
            unused.difference_update(map(os.path.normpath, set(listed)))
        for name in unused:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(target.folder, name))


def _shards_of(path: str) -> set[str]:
    with suppress(Error):
        listed = map(os.path.normpath, set(read_index(path).shards.values()))
        return {name for name in listed if name.endswith(SAFETENSORS)}
    return set()


def _is_ours(path: str) -> bool:
    with suppress(Error):
        return os.path.exists(path) and read_index(path).is_ours
    return False
