"""Blocks, apart from any buffer."""

import operator
from dataclasses import dataclass, field

from .. import _native
from .._base.annotations import Space
from .._base.enums import SPACE_NAMES
from .._cffi import ffi, lib
from .._errors import our_errors
from .._runtime import check


@dataclass(frozen=True, slots=True, kw_only=True)
class BlockInfo:
    """A live block, as it was when it was listed. This does not keep it alive.

    Attributes:
        pointer: Its address.
        nbytes: As asked for.
        space: "device", "pinned" or "pageable".
        device: None for host memory.
        tag: As MemoryBuffer.tag has set it.
        locked: See MemoryBuffer.lock.
        freed: Whether only an export, a lock or a graph keeps it.
        serial: With the pointer, tells this block from earlier ones at its address.
    """

    pointer: int
    nbytes: int
    space: Space
    device: int | None
    tag: str | None
    locked: bool
    freed: bool
    serial: int = field(repr=False)

    def __str__(self) -> str:
        place = f"in {self.space} memory" if self.device is None else f"on device {self.device}"
        facts = [f"{self.nbytes:,} bytes {place} at {self.pointer:#x}"]
        if self.tag is not None:
            facts.append(f"tagged {self.tag!r}")
        if self.locked:
            facts.append("locked")
        elif self.freed:
            facts.append("freed but held by an export or a graph")
        return ", ".join(facts)


def live_blocks(pool: _native.Pool | None) -> list[BlockInfo]:
    """Return the blocks of `pool`, or of all pools, by address."""
    rows = sorted(_native.list_blocks(pool))
    return [
        BlockInfo(
            pointer=pointer,
            nbytes=nbytes,
            space=SPACE_NAMES[space],
            device=None if device < 0 else device,
            tag=tag.decode(errors="replace") or None,
            locked=bool(locked),
            freed=bool(freed),
            serial=serial,
        )
        for pointer, nbytes, serial, space, device, freed, locked, tag in rows
    ]


def unlock(pointer: int) -> None:
    """Undo MemoryBuffer.lock for the block around `pointer`, whose buffer may be gone."""
    with our_errors():
        address = ffi.new("uintptr_t*", operator.index(pointer))[0]  # a cast would wrap around
    check(lib.pk_unlock(ffi.cast("void*", address)))
