"""Copies of tensors on the host, in one mapping that goes back to the system with the last of them.

A pool would keep the memory, and so may torch's allocator, which also takes a call for each tensor.
"""

import mmap
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate

import torch

from .. import _native
from .._cffi import ffi, lib
from .._errors import OutOfMemoryError
from .._files import meanwhile
from .._runtime import backend, check
from . import _moves

_ALIGNMENT = 64
_MADV_WIPEONFORK = 18
# Below one huge page, starting a thread takes longer than the work that it would take over.
_SMALL_BYTES = 2 << 20


def snapshot(tensors: Sequence[torch.Tensor], *, private: bool = True) -> list[torch.Tensor]:
    """Return their values after the current streams' work, in C order. Ties are copied once.

    If they are `private`, a forked child gets zeros in their place. Otherwise a loader's worker
    that is forked meanwhile would keep the memory for its whole life.
    """
    views = list(map(_view_of, tensors))
    firsts = dict(zip(views, tensors, strict=True))
    sources = list(firsts.values())
    copies = snapshot_of([source.nbytes for source in sources], lambda: sources, private=private)
    if len(copies) == len(tensors):
        return copies
    return list(map(dict(zip(firsts, copies, strict=True)).__getitem__, views))


def snapshot_of(
    sizes: Sequence[int], prepare: Callable[[], Sequence[torch.Tensor]], *, private: bool = True
) -> list[torch.Tensor]:
    """The same for the tensors of these sizes that `prepare` returns, with no regard for ties.

    The memory takes as long to get its pages as to fill, so all work in Python is done meanwhile.
    """
    starts = [0, *accumulate(size + -size % _ALIGNMENT for size in sizes)]
    memory = host_memory(starts.pop())
    if private:
        with suppress(OSError):
            memory.madvise(_MADV_WIPEONFORK)
    copies: list[torch.Tensor] = []
    planned: list[Callable[[], None]] = []

    def plan() -> None:
        sources = prepare()
        copies.extend(_blank(like, memory, at) for like, at in zip(sources, starts, strict=True))
        planned.append(plan_download(copies, sources))

    if len(memory) < _SMALL_BYTES:
        plan()
    else:
        meanwhile(partial(_populate, memory), plan)
    planned.pop()()
    return copies


def _populate(memory: mmap.mmap) -> None:
    """As one range it gets huge pages across the tensors' ends too, while the host has them."""
    with ffi.from_buffer(memory) as start:
        check(lib.pk_populate(start, len(memory), 0, ffi.NULL))


def _view_of(tensor: torch.Tensor) -> object:
    bits = tensor.is_neg(), tensor.is_conj()
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), bits


def _blank(like: torch.Tensor, memory: mmap.mmap, start: int) -> torch.Tensor:
    """Each has a storage of its own size, so that torch.save would write no more than that."""
    if not (count := like.numel()):
        return torch.empty(like.shape, dtype=like.dtype, device="cpu")
    flat = torch.frombuffer(memory, dtype=like.dtype, count=count, offset=start)
    return flat if like.dim() == 1 else flat.view(like.shape)


def host_memory(nbytes: int) -> mmap.mmap:
    """Linux would grant more than there is, and kill the program as the pages are touched."""
    available = ffi.new("uint64_t*", _SMALL_BYTES)
    if nbytes > _SMALL_BYTES:  # asking reads several files, and Python itself takes this unasked
        check(lib.pk_available_host_memory(available))
    problem = f"only {available[0]:,} are available"
    if nbytes <= available[0]:
        try:
            return mmap.mmap(-1, max(nbytes, 1), flags=mmap.MAP_PRIVATE)
        except OSError as error:
            problem = f"the system says: {error.strerror}"
    raise OutOfMemoryError(
        f"A copy of the state needs {nbytes:,} bytes of host memory, but {problem}. Nothing has "
        "been written. A save that is not in the background needs no such copy."
    )


def plan_download(
    targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]
) -> Callable[[], None]:
    """Return a call that copies each source to its target on the host, a batch for each device."""
    groups: dict[int | None, list[int]] = {}
    with torch.no_grad():
        for position, place in enumerate(_moves.survey(sources)[0]):
            is_in_reach = place == _moves.HOST or backend() == "cuda"
            groups.setdefault(place if is_in_reach else None, []).append(position)
    for_torch = groups.pop(None, [])
    sources = [source.detach() if source.requires_grad else source for source in sources]
    batches = [
        (_moves.current_stream(place), at, [targets[i] for i in at], [sources[i] for i in at])
        for place, at in groups.items()
        if place is not None
    ]

    def download() -> None:
        for stream, positions, into, given in batches:
            if _native.copy_tensors(into, given, stream, False) is NotImplemented:
                for_torch.extend(positions)
        for position in for_torch:
            targets[position].copy_(sources[position])

    return download
