"""Loading a module's state: straight into its tensors, unless its own code has a say."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import nn

from .._errors import InvalidValueError
from .._files import Source, advise, listed, saying, warn_of_unfilled
from ._own_to import takes
from ._underneath import Underneath

_PLAIN = torch.Tensor, nn.Parameter
# Beyond copying, BatchNorm's lets its counter be absent, and InstanceNorm's rewords an error.
_ONLY_COPYING = [
    kind._load_from_state_dict for kind in (nn.Module, nn.BatchNorm1d, nn.InstanceNorm1d)
]

_PARTLY_LOADED = "The load stopped part-way, so the module may hold a mix of old and new values"


class StateError(InvalidValueError, RuntimeError):
    """load_state_dict has refused a checkpoint. A RuntimeError is what torch raises for that."""


def tensors_to_fill(module: nn.Module) -> Mapping[str, torch.Tensor] | None:
    """Return the module's state, if writing to that is all that load_state_dict would do."""
    if _overrides(module, "load_state_dict") or not takes(module.state_dict, "keep_vars"):
        return None
    own: set[int] = set()
    for part in module.modules():
        if _has_a_say(part):
            return None
        own.update(map(id, part._parameters.values()), map(id, part._buffers.values()))
    state: Mapping[str, Any] = module.state_dict(keep_vars=True)
    if all(
        type(t) in _PLAIN and id(t) in own and t.layout is torch.strided for t in state.values()
    ):
        return state
    return None


def _has_a_say(part: nn.Module) -> bool:
    return bool(
        part._load_state_dict_pre_hooks  # a lazy module has one
        or part._load_state_dict_post_hooks
        or type(part)._load_from_state_dict not in _ONLY_COPYING
        or "_load_from_state_dict" in vars(part)
        or type(part).set_extra_state is not nn.Module.set_extra_state
    )


def _overrides(module: nn.Module, method: str) -> bool:
    return method in vars(module) or getattr(type(module), method) is not getattr(nn.Module, method)


def may_lack(module: nn.Module, name: str) -> bool:
    """Say whether this is a BatchNorm's counter, which torch does not ask of a checkpoint."""
    path, _, last = name.rpartition(".")
    with suppress(AttributeError):  # a hook of state_dict may have renamed it
        is_norm = isinstance(module.get_submodule(path), nn.modules.batchnorm._NormBase)
        return is_norm and last == "num_batches_tracked"
    return False


def places_of(module: nn.Module) -> dict[str, tuple[torch.Tensor, Hashable]]:
    """Return each tensor that is loaded by name, and a key that is the same for tied ones.

    state_dict is not asked, as it may gather shards from other ranks, or compute.
    """
    return {name: (tensor, _identity(tensor)) for name, tensor in _named_tensors(module)}


def _named_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for path, part in module.named_modules(remove_duplicate=False):
        for name, tensor in *part._parameters.items(), *part._buffers.items():
            if tensor is not None and name not in part._non_persistent_buffers_set:
                yield f"{path}.{name}" if path else name, tensor


def _identity(tensor: torch.Tensor) -> Hashable:
    is_plain = type(tensor) in _PLAIN and tensor.layout is torch.strided and not tensor.is_nested
    if not (is_plain and tensor.data_ptr()):
        return id(tensor)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def load_state(
    module: nn.Module,
    state: dict[str, Any],
    places: Mapping[str, tuple[torch.Tensor, Hashable]],
    source: Source,
    check_unfilled: Callable[[list[str]], None],
) -> None:
    """Call load_state_dict, after adding the tied names that the checkpoint lacks."""
    names, options = list(state), {} if source.request.strict else {"strict": False}
    by_identity = {key: state[name] for name, (_, key) in places.items() if name in state}
    state |= {n: by_identity[key] for n, (_, key) in places.items() if key in by_identity}
    # Outside inference mode, torch refuses a write to a tensor that was made inside it.
    is_inference = any(type(t) in _PLAIN and t.is_inference() for t, _ in places.values())
    scope = torch.inference_mode() if is_inference else nullcontext()
    with saying(_PARTLY_LOADED), scope, Underneath():
        try:
            outcome = module.load_state_dict(state, **options)
        except RuntimeError as error:
            if type(error) is not RuntimeError:
                raise
            advice = _advise(module, names, places, source) if "key(s)" in str(error) else ""
            raise StateError(f"{str(error).rstrip()} {advice}".rstrip()) from error
        check_unfilled(lacking := list(getattr(outcome, "missing_keys", ())))
        # torch passes over these with a warning. Only now is it sure that no hook replaces them.
        if hollow := [name for name, t in _named_tensors(module) if name in state and t.is_meta]:
            raise StateError(f"{listed(hollow)} are on the meta device; call `to_empty` first.")
    if lacking:
        warn_of_unfilled(source.path, lacking, _advise(module, names, places, source))


def _advise(
    module: nn.Module,
    names: list[str],
    places: Mapping[str, tuple[torch.Tensor, Hashable]],
    source: Source,
) -> str:
    identities = {name: identity for name, (_, identity) in places.items()}
    optional = {name for name in places if may_lack(module, name)}
    return advise(names, identities, optional, source.request)
