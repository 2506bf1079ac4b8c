"""The preload library's place in a command's environment."""

import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path

from pykernels.cli.common import installation
from pykernels.cli.common.errors import CommandError

NAME = "libpykernels_preload.so"
# The loader splits LD_PRELOAD at spaces and colons, and expands what follows a dollar sign.
_SPECIAL = re.compile(r"[ :$]")


def library() -> Path:
    """A path that LD_PRELOAD can hold: the library's own, or else a link to it."""
    path = installation.installed_path(f"lib/{NAME}")
    if not _SPECIAL.search(str(path)):
        return path
    import hashlib  # these would slow every start of `pykernels run`
    import tempfile

    folder = Path(tempfile.gettempdir(), f"pykernels-{os.getuid()}")
    link = folder / f"{hashlib.sha256(bytes(path)).hexdigest()[:16]}-{NAME}"
    try:
        _make_link(link, path)
    except OSError as error:
        raise CommandError(
            f"LD_PRELOAD cannot hold the space, colon or $ in {path}, and a link in {folder} will "
            f"not do: {error.strerror or error}. Set TMPDIR to another folder, or install "
            "pykernels under a plainer path."
        ) from error
    return link


def _make_link(link: Path, target: Path) -> None:
    if _SPECIAL.search(str(link)):
        raise OSError("its path has one too")
    link.parent.mkdir(mode=0o700, exist_ok=True)
    # Whoever can write there chooses the code that the program runs.
    folder = link.parent.lstat()
    if not stat.S_ISDIR(folder.st_mode) or folder.st_uid != os.getuid() or folder.st_mode & 0o022:
        raise OSError("another user can write there")
    try:
        link.symlink_to(target)
    except FileExistsError:
        if link.readlink() != target:
            raise


def without_us(environment: Mapping[str, str]) -> dict[str, str]:
    preloads = re.split("[ :]", environment.get("LD_PRELOAD", ""))
    others = ":".join(path for path in preloads if path and not path.endswith(NAME))
    return {**environment, "LD_PRELOAD": others}


def with_us(environment: Mapping[str, str]) -> dict[str, str]:
    """First, so that another preload's dlsym cannot keep lookups from ours. Once, if runs nest."""
    others = without_us(environment)["LD_PRELOAD"]
    return {**environment, "LD_PRELOAD": f"{library()}:{others}".removesuffix(":")}
