"""pykernels.load and pykernels.save."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import DTypeLike

from .._base.annotations import Space
from .._base.devices import DeviceLike
from .._base.dtypes import as_dtype, is_floating
from .._base.stream_handles import StreamLike
from .._errors import InvalidTypeError
from .._memory.pools import Pool
from .._memory.sizes import Size
from . import loading, saving
from .background import await_saves
from .buffers import Buffers
from .errors import Path
from .names import NPY, as_path, format_to_save
from .request import Rename, Request


def load(
    path: Path,
    *,
    select: Any = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    strict: bool = True,
    rename: Rename = None,
    space: Space = "device",
    device: DeviceLike = None,
    stream: StreamLike = None,
    pool: Pool | None = None,
    progress: bool = False,
) -> Any:
    """Read a .npy file into a buffer, or a checkpoint into a dict of buffers, each its own block.

    Args:
        path: A .npy file, a .safetensors file, the index of its shards, or a folder that holds one.
        select: The names to load, or a dict from name to a basic index such as `np.s_[:, :2048]`;
            for .npy, one index. The rest is not read, apart from gaps under 1 KiB.
        dtype: What floating arrays are cast to. The scales of quantized tensors keep their own
            dtype, unless the cast is exact.
        out: Arrays with the result's names and shapes, in any memory and layout, to fill in place
            and return. Of tied ones, the file need have only one, and several must be equal.
            All is checked before they are written. If a read then fails, the error says that they
            are partly filled.
        strict: If false, names that `out` lacks are skipped, and one warning lists what in `out` is
            left unfilled.
        rename: A function or a dict from a name in the file to the one to use, or to None to skip
            it. Names that a dict lacks are kept. `select` comes first, and takes the file's names.
        progress: Shows a bar on stderr.

    A cast may round, but a finite value beyond the range of its new dtype raises OverflowError.
    The other arguments are those of empty. Later work in `stream` sees the data. Beyond the header
    and the staging slots, a load needs up to 64 MiB, where the arrays are or on the host, and only
    to cast, check or rearrange. Ctrl-C is heard within about a quarter of a second.
    """
    cast = None if dtype is None else as_dtype(dtype)
    if cast is not None and not is_floating(cast):
        raise InvalidTypeError(
            f"`dtype` casts floating arrays, so it must be floating, not {cast}."
        )
    buffers = Buffers(
        stream, None if pool is not None and space == "device" else space, device, pool
    )
    with loading.Source(path, Request.of(select, cast, strict, rename, progress)) as source:
        return loading.load(source, buffers, out)


def save(
    path: Path,
    data: object,
    *,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: Size = None,
    stream: StreamLike = None,
    progress: bool = False,
) -> None:
    """Write one array to a .npy file, or a mapping of names to arrays as safetensors.

    Arrays are anything that copy takes, in any layout and memory. Tied ones are each written in
    full. `metadata` maps strings to strings. On return the file is on disk; after any failure, the
    old one is whole. The file keeps its owner, mode and ACL. A symbolic link is replaced, so its
    target keeps the old contents, as do other hard links. A name that means another format, such as
    .pt or .npz, is refused.

    With `max_shard_size`, or to a name that ends in .safetensors.index.json, it writes Hugging
    Face's shards and index. `path` may then be a folder, which is made if need be. The old
    checkpoint is replaced all at once, and its shards are removed.
    """
    name = as_path(path)
    buffers = Buffers(stream, by_name=format_to_save(name, max_shard_size is not None) != NPY)
    write = saving.prepare(name, data, buffers, metadata, max_shard_size, progress)
    await_saves(name)
    write()
