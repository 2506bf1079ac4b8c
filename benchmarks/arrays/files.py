"""Temporary files to map, in the page cache or out of it."""

import contextlib
import ctypes
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from benchmarks.arrays.stock import Array

# Pages that the kernel is still reading ahead cannot be dropped yet.
DROP_ATTEMPTS = 5
DROP_PAUSE_SECONDS = 0.02


@contextlib.contextmanager
def holding(contents: Array) -> Iterator[BinaryIO]:
    # With less to spare, the file might be what fills the disk for everyone else.
    if shutil.disk_usage(tempfile.gettempdir()).free < 2 * contents.nbytes:
        raise OSError("less than twice that is free")
    with tempfile.TemporaryFile(buffering=0) as file:
        unwritten = memoryview(contents.view(np.uint8).data)
        while unwritten:
            unwritten = unwritten[file.write(unwritten) :]
        yield file


def _any_cached(mapped: Array) -> bool:
    pages = np.empty(-(-mapped.nbytes // mmap.PAGESIZE), np.uint8)
    mincore = ctypes.CDLL(None, use_errno=True).mincore
    mincore.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p
    if mincore(mapped.ctypes.data, mapped.nbytes, pages.ctypes.data):
        raise OSError(ctypes.get_errno(), "mincore cannot tell what is cached")
    return bool((pages & 1).any())


def map_afresh(file: BinaryIO, like: Array, *, cold: bool) -> Array:
    """The start of the file, read-only. If `cold`, none of it is in the page cache."""
    mapped = np.memmap(file, like.dtype, "r", shape=like.shape)
    if not cold:
        return mapped
    os.fsync(file.fileno())
    for _ in range(DROP_ATTEMPTS):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if not _any_cached(mapped):
            return mapped
        time.sleep(DROP_PAUSE_SECONDS)
    raise OSError("it stays in the page cache, as on tmpfs")
