"""A trace, and the events that each format's reader gathers for it."""

from array import array
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SPACES = ("device", "pinned", "pageable")
MAX_BYTES = 1 << 56


class Memory(NamedTuple):
    """The memory of one pool. `device` is -1 on the host."""

    space: str
    device: int

    def __str__(self) -> str:
        return f"device {self.device}" if self.space == "device" else self.space


@dataclass(frozen=True, eq=False)
class Trace:
    """The events of one memory, in order. The arrays have an element for each."""

    name: str
    is_alloc: NDArray[np.bool_]
    slot: NDArray[np.int64]  # allocations count from 0, and a free has its allocation's number
    nbytes: NDArray[np.uint64]  # for frees too
    line: NDArray[np.int64]  # in the file
    slots: int
    peak_live: int
    memory: Memory
    notes: tuple[str, ...]  # what the user should know about how the file was read
    earlier_blocks: int = 0  # live when the recording began; the first events allocate them
    torch_reserved: int | None = None  # the peak, in a snapshot of torch's

    @property
    def earlier_bytes(self) -> int:
        return sum(self.nbytes[: self.earlier_blocks].tolist())

    def place(self, line: int) -> str:
        if line == 0:
            return "a block from before the recording"
        return f"line {line}" if self.torch_reserved is None else f"entry {line}"


class Events:
    def __init__(self) -> None:
        self.signed_slots = array("q")  # a free is the complement of its slot
        self.lines = array("q")
        self.sizes = array("q")  # by slot
        self.live: dict[Hashable, int] = {}  # slots by id
        self.earlier = array("q")  # the slots that no event allocates
        self.notes: list[str] = []
        self.torch_reserved: int | None = None

    def line_of(self, slot: int) -> int:
        return self.lines[self.signed_slots.index(slot)]


class Log(Events):
    """The events of an allocator's log, which goes by address and may begin at any time."""

    def __init__(self) -> None:
        super().__init__()
        self._live_bytes = 0
        self._unseen_frees = 0
        self._refusals: list[tuple[int, int]] = []

    def allocate(self, address: int, size: int, line: int) -> None:
        if address in self.live:
            self._unseen_frees += 1
            self.free(address, 0, line)
        self.live[address] = len(self.sizes)
        self._add(len(self.sizes), line)
        self.sizes.append(size)
        self._live_bytes += size

    def free(self, address: int, size: int, line: int) -> None:
        slot = self.live.pop(address) if address in self.live else self.add_earlier(size)
        self._add(~slot, line)
        self._live_bytes -= self.sizes[slot]

    def add_earlier(self, size: int) -> int:
        self.earlier.append(len(self.sizes))
        self.sizes.append(size)
        return self.earlier[-1]

    def refuse(self, size: int) -> None:
        self._refusals.append((size, self._live_bytes))

    def finish(self) -> None:
        earlier_bytes = sum(self.sizes[slot] for slot in self.earlier)
        if self._unseen_frees:
            self.notes.append(
                f"Addresses are allocated again with no free between ({self._unseen_frees:,} "
                "times); each earlier block is taken to end there."
            )
        if self._refusals:
            size, live = max(self._refusals, key=sum)
            self.notes.append(
                f"Allocations that failed in the recording ({len(self._refusals):,}) are not "
                f"replayed. The worst asked for {size:,} bytes, with {earlier_bytes + live:,} live."
            )

    def _add(self, signed_slot: int, line: int) -> None:
        self.signed_slots.append(signed_slot)
        self.lines.append(line)
