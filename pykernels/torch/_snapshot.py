"""Copies of tensors on the host, in one mapping that goes back to the system with the last of them.

A pool would keep the memory, and so may torch's allocator, which also takes a call for each tensor.
"""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import torch

from .. import _native
from .._cffi import ffi, lib
from .._errors import OutOfMemoryError
from .._runtime import backend, check
from . import _moves

_ALIGNMENT = 64
_MADV_WIPEONFORK = 18


def snapshot(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Return their values after the current streams' work, in C order. Ties are copied once."""
    firsts = {_view_of(tensor): tensor for tensor in tensors}
    sources = list(firsts.values())
    starts = [0, *accumulate(t.nbytes + -t.nbytes % _ALIGNMENT for t in sources)]
    memory = host_memory(starts.pop())
    copies = [_blank(like, memory, start) for like, start in zip(sources, starts, strict=True)]
    download(copies, sources)
    by_source = dict(zip(firsts, copies, strict=True))
    return copies if len(copies) == len(tensors) else [by_source[_view_of(t)] for t in tensors]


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
    check(lib.pk_available_host_memory(available := ffi.new("uint64_t*")))
    problem = f"only {available[0]:,} are available"
    if nbytes <= available[0]:
        try:
            memory = mmap.mmap(-1, max(nbytes, 1), flags=mmap.MAP_PRIVATE)
        except OSError as error:
            problem = f"the system says: {error.strerror}"
        else:
            # A loader's worker that is forked meanwhile must not keep the pages for its whole life.
            for advice in mmap.MADV_HUGEPAGE, _MADV_WIPEONFORK:
                with suppress(OSError):
                    memory.madvise(advice)
            return memory
    raise OutOfMemoryError(
        f"A copy of the state needs {nbytes:,} bytes of host memory, but {problem}. Nothing has "
        "been written. A save that is not in the background needs no such copy."
    )


def download(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    """Copy each source to its target on the host, in one batch for each device."""
    groups: dict[int | None, list[int]] = {}
    with torch.no_grad():
        for position, place in enumerate(_moves.survey(sources)[0]):
            is_in_reach = place == _moves.HOST or backend() == "cuda"
            groups.setdefault(place if is_in_reach else None, []).append(position)
        for place, group in groups.items():
            into, given = [targets[i] for i in group], [sources[i].detach() for i in group]
            if place is None or (
                _native.copy_tensors(into, given, _moves.current_stream(place), False)
                is NotImplemented
            ):
                for target, source in zip(into, given, strict=True):
                    target.copy_(source)
