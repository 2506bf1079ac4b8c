"""pykernels.inspect."""

from dataclasses import dataclass
from typing import Any

from .._base.dtypes import parse_dtype
from .._errors import Error
from .background import await_saves
from .checkpoint import open_checkpoint
from .contents import Memo
from .descriptors import Descriptors
from .errors import Path
from .names import as_path
from .stored import Element


@dataclass(frozen=True, slots=True)
class ArrayInfo:
    """An array in a file.

    Attributes:
        dtype: NumPy's, or just its name if NumPy lacks it, as it does bfloat16 without ml_dtypes.
            None for a tensor that only torch can make, such as a sparse one.
        shape: Its extents.
        nbytes: The size of its elements together.
    """

    dtype: Any
    shape: tuple[int, ...]
    nbytes: int


@dataclass(frozen=True, slots=True)
class CheckpointInfo:
    """What inspect finds.

    Attributes:
        arrays: By name. That of a .npy file is "". In a .pt file, nested keys are joined by dots.
        metadata: The strings that were saved with them; for shards, those of all.
    """

    arrays: dict[str, ArrayInfo]
    metadata: dict[str, str]


def inspect(path: Path) -> CheckpointInfo:
    """Say what a checkpoint holds, from its headers alone.

    It takes the paths that load does, and torch.save's files too. It needs neither torch nor a GPU,
    and runs nothing from a pickle.
    """
    await_saves(name := as_path(path))
    info, dtypes = CheckpointInfo({}, {}), Memo(_dtype)
    with Descriptors() as kept:
        for file in open_checkpoint(name, None, kept, pickles=True):
            forms = [ArrayInfo(dtypes[f.element], f.shape, f.nbytes) for f in file.arrays.forms]
            info.arrays.update(zip(file.arrays.names, file.arrays.spread(forms), strict=True))
            info.metadata.update(file.metadata)
    return info


def _dtype(element: Element) -> Any:
    if element.problem:
        return None
    try:
        return parse_dtype(element.dtype) if isinstance(element.dtype, str) else element.dtype
    except Error:
        return element.dtype
