"""Checkpoints to tensors, and into modules."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from .._errors import InvalidTypeError
from .._files import (
    Owner,
    Path,
    Rename,
    Request,
    Source,
    check_copies,
    load_from,
)
from . import _meta, _module_state, _unpickle
from ._batches import check_floating
from ._file_tensors import Tensors
from ._moves import resolve


def load(
    path: Path,
    device: Any = "cpu",
    *,
    select: Any = None,
    dtype: torch.dtype | None = None,
    out: Any = None,
    strict: bool = True,
    rename: Rename = None,
    progress: bool = False,
) -> Any:
    """As pykernels.load, giving ordinary tensors on `device`, ready for its current stream.

    A file by torch.save gives what `torch.load(path, device, weights_only=True)` does, and `select`
    and `rename` take its outermost keys. With `out`, or if `select` names a part, its tensors go by
    their nested keys, joined by dots as pykernels.inspect shows them.

    `out` may also be a module, which ends as load_state_dict would leave it. A name that is tied to
    one in the checkpoint need not be there itself.

    - A plain module is checked first, and then filled where it is.
    - Its tensors on the meta device are made on `device`. If any would get no values, the module is
      refused, whatever `strict` says.
    - If its own code has a say, by a load hook, an override, extra state, a lazy parameter or a
      tensor subclass, the checkpoint is loaded to `device` and given to load_state_dict. That finds
      a wrong name or shape only as it writes, and the error then says that the module has changed.
    """
    check_floating(dtype)
    target, request = resolve(device), Request.of(select, dtype, strict, rename, progress)
    with Source(path, request, pickles=True) as source:
        if out is None and not _unpickle.can_give(source):  # new tensors are nothing to autograd
            _unpickle.require_allowed(source)
            return load_from(source, Tensors(target), None)
        with torch.no_grad():
            if out is None:
                return _unpickle.load(source, target)
            if not isinstance(out, torch.nn.Module):
                _unpickle.require_allowed(source)
                owner = Owner(before_writing=partial(_tell_autograd, out))
                return load_from(source, Tensors(target), out, owner)
            with _meta.Hollow(out, target) as hollow:
                _load_module(source, out, target, hollow)
            return out


def _load_module(
    source: Source, module: torch.nn.Module, device: torch.device, hollow: _meta.Hollow
) -> None:
    tensors, own = Tensors(device), _module_state.tensors_to_fill(module)
    needs_torch = _unpickle.can_give(source) and (own is None or _unpickle.has_unusual(source))
    if own is not None and not needs_torch:

        def before_writing(lacking: list[str]) -> None:
            hollow.require_none_of(lacking)
            _tell_autograd(own)

        _unpickle.require_allowed(source)
        hollow.require_only(own)
        load_from(
            source, tensors, own, Owner(partial(_module_state.may_lack, module), before_writing)
        )
        return
    places = _module_state.places_of(module)
    hollow.require_only(places)
    if needs_torch:
        check_copies(source, tensors, places, renamed=True)
        state = _unpickle.load_flat(source, device)
    else:
        _unpickle.require_allowed(source)
        state = load_from(source, tensors, None, Owner(copies_to=places))
    if not isinstance(state, dict):
        raise InvalidTypeError(f"{source.path!r} holds one array, not a module's state.")
    _module_state.load_state(module, state, places, source, hollow.require_none_of)


def _tell_autograd(out: Any, *_: object) -> None:
    """As any write does, so that a backward pass that needs the old values raises."""
    for tensor in out.values() if isinstance(out, Mapping) else [out]:
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)
