"""load and save, for any library's arrays. Other packages import only from here.

A library describes its arrays by the Library protocol, and passes that to load_from or
prepare_save. `load` and `save` do so for our own buffers. For torch.save's files, this package
finds and moves the bytes, and leaves the objects to its caller.
"""

from .background import PendingSave, await_saves
from .background import start as start_save
from .buffers import view_of
from .calls import load, save
from .checkpoint import File
from .errors import Path, bad_file, brief, listed, saying
from .formats.pickled import named_leaves, storages_under
from .formats.safetensors import check_metadata
from .formats.torch_file import from_start
from .inspecting import ArrayInfo, CheckpointInfo, inspect
from .library import Library, Place
from .loading import Owner, Source, check_copies, scales_to_keep, warn_of_unfilled
from .loading import load as load_from
from .mismatch import advise
from .names import SHARDS, TORCH, as_path, format_to_save, sharded
from .pieces import strides_of
from .replacing import replacing
from .request import Rename, Request
from .saving import prepare as prepare_save
from .stored import Element, Ints, Stored
from .threads import meanwhile
from .torch_saving import STEP_BYTES, Fetch, Part
from .torch_saving import write as write_torch_file
from .transfer import Ranges, progress_bar

__all__ = [
    "SHARDS",
    "STEP_BYTES",
    "TORCH",
    "ArrayInfo",
    "CheckpointInfo",
    "Element",
    "Fetch",
    "File",
    "Ints",
    "Library",
    "Owner",
    "Part",
    "Path",
    "PendingSave",
    "Place",
    "Ranges",
    "Rename",
    "Request",
    "Source",
    "Stored",
    "advise",
    "as_path",
    "await_saves",
    "bad_file",
    "brief",
    "check_copies",
    "check_metadata",
    "format_to_save",
    "from_start",
    "inspect",
    "listed",
    "load",
    "load_from",
    "meanwhile",
    "named_leaves",
    "prepare_save",
    "progress_bar",
    "replacing",
    "save",
    "saying",
    "scales_to_keep",
    "sharded",
    "start_save",
    "storages_under",
    "strides_of",
    "view_of",
    "warn_of_unfilled",
    "write_torch_file",
]
