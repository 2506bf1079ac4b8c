"""Loading torch.save's files: torch makes the objects under weights_only, and we fill storages.

Under skip_data torch.load reads no storage, and asks a map_location function where each should be.
That function is not told which storage it is, but the file's outline has them in the same order.
"""

import pickle
from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Any

import torch

from .._cffi import lib
from .._errors import InvalidValueError
from .._files import (
    File,
    Ranges,
    Source,
    bad_file,
    check_copies,
    from_start,
    listed,
    meanwhile,
    named_leaves,
    progress_bar,
    scales_to_keep,
    storages_under,
)
from .._runtime import backend
from . import _moves
from ._batches import Batch
from ._file_tensors import Tensors
from ._memory import allocating
from ._to import finish

_CPU = torch.device("cpu")
# torch unpickles a thousand tensors in about the time that their bytes take to reach a GPU. From
# this size on, it does so while they are read.
_OVERLAP_BYTES = 32 << 20
# torch takes no map_location function for these.
_NEED_A_DEVICE = "._rebuild_wrapper_subclass", "._rebuild_device_tensor_from"


class RefusedError(InvalidValueError, pickle.UnpicklingError):
    """weights_only has refused a pickle. An UnpicklingError is what torch raises for that."""


def can_give(source: Source) -> bool:
    """Say whether the source is one pickle, of which all or some outermost items are wanted."""
    if len(source.files) != 1 or (pickled := source.files[0].pickled) is None:
        return False
    if source.path.lower().endswith(".json"):  # an index may list only some of its tensors
        return False
    indices, tree = source.request.indices(), pickled.outline.tree
    return indices is None or (
        isinstance(tree, dict) and all(n in tree and index is None for n, index in indices.items())
    )


def has_unusual(source: Source) -> bool:
    """Say whether it has tensors that only torch can read."""
    return any(form.element.problem for file in source.files for form in file.arrays.forms)


def require_allowed(source: Source) -> None:
    """Raise if weights_only would, for a load that takes only tensors' bytes from the pickles."""
    for file in source.files:
        if file.pickled is None or file.pickled.outline.is_plain:
            continue
        if not file.pickled.is_zip:  # torch can list only an archive's classes
            _torch_load(file, _CPU)
        elif unsafe := _unsafe_globals(file):
            raise _refusal(file, unsafe)


def load(source: Source, device: torch.device) -> Any:
    """Return the saved object, for a source that can_give it."""
    state = _chosen(source, device)
    if source.request.rename is None:
        return state
    if not isinstance(state, dict):
        raise InvalidValueError(f"{source.path!r} holds no dict, and so no names to `rename`.")
    return _with_keys(state, source.request.new_names(state))


def load_flat(source: Source, device: torch.device) -> Any:
    """Return it for load_state_dict: with nested keys joined by dots, and then renamed."""
    state = _chosen(source, device)
    if not isinstance(state, dict):
        return state
    flat: Any = OrderedDict(named_leaves(state, lambda name: name.endswith("_extra_state")))
    versions = getattr(state, "_metadata", None)  # of each module, by its path
    flat = _with_keys(flat, new := source.request.new_names(flat))
    if versions is not None:
        paths = {old.rpartition(".")[0]: name.rpartition(".")[0] for old, name in new.items()}
        flat._metadata = versions | {paths[p]: v for p, v in versions.items() if p in paths}
    return flat


def _with_keys(state: dict[Any, Any], new: Mapping[Any, Any]) -> Any:
    """The dict keeps its class and attributes."""
    items = [(new[key], value) for key, value in state.items() if key in new]
    state.clear()
    for key, value in items:
        state[key] = value
    return state


def _chosen(source: Source, device: torch.device) -> Any:
    (file,), request = source.files, source.request
    names = request.names
    state = _read(file, device if request.dtype is None else _CPU, names, request.progress)
    if names is not None:
        state = _with_keys(state, {name: name for name in names})
    return state if request.dtype is None else _cast(state, source, device)


