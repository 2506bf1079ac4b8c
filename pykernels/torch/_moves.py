"""Moves a list of tensors across the link in one batch. What it leaves is for torch to move."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from .. import _native
from .._runtime import backend
from ._memory import allocating

Places: TypeAlias = list[int | None]

HOST = -1
LARGE_BYTES = 2 << 20
MANY = 8
SMALL_NUMEL = LARGE_BYTES // 16  # of the widest type
_INLINED_BYTES = 64 << 10

# torch takes every cast to a 16-bit float through float32, and so rounds the wider types twice.
_EXACT_IN_FLOAT32 = "bool", "uint8", "int8", "int16", "float16", "bfloat16", "float32"
_SAME_AS_TORCH = {
    (getattr(torch, source), getattr(torch, target))
    for sources, targets in [
        (_EXACT_IN_FLOAT32, ("float16", "bfloat16", "float32", "float64")),
        (("int32", "int64", "float64"), ("float32", "float64")),
    ]
    for source in sources
    for target in targets
}


def crosses(place: int, target: torch.device) -> bool:
    """Say whether a move from this device, or the host, is an upload or a download."""
    if target.type == "cuda":
        return place == HOST and backend() == "cuda"
    return target.type == "cpu" and place != HOST and backend() == "cuda"


def is_recorded() -> bool:
    """Say whether torch is taking note of its operations, and so would miss ours."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


def resolve(device: Any) -> torch.device:
    """A bare "cuda" gets the current device's number."""
    target = torch.device(device)
    if target.index is None and target.type == "cuda":
        return torch.device("cuda", torch.cuda.current_device())
    return target


def survey(tensors: Sequence[object]) -> tuple[Places, bool]:
    """Return where each is, if it is plain and autograd can spare it, and if any may be tied."""
    if torch.compiler.is_compiling():
        return [None] * len(tensors), True
    return _native.survey_tensors(tensors, torch.is_grad_enabled())


def choose(
    tensors: Sequence[torch.Tensor],
    places: Places,
    dtypes: Sequence[Any] | None,
    target: torch.device,
) -> dict[int, list[int]]:
    """Return the positions of those that we can move exactly as torch would, by where they are."""
    groups = {}
    for place in set(places):
        if place is None or not crosses(place, target):
            continue
        group = [i for i, its_place in enumerate(places) if its_place == place]
        if dtypes is not None:
            group = [i for i in group if _casts_alike(tensors[i].dtype, dtypes[i])]
        if group:
            groups[place] = group
    return groups


def _casts_alike(source: torch.dtype, target: torch.dtype | None) -> bool:
    return target is None or target == source or (source, target) in _SAME_AS_TORCH


def is_worth_it(tensors: Sequence[torch.Tensor]) -> bool:
    return len(tensors) >= MANY or sum([tensor.nbytes for tensor in tensors]) >= LARGE_BYTES


def are_small(tensors: Sequence[object]) -> bool:
    """Say whether they are too few and small for us, and none is tied to another."""
    return len(tensors) < MANY and _native.are_small(tensors, LARGE_BYTES, None)


def are_sent_at_once(tensors: Sequence[object]) -> bool:
    """Say whether they are so small that torch's `non_blocking` uploads really do not block.

    The driver takes so few bytes of pageable memory without waiting for the stream's earlier work.
    Only speed may rest on that: CUDA does not promise that it has read them on return.
    """
    return len(tensors) < MANY and _native.are_small(tensors, LARGE_BYTES, _INLINED_BYTES)


def empty_like_each(
    tensors: Sequence[torch.Tensor], dtypes: Sequence[Any] | None, target: torch.device
) -> list[torch.Tensor]:
    """These have the strides that Tensor.to gives."""
    like = partial(torch.empty_like, device=target)
    if dtypes is None:

        def make() -> list[torch.Tensor]:
            # With no keyword to parse, empty_like takes a quarter less time.
            new, again = tensors[0], torch.empty_like
            pairs = zip(tensors, _native.like_the_one_before(tensors), strict=True)
            return [new := again(new) if alike else like(tensor) for tensor, alike in pairs]

        return allocating(make, target) if tensors else []
    pairs = list(zip(tensors, dtypes, strict=True))
    return allocating(lambda: [like(tensor, dtype=dtype) for tensor, dtype in pairs], target)


def current_stream(place: int) -> int | None:
    """torch.cuda.current_stream takes several microseconds to make an object."""
    return None if place == HOST else int(torch._C._cuda_getCurrentRawStream(place))


def move(
    tensors: Sequence[torch.Tensor],
    places: Places,
    dtypes: Sequence[Any] | None,
    target: torch.device,
    non_blocking: bool,
) -> dict[int, torch.Tensor]:
    """Return the results of those that we make faster, by position."""
    # A download that does not block gives pinned memory, and from there torch needs no help.
    if non_blocking and target.type == "cpu":
        return {}
    groups = choose(tensors, places, dtypes, target)
    if not groups or is_recorded():
        return {}
    moved: dict[int, torch.Tensor] = {}
    for place, group in groups.items():
        if non_blocking:
            group = [i for i in group if not tensors[i].is_pinned()]
        sources = tensors if len(group) == len(tensors) else [tensors[i] for i in group]
        if not is_worth_it(sources):
            continue
        results = empty_like_each(sources, dtypes and [dtypes[i] for i in group], target)
        stream = current_stream(target.index if target.type == "cuda" else place)
        if _native.copy_tensors(results, sources, stream, True) is not NotImplemented:
            moved.update(zip(group, results, strict=True))
    if moved and not non_blocking:
        _finish_uploads(target)
    return moved


def _finish_uploads(target: torch.device) -> None:
    """After a copy that blocks, torch lets any stream use the result."""
    if target.type == "cuda":
        torch.cuda.current_stream(target).synchronize()


def move_to(
    tensors: Sequence[Any], dtypes: Sequence[Any] | None, device: Any, non_blocking: bool
) -> dict[int, torch.Tensor]:
    """Like move, for tensors that have not been surveyed, and `device` as Tensor.to takes it."""
    if device is None or not tensors:
        return {}
    return move(tensors, survey(tensors)[0], dtypes, resolve(device), non_blocking)


def move_if_large(tensor: torch.Tensor, device: Any, dtype: Any, non_blocking: bool) -> Any:
    """Return what Tensor.to gives, or None if that is for torch to do."""
    if tensor.numel() < SMALL_NUMEL or device is None:
        return None
    if tensor.is_cuda and torch.device(device).type == "cuda":
        return None
    if tensor.numel() * tensor.element_size() < LARGE_BYTES:
        return None
    return move_to([tensor], [dtype], device, non_blocking).get(0)


def copy_if_large(target: torch.Tensor, source: Any) -> bool:
    """Do Tensor.copy_ from the host, or return False if that is for torch to do."""
    if target.numel() < SMALL_NUMEL or is_recorded():
        return False
    there, here = survey([target, source])[0]
    if there is None or here != HOST or not crosses(HOST, target.device):
        return False
    if target.shape != source.shape or not _casts_alike(source.dtype, target.dtype):
        return False
    stream = current_stream(there)
    if _native.copy_tensors([target.detach()], [source], stream, True) is NotImplemented:
        return False
    _finish_uploads(target.device)
    torch.autograd.graph.increment_version(target)
    return True
