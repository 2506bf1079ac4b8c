"""Reads a trace of allocations and frees: ours, a snapshot of torch's, or a log of RMM's."""

import os
import re
from itertools import accumulate
from pathlib import Path

import numpy as np

from pykernels.cli.common.errors import CommandError, UsageError
from pykernels.cli.common.trace import own_format, rmm_log, snapshot
from pykernels.cli.common.trace.events import SPACES, Events, Memory, Trace
from pykernels.cli.common.trace.sheet import Sheet, open_unzipped

__all__ = ["SPACES", "Memory", "Trace", "read_trace"]

_ONLY_OURS = (
    "PYKERNELS_TRACE records only what a program allocates through pykernels. For torch or CuPy, "
    "first call pykernels.integrations.install, or replay a memory snapshot of torch's."
)


def read_trace(
    path: str | os.PathLike[str], *, space: str | None = None, device: int | None = None
) -> Trace:
    """Raises UsageError for a bad file. Of several memories, it prefers the first device's."""
    try:
        return _read_trace(Path(path), space, device)
    except MemoryError:
        pass  # Leaving the handler frees what was read, which makes room for the message.
    raise CommandError(f"This process has too little memory to read {path}.")


def _read_trace(path: Path, space: str | None, device: int | None) -> Trace:
    if not os.path.lexists(path):
        raise UsageError(f"There is no file '{path}'. {_ONLY_OURS}")
    memories, notes = _read(path)
    present = sorted(memory for memory, events in memories.items() if events.sizes)
    memory = _choose(path, present, space, device)
    events = memories[memory]
    notes += events.notes
    if len(present) > 1:
        others = ", ".join(str(other) for other in present if other != memory)
        notes.append(f"Only {memory} memory is replayed; the trace also has {others}.")
    signed = np.array(events.earlier + events.signed_slots, np.int64)
    is_alloc = signed >= 0
    slot = np.where(is_alloc, signed, ~signed)
    nbytes = np.array(events.sizes, np.int64)[slot]
    file_name = os.fsencode(path.name).decode(errors="replace")
    return Trace(
        name=re.sub(r"(?i)(?<=.)(\.(csv|tsv|txt|pickle|pkl))?(\.gz)?$", "", file_name),
        is_alloc=is_alloc,
        slot=slot,
        nbytes=nbytes.astype(np.uint64),
        line=np.pad(np.array(events.lines, np.int64), (len(events.earlier), 0)),
        slots=len(events.sizes),
        peak_live=max(accumulate(np.where(is_alloc, nbytes, -nbytes).tolist())),
        memory=memory,
        notes=tuple(notes),
        earlier_blocks=len(events.earlier),
        torch_reserved=events.torch_reserved,
    )


def _read(path: Path) -> tuple[dict[Memory, Events], list[str]]:
    with open_unzipped(path) as data:
        if data.peek(2).startswith(snapshot.MAGIC):
            return snapshot.read(path, data), []
        headers = {own_format.KIND: own_format.COLUMNS, rmm_log.KIND: rmm_log.COLUMNS}
        sheet = Sheet(path, data, headers, own_format.OPTIONAL_COLUMNS)
        if sheet.kind == rmm_log.KIND:
            return rmm_log.read(sheet), []
        parser = own_format.Parser(sheet)
        parser.read_all()
        return parser.memories, parser.notes


def _choose(path: Path, present: list[Memory], space: str | None, device: int | None) -> Memory:
    if not present:
        raise UsageError(f"{path} has no allocations. {_ONLY_OURS}")
    for memory in sorted(present, key=lambda memory: SPACES.index(memory.space)):
        if space in (None, memory.space) and device in (None, memory.device):
            return memory
    wanted = space if device is None else Memory(space or "device", device)
    raise UsageError(f"{path} has no {wanted} memory, only {', '.join(map(str, present))}.")
