"""The one hook by which pools and errors know of another allocator on the same devices.

Such an allocator keeps idle memory for itself, which we ask for when ours runs out, and may draw on
our pools. The package's __init__ connects torch's, which _interop/torch_cache.py implements.
"""

from typing import Protocol


class OtherAllocator(Protocol):
    def describe(self, device: int) -> str:
        """Return a sentence on what it holds there, for an out-of-memory error, or nothing."""

    def make_room(self, stream: int) -> bool:
        """Release its idle memory, since an allocation has failed. Say whether it had any."""

    def take_back(self, pool: object) -> None:
        """Have it return the idle memory that it has drawn from this pool."""

    def set_parked(self, pool: object, parked: bool) -> None:
        """Stop its use of the scratch memory that it keeps in this pool, or with False allow it."""

    def is_capturing(self) -> bool:
        """Say whether it is capturing a graph on this thread."""


current: OtherAllocator


def make_room(stream: int) -> bool:
    """Native code binds this name once, before `current` is set."""
    return current.make_room(stream)  # noqa: F821
