"""Types of arguments that the native module shares with the Python ones."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias

import numpy as np

Order: TypeAlias = Literal["C", "F"]
Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Space: TypeAlias = Literal["device", "pinned", "pageable"]


class DlpackArray(Protocol):
    def __dlpack_device__(self) -> Any: ...


class CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


OneArray: TypeAlias = (
    DlpackArray | CudaArray | np.generic | complex | bytes | bytearray | memoryview
)
"""What to_device is sure to make a single buffer of."""