def _cast(state: Any, source: Source, device: torch.device) -> Any:
    dtype, scales = source.request.dtype, scales_to_keep(source)
    leaves = {n: t for n, t in named_leaves(state) if isinstance(t, torch.Tensor)}
    floating = [name for name, t in leaves.items() if t.is_floating_point() and name not in scales]
    model = torch.empty(0, dtype=dtype)
    places = {name: (model, name) for name in floating}
    check_copies(source, Tensors(_CPU), places, renamed=False)
    kept = {id(leaves[name]) for name in scales if name in leaves}
    batch = Batch(state, device)
    dtypes = zip(batch.leaves, batch.dtypes(dtype) or (), strict=True)
    casts = [None if id(leaf) in kept else cast for leaf, cast in dtypes]
    moved = _moves.move(batch.leaves, batch.places, casts, device, False)
    return batch.around(finish(batch.leaves, moved, casts, device, False))


def _read(file: File, device: torch.device, names: Collection[str] | None, progress: bool) -> Any:
    """Storages that only other items than `names` use may be left unfilled, on the host."""
    pickled = file.pickled
    assert pickled is not None
    outline = pickled.outline
    if (
        not pickled.is_zip
        or pickled.is_compressed
        or pickled.is_swapped
        or any(part in name for name in outline.globals for part in _NEED_A_DEVICE)
        or not (device.type == "cpu" or (device.type == "cuda" and backend() != "cpu"))
    ):
        return _torch_load(file, device)
    wanted = set(outline.storages)
    if names is not None and outline.is_plain:
        wanted = storages_under([outline.tree[name] for name in names])
    storages = [storage for storage in outline.storages.values() if storage.nbytes]
    sizes = {storage.key: storage.nbytes for storage in storages if storage.key in wanted}
    (tensors := Tensors(device)).meet(device)
    made = allocating(
        lambda: {key: torch.UntypedStorage(size, device=device) for key, size in sizes.items()},
        device,
    )
    waiting, total = iter(storages), sum(sizes.values())

    def place(blank: torch.UntypedStorage, _saved_on: str) -> torch.UntypedStorage:
        if not blank.nbytes():
            return torch.UntypedStorage(0, device=device)
        if (storage := next(waiting, None)) is None or storage.nbytes != blank.nbytes():
            raise bad_file(file.path, "its pickle gives one storage two sizes")
        return made.get(storage.key, blank)

    def unpickle() -> Any:
        with torch.serialization.skip_data():
            return _torch_load(file, place)

    with file.opened() as fd, progress_bar(progress, file.path, total) as advance:
        ranges = Ranges(lib.pk_read_many, fd, file.path, tensors.stream, advance)
        pointers = [storage.data_ptr() for storage in made.values()]
        rows = pointers, [pickled.offsets[key] for key in sizes], list(sizes.values())

        def fill() -> None:
            ranges.add_each(*rows)
            ranges.flush()

        # Other objects may look at the values as they are made, or depend on this thread's modes.
        if outline.is_plain and total >= _OVERLAP_BYTES and not torch.is_inference_mode_enabled():
            return meanwhile(unpickle, fill)
        fill()
        return unpickle()


def _torch_load(file: File, map_location: Any) -> Any:
    with file.opened() as fd, from_start(fd) as opened:
        try:
            return torch.load(opened, map_location, weights_only=True, mmap=False)
        except pickle.UnpicklingError as error:
            raise _refusal(file, _unsafe_globals(file)) from error


def _unsafe_globals(file: File) -> list[str]:
    if file.pickled is None or not file.pickled.is_zip:
        return []
    with file.opened() as fd, from_start(fd) as opened:
        try:
            return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(opened))
        except pickle.UnpicklingError as error:
            raise _refusal(file, []) from error


def _refusal(file: File, unsafe: list[str]) -> RefusedError:
    cause = f"needs {listed(unsafe)}, which" if unsafe else "has what"
    return RefusedError(
        f"Cannot load {file.path!r}: its pickle {cause} torch's weights_only does not allow, as it "
        "could run any code. If you trust the file, allow its classes with "
        "torch.serialization.safe_globals."
    )
