"""The index of a sharded checkpoint: JSON whose `weight_map` gives each tensor's file."""

import json
import os
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from ..errors import BadFileError, bad_file, brief
from .safetensors import MAX_HEADER_BYTES

_WRITER = "pykernels"


class Index(NamedTuple):
    shards: dict[str, str]
    """Each tensor's shard, as a path from the index's folder."""
    is_ours: bool
    """Whether a save of ours wrote it. That removes any single file of the same stem."""


def make(shards: dict[str, str], nbytes: int) -> bytes:
    index = {"metadata": {"total_size": nbytes, "writer": _WRITER}, "weight_map": shards}
    return json.dumps(index, indent=2).encode() + b"\n"


def read(fd: int, path: str, size: int) -> Index:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            for name, value in pairs:
                if value != members[name]:
                    raise bad_file(path, f"it gives {brief(name)} two different values")
        return members

    if size > MAX_HEADER_BYTES:
        raise bad_file(path, f"it has {size:,} bytes; an index may have {MAX_HEADER_BYTES:,}")
    try:
        index = json.loads(os.pread(fd, size, 0), object_pairs_hook=without_repeats)
    except BadFileError:
        raise
    except (ValueError, RecursionError) as error:
        raise bad_file(path, f"it is cut off, or is not JSON ({str(error)[:100]})") from None
    shards = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(shards, dict) or not all(isinstance(name, str) for name in shards.values()):
        raise bad_file(path, "it has no `weight_map` from tensors to files")
    for shard in set(shards.values()):
        name = PurePosixPath(shard)
        if name.is_absolute() or ".." in name.parts or not shard.isprintable():
            raise bad_file(path, f"the shard {brief(shard)} is outside its folder")
    metadata = index.get("metadata")
    return Index(shards, isinstance(metadata, dict) and metadata.get("writer") == _WRITER)
