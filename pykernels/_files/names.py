"""What a path says: which format to write there, and which checkpoint a folder stands for."""

import errno
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from .._errors import InvalidTypeError, InvalidValueError
from .errors import MissingFileError, bad_file, brief, system_errors
from .formats.index import Index

NPY, SAFETENSORS, TORCH, SHARDS = ".npy", ".safetensors", ".pt", ".json"

_PICKLES = (".pt", ".pth", ".bin", ".ckpt")
_OTHER_FORMATS = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), "a pickle"),
    ".json": "JSON other than a .safetensors.index.json",
    **dict.fromkeys((".npz", ".zip", ".tar", ".gz", ".bz2", ".xz", ".zst"), "an archive"),
    **dict.fromkeys((".txt", ".csv", ".yaml", ".yml"), "text"),
    **dict.fromkeys(
        (".gguf", ".onnx", ".h5", ".hdf5", ".keras", ".msgpack", ".pb", ".mat", ".parquet"),
        "another library's format",
    ),
}

# A variant, such as fp16, may stand on either side of "index".
_INDEX = re.compile(r"(.*)\.safetensors(\.[^.]+)?\.index(\.[^.]+)?\.json", re.IGNORECASE)
_PLAIN_INDEX = ".safetensors.index.json"
_SHARD = re.compile(r"\d-of-(?!0*1\b)\d+\b")  # one of several
_LONE_SHARD = re.compile(r"-0*1-of-0*1\b")
# What transformers and diffusers load, whatever else is in the folder.
_USUAL = {
    stem + suffix
    for stem in ("model", "diffusion_pytorch_model")
    for suffix in (SAFETENSORS, _PLAIN_INDEX, NPY)
} | {"pytorch_model.bin", "pytorch_model.bin.index.json"}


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


def is_index(path: str) -> bool:
    return path.lower().endswith(".json")


def is_safetensors_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(name))


def format_to_save(path: str, in_shards: bool = False) -> str:
    """Return NPY, SAFETENSORS, TORCH or SHARDS."""
    if is_safetensors_index(os.path.basename(path)):
        return SHARDS
    if in_shards and os.path.isdir(path):
        return SHARDS
    kind = _format_by_suffix(path)
    if in_shards and kind != SAFETENSORS:
        raise InvalidValueError(
            f"Cannot save to {path!r} with `max_shard_size`: shards are safetensors. Name a "
            "folder, or end the name with .safetensors."
        )
    return SHARDS if in_shards else kind


def _format_by_suffix(path: str) -> str:
    """The last suffix that we know decides, as in "x.npy.tmp"."""
    for suffix in reversed(re.findall(r"\.[^.]*", os.path.basename(path).lower())):
        if suffix in (NPY, SAFETENSORS):
            return str(suffix)
        if suffix in _PICKLES:
            return TORCH
        if suffix in _OTHER_FORMATS:
            raise InvalidValueError(
                f"Cannot save to {path!r}: {suffix} means {_OTHER_FORMATS[suffix]}, which "
                "pykernels does not write. End the name with .safetensors, or .npy for one array."
            )
    return SAFETENSORS


@dataclass(frozen=True)
class Sharded:
    """The paths of a checkpoint that is in shards, or may be."""

    folder: str
    stem: str
    """What the shards' names begin with."""
    index: str
    single: str
    """The file that holds it when it is not in shards."""


def sharded(path: str) -> Sharded:
    """`path` names the index, the single file, or else the folder."""
    folder, name = os.path.split(path)
    if found := _INDEX.fullmatch(name):
        stem = "".join(found.groups(""))
        return Sharded(folder or ".", stem, path, os.path.join(folder, stem + SAFETENSORS))
    if name.lower().endswith(SAFETENSORS) and not os.path.isdir(path):
        stem = name[: -len(SAFETENSORS)]
        return Sharded(folder or ".", stem, os.path.join(folder, stem + _PLAIN_INDEX), path)
    return sharded(os.path.join(path, f"model{SAFETENSORS}"))


def checkpoint_of(path: str) -> str:
    """Return one string for all the paths that name a checkpoint."""
    if path.lower().endswith((SAFETENSORS, SHARDS)) or os.path.isdir(path):
        path = sharded(path).single
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def find_in(folder: str, read_index: Callable[[str], Index], pickles: bool) -> str:
    """Return the one file or index that a folder stands for. With `pickles`, torch's count too."""
    names = _list(folder)
    files = [name for name in names if name.lower().endswith(SAFETENSORS)]
    indexes = [name for name in names if _INDEX.fullmatch(name)]
    if not files and not indexes and pickles:
        files = [name for name in names if name.lower().endswith(_PICKLES)]
        indexes = [name for name in names if name.lower().endswith(".bin.index.json")]
    if not files and not indexes:
        files = [name for name in names if name.lower().endswith(NPY)]
    found = _without_side_files(indexes + [name for name in files if not _SHARD.search(name)])
    if len(found) > 1:
        for name in [name for name in found if name in indexes]:
            index = read_index(os.path.join(folder, name))
            shards = set(index.shards.values())
            # An index of one file adds nothing to that file, and may be older.
            covered = {name} if len(shards) == 1 and shards <= set(found) else shards
            if index.is_ours:  # a single file beside it is newer, or its save was not finished
                covered = shards | ({name} if sharded(name).single in found else set())
            found = [name for name in found if name not in covered]
        # A killed save may have left a lone shard beside the checkpoint that it was to replace.
        stems = tuple(sharded(name).stem + "-" for name in found)
        found = [n for n in found if not (n.startswith(stems) and _LONE_SHARD.search(n))]
    if len(found) == 1:
        return os.path.join(folder, found[0])
    if found:
        shown = ", ".join(map(brief, found[:3])) + (" and more" if found[3:] else "")
        raise bad_file(folder, f"it holds {shown}, and any may be out of date; name one")
    if files:
        raise bad_file(folder, f"it holds {brief(files)}; the index of these shards is missing")
    if "snapshots" in names and (revisions := _list(os.path.join(folder, "snapshots"))):
        if len(revisions) > 1:
            raise bad_file(folder, f"it has {len(revisions)} revisions; name one in its snapshots/")
        return find_in(os.path.join(folder, "snapshots", revisions[0]), read_index, pickles)
    refused = [name for name in names if name.lower().endswith(_PICKLES)]
    others = f", only the pickles {brief(refused)}, for pykernels.torch.load" if refused else ""
    raise MissingFileError(errno.ENOENT, f"No .safetensors file or index is there{others}", folder)


def _list(folder: str) -> list[str]:
    with system_errors(folder):
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))


def _without_side_files(names: list[str]) -> list[str]:
    """Leave out what lies beside a checkpoint of the usual name, such as a variant or an adapter.

    An index of another name is no side file to a single file, which may be its successor.
    """
    usual = [name for name in names if name.lower() in _USUAL]
    if not usual or any(map(is_index, usual)):
        return usual or names
    return usual + [name for name in names if name.lower().endswith(_PLAIN_INDEX)]
