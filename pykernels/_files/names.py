"""What a path says: which format to write there, and which checkpoint a folder stands for."""

import errno
import os
import re
from collections.abc import Callable, Collection

from .._errors import InvalidTypeError, InvalidValueError
from .errors import MissingFileError, bad_file, brief, system_errors

NPY, SAFETENSORS = ".npy", ".safetensors"

_PICKLES = (".pt", ".pth", ".bin", ".ckpt")
_OTHER_FORMATS = {
    **dict.fromkeys(_PICKLES, "torch.save's format"),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), "a pickle"),
    ".json": "JSON, such as an index of shards",
    **dict.fromkeys((".npz", ".zip", ".tar", ".gz", ".bz2", ".xz", ".zst"), "an archive"),
    **dict.fromkeys((".txt", ".csv", ".yaml", ".yml"), "text"),
    **dict.fromkeys(
        (".gguf", ".onnx", ".h5", ".hdf5", ".keras", ".msgpack", ".pb", ".mat", ".parquet"),
        "another library's format",
    ),
}

# A variant, such as fp16, may stand on either side of "index".
_INDEX = re.compile(r".*\.safetensors(\.[^.]+)?\.index(\.[^.]+)?\.json", re.IGNORECASE)
_PLAIN_INDEX = ".safetensors.index.json"
_SHARD = re.compile(r"\d-of-(?!0*1\b)\d+\b")  # one of several
# What transformers and diffusers load, whatever else is in the folder.
_USUAL = {
    stem + suffix
    for stem in ("model", "diffusion_pytorch_model")
    for suffix in (SAFETENSORS, _PLAIN_INDEX, NPY)
}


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


def format_to_save(path: str) -> str:
    """Return NPY or SAFETENSORS. The last suffix that we know decides, as in "x.npy.tmp"."""
    for suffix in reversed(re.findall(r"\.[^.]*", os.path.basename(path).lower())):
        if suffix in (NPY, SAFETENSORS):
            return str(suffix)
        if suffix in _OTHER_FORMATS:
            raise InvalidValueError(
                f"Cannot save to {path!r}: {suffix} means {_OTHER_FORMATS[suffix]}, which "
                "pykernels does not write. End the name with .safetensors, or .npy for one array."
            )
    return SAFETENSORS


def find_in(folder: str, shards_of: Callable[[str], Collection[str]]) -> str:
    """Return the one file or index that a folder stands for. `shards_of` reads an index."""
    names = _list(folder)
    files = [name for name in names if name.lower().endswith(SAFETENSORS)]
    indexes = [name for name in names if _INDEX.fullmatch(name)]
    if not files and not indexes:
        files = [name for name in names if name.lower().endswith(NPY)]
    found = _without_side_files(indexes + [name for name in files if not _SHARD.search(name)])
    if len(found) > 1:
        for index in [name for name in found if name in indexes]:
            shards = set(shards_of(os.path.join(folder, index)))
            # An index of one file adds nothing to that file, and may be older.
            covered = {index} if len(shards) == 1 and shards <= set(found) else shards
            found = [name for name in found if name not in covered]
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
        return find_in(os.path.join(folder, "snapshots", revisions[0]), shards_of)
    pickles = [name for name in names if name.lower().endswith(_PICKLES)]
    others = f", only the pickles {brief(pickles)}" if pickles else ""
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
