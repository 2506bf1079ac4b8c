"""Replacing a file all at once, and for good."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

from .._errors import InvalidValueError
from .descriptors import Descriptors
from .errors import system_errors

_POSIX_ACL = "system.posix_acl_access"
_ACCESS_LISTS = _POSIX_ACL, "system.nfs4_acl"


class _Access(NamedTuple):
    owner: int
    group: int
    mode: int
    attributes: dict[str, bytes]


@contextmanager
def replacing(path: str, like: str | None = None) -> Iterator[int]:
    """Give a new file's descriptor. Only if all goes well does it take the place of `path`.

    A link is replaced itself, since its target may be shared, as a blob in a hub's cache is.
    The new file gets the access of the old one, or else of the file `like`.
    """
    with system_errors(path), Descriptors() as kept:
        folder_name, name = _place_of(path)
        old = _check_old(os.path.join(folder_name, name)) or (_check_old(like) if like else None)
        kept.append(folder := os.open(folder_name, os.O_RDONLY | os.O_DIRECTORY))
        draft = f".pykernels-{os.urandom(8).hex()}"
        try:
            fd, is_named = _create(draft, folder, 0o666 if old is None else 0o600)
            kept.append(fd)
            yield fd
            if old is not None:
                _inherit(fd, old)
            os.fsync(fd)
            if not is_named:
                os.link(f"/proc/self/fd/{fd}", draft, dst_dir_fd=folder)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise
        flush_folder(folder)


def flush_folder(folder: int) -> None:
    try:
        os.fsync(folder)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # not every file system can
            raise


def _place_of(path: str) -> tuple[str, str]:
    """Return the folder and the name in it."""
    if not path:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    if path.endswith("/") or os.path.isdir(path):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    folder, name = os.path.split(path)
    # The system's own links, such as /dev/stdout, are only other names for an open file.
    if os.path.islink(path) and os.path.isfile(path):
        real = os.path.realpath(folder)
        if real == "/dev" or real.startswith("/proc/"):
            return os.path.split(os.path.realpath(path))
    return folder or ".", name


def _check_old(path: str) -> _Access | None:
    """Return who may use the file that is there, or the one that a link there leads to."""
    is_link = os.path.islink(path)
    try:
        old = os.stat(path)
    except OSError as error:
        if is_link or error.errno == errno.ENOENT:
            return None
        raise
    if not stat.S_ISREG(old.st_mode):
        raise InvalidValueError(f"Cannot save to {path!r}: it is not a regular file.")
    mode, attributes = stat.S_IMODE(old.st_mode), _attributes(path)
    if is_link:  # the new file is ours, and must take the next save even if the target is read-only
        return _Access(-1, old.st_gid, mode & 0o777 | stat.S_IWUSR, attributes)
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return _Access(old.st_uid, old.st_gid, mode, attributes)


def _attributes(file: str | int) -> dict[str, bytes]:
    """Return the extended attributes that a new version of a file should have too."""
    try:
        names = os.listxattr(file)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOSYS):
            raise
        return {}
    found = {name: os.getxattr(file, name) for name in names if name in _ACCESS_LISTS}
    for name in names:
        if name.startswith("user.") or name == "security.selinux":
            with suppress(OSError):
                found[name] = os.getxattr(file, name)
    return found


def _create(name: str, folder: int, mode: int) -> tuple[int, bool]:
    """Where the file system allows, it has no name as yet, so even a kill leaves nothing behind."""
    # A Python that was built for an old glibc, as some of conda's are, lacks the flag.
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(".", os.O_RDWR | os.O_TMPFILE, mode, dir_fd=folder), False
    return os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), True


def _inherit(fd: int, old: _Access) -> None:
    """Give the new file the old one's access, and never more."""
    new = os.fstat(fd)
    for owner in (old.owner, -1) if (new.st_uid, new.st_gid) != (old.owner, old.group) else ():
        with suppress(OSError):  # only root can give a file away
            os.fchown(fd, owner, old.group)
    if _POSIX_ACL in _attributes(fd).keys() - old.attributes:  # the folder's default
        os.removexattr(fd, _POSIX_ACL)
    for name, value in old.attributes.items():
        with nullcontext() if name in _ACCESS_LISTS else suppress(OSError):
            os.setxattr(fd, name, value)
    new, mode = os.fstat(fd), old.mode
    if new.st_gid != old.group:  # we are not in it, and our own group gets no more than anyone
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if stat.S_IMODE(new.st_mode) != mode:
        os.fchmod(fd, mode)
