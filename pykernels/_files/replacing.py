"""Replacing a file all at once, and for good."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .._errors import InvalidValueError
from .errors import system_errors


@contextmanager
def replacing(path: str) -> Iterator[int]:
    """Give a new file's descriptor. Only if all goes well does it take the place of `path`."""
    with system_errors(path), ExitStack() as stack:
        old = _check_old(path)
        folder_name, name = os.path.split(os.path.realpath(path))
        folder = os.open(folder_name, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, folder)
        draft = f".pykernels-{secrets.token_hex(8)}"
        stack.callback(_remove, draft, folder)
        fd, is_named = _create(draft, folder, 0o666 if old is None else 0o600)
        stack.callback(os.close, fd)
        yield fd
        if old is not None:
            _inherit(fd, old)
        os.fsync(fd)
        if not is_named:
            os.link(f"/proc/self/fd/{fd}", draft, dst_dir_fd=folder)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        try:
            os.fsync(folder)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # not every file system can
                raise


def _check_old(path: str) -> os.stat_result | None:
    if path.endswith("/") or os.path.isdir(path):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    try:
        old = os.stat(path)
    except FileNotFoundError:
        if not path:
            raise
        return None
    if not stat.S_ISREG(old.st_mode):
        raise InvalidValueError(f"Cannot save to {path!r}: it is not a regular file.")
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return old


def _create(name: str, folder: int, mode: int) -> tuple[int, bool]:
    """Where the file system allows, it has no name as yet, so even a kill leaves nothing behind."""
    if os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(".", os.O_RDWR | os.O_TMPFILE, mode, dir_fd=folder), False
    return os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), True


def _inherit(fd: int, old: os.stat_result) -> None:
    for owner in old.st_uid, -1:
        with suppress(OSError):  # only root can give a file away
            os.fchown(fd, owner, old.st_gid)
    if os.fstat(fd).st_mode != old.st_mode:
        os.fchmod(fd, stat.S_IMODE(old.st_mode))


def _remove(name: str, folder: int) -> None:
    with suppress(OSError):
        os.unlink(name, dir_fd=folder)
