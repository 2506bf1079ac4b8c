"""The snapshot of save_async, for torch.distributed.checkpoint."""

import copy
from collections.abc import Callable
from operator import itemgetter
from typing import Any, final

import torch

from .._base.trees import take_apart
from .._interop.tensors import check_memory
from ._batches import take_usual
from ._moves import survey
from ._snapshot import snapshot


@final
class Stager:
    """An `async_stager` for torch.distributed.checkpoint.async_save, which shortens its stall.

    It copies each rank's state to the host in one batch, and torch writes that in its own format.
    The copy is complete when async_save returns. Every save has memory of its own, which goes back
    to the system afterwards, so one Stager can serve any number. Wait for a save before the next,
    as torch asks anyway. With too little host memory it raises OutOfMemoryError.
    """

    # torch's AsyncStager is a protocol. To derive from it would make every import of ours wait.
    should_synchronize_after_execute = _synchronize_after_execute = False

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        """Return a deep copy on the host, which later steps cannot change."""
        leaves, _ = take_apart(state_dict, _if_tensor, take_usual)
        sources: list[torch.Tensor] = []
        with torch.no_grad():
            makers = {
                id(leaf): _plan(leaf, sources) if place is None else _add(leaf, sources)
                for leaf, place in zip(leaves, survey(leaves)[0], strict=True)
            }
            copies = snapshot(sources, private=False)  # a writer may be forked
            return copy.deepcopy(state_dict, {key: make(copies) for key, make in makers.items()})

    def synchronize_staging(self) -> None:
        """Do nothing, as `stage` is complete on return."""

    def close(self) -> None:
        """Do nothing, as nothing is kept between saves."""


def _if_tensor(node: object) -> Any:
    return node if isinstance(node, torch.Tensor) else None


def _add(tensor: Any, sources: list[torch.Tensor]) -> Callable[[list[torch.Tensor]], Any]:
    sources.append(tensor)
    return itemgetter(len(sources) - 1)


def _plan(tensor: Any, sources: list[torch.Tensor]) -> Callable[[list[torch.Tensor]], Any]:
    """Add the plain tensors in this one to `sources`. The result remakes it from their copies."""
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) and is_dense and not tensor.is_meta:
        check_memory(tensor)
        return _add(tensor, sources)

    from torch.distributed import _functional_collectives, checkpoint

    if isinstance(tensor, _functional_collectives.AsyncCollectiveTensor):
        return _plan(tensor.wait(), sources)
    if hasattr(tensor, "__tensor_flatten__") and not tensor.is_nested:  # as a DTensor has
        names, context = tensor.__tensor_flatten__()
        parts = {name: getattr(tensor, name) for name in names}
        inner = {n: _plan(p, sources) for n, p in parts.items() if isinstance(p, torch.Tensor)}
        return lambda copies: tensor.__tensor_unflatten__(
            parts | {name: make(copies) for name, make in inner.items()},
            *(context, tensor.size(), tensor.stride()),
        )
    # Any other kind, such as a ShardedTensor, is staged as async_save would by default.
    theirs = checkpoint.staging.DefaultStager(checkpoint.staging.StagingOptions(*[False] * 4))
    staged = theirs.stage({"tensor": tensor})["tensor"]
    theirs.close()
    return lambda _: staged
