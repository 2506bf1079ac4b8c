"""What loading and saving ask of the library whose arrays they are."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from .stored import Element, Ints, Stored


class Place(NamedTuple):
    """An array that exists already."""

    array: Any
    """Takes a tuple of slices."""
    shape: Ints
    element: Element
    device: int | None
    pointer: int | None
    """If its bytes are its values, in C order."""
    identity: Hashable
    """The same for two that are tied."""


class Library(Protocol):
    def stream(self) -> int:
        """Return a stream that follows the pending work of the arrays seen so far."""

    def dtype_for(self, element: Element) -> Any:
        """Return the dtype of a new array for these."""

    def is_stored_as(self, element: Element, dtype: Any) -> bool:
        """Say whether an array of this dtype has the very bytes of the file."""

    def allocate(
        self, shapes: Sequence[Ints], dtypes: Sequence[Any]
    ) -> tuple[list[Any], list[int], int | None]:
        """Return new arrays in C order, their addresses, and their device."""

    def describe(self, array: Any, *, written: bool) -> Place: ...

    def check_cast(self, element: Element, array: Any) -> None: ...

    def scratch(self, nbytes: int, device: int | None) -> tuple[Any, int]:
        """Return an array of bytes, and its address."""

    def unpack(self, target: Any, scratch: Any, stored: Stored) -> None:
        """Copy to `target` what lies in the scratch array as `stored` says."""

    def unpack_many(self, scratch: Any, targets: Sequence[Any], stored: Sequence[Stored]) -> None:
        """The same for dense targets on the scratch array's device, in one batch.

        All dtypes are ones that the library converts, and no stride is negative.
        """

    def pack(self, scratch: Any, stored: Stored, source: Any) -> None:
        """The reverse, for C order."""
