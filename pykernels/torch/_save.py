"""Tensors and training state to checkpoints, at once or in the background."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from .._cffi import ffi, lib
from .._errors import InvalidTypeError
from .._files import (
    SHARDS,
    STEP_BYTES,
    TORCH,
    Fetch,
    Part,
    Path,
    PendingSave,
    as_path,
    await_saves,
    check_metadata,
    format_to_save,
    prepare_save,
    sharded,
    start_save,
    write_torch_file,
)
from .._memory.sizes import Size
from .._runtime import check
from . import _pickle, _snapshot
from ._file_tensors import Tensors

# Enough to keep ahead of a disk, while the other cores stay the training's.
_CHECKSUM_THREADS_IN_BACKGROUND = 4
_THE_HOST = ffi.cast("pk_stream", -1)  # PK_STREAM_ANY


def save(
    state: Any,
    path: Path,
    *,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: Size = None,
    progress: bool = False,
) -> None:
    """As pykernels.save, for a mapping of names to tensors, a module's state, or one tensor.

    A .safetensors file gets `"format": "pt"` in its metadata, unless `metadata` names a format.
    Given a module, it holds tied tensors once, as safetensors' load_model requires, and our loads
    still find every name. Given a mapping, or in shards, it holds each name in full.

    To a name that ends in .pt, .pth, .bin or .ckpt it writes what torch.save would, from any state,
    and keeps views and ties. Tensors on a GPU pass through 128 MiB of host memory.
    """
    is_module = isinstance(state, torch.nn.Module)
    name, state = as_path(path), state.state_dict() if is_module else state
    with torch.no_grad():
        if format_to_save(name, max_shard_size is not None) == TORCH:
            check_metadata(metadata)
            pickled, storages = _pickle.take_apart(state)
            write = _torch_writer(name, pickled, _pickle.as_bytes(storages), metadata, progress)
        else:
            write = _tensor_writer(name, state, metadata, max_shard_size, progress, is_module)
        await_saves(name)
        write()


def save_async(
    state: Any,
    path: Path,
    *,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: Size = None,
    progress: bool = False,
) -> PendingSave:
    """Copy the state to host memory, and return while a thread writes it as save would.

    The copy follows the work in each device's current stream, and nothing that happens to the state
    afterwards reaches the file. Its memory goes back to the system when the save ends. If there is
    too little, or the state or an argument is bad, this call raises and nothing has changed. What
    goes wrong with the file is raised by `wait`.

    It first waits for an earlier save to the same path, and until at most one other is running. So
    there are at most two copies, or one if the host has no room for two. A load or a save of the
    path waits for it too, and so does Python's exit.
    """
    is_module = isinstance(state, torch.nn.Module)
    name, state = as_path(path), state.state_dict() if is_module else state
    kind = format_to_save(name, max_shard_size is not None)
    name = os.path.join(os.getcwd(), sharded(name).index if kind == SHARDS else name)
    check_metadata(metadata)
    metadata = None if metadata is None else dict(metadata)

    def snapshot() -> Callable[[], None]:
        if kind == TORCH:
            (pickled, copies), threads = _pickled_copy(state), _CHECKSUM_THREADS_IN_BACKGROUND
            return _torch_writer(name, pickled, copies, metadata, progress, threads)
        writer = partial(
            _tensor_writer,
            name,
            metadata=metadata,
            max_shard_size=max_shard_size,
            progress=progress,
            ties_once=is_module,
        )
        writer(state)  # for its checks
        if not isinstance(state, Mapping):
            return writer(_snapshot.snapshot([state])[0])
        return writer(dict(zip(state, _snapshot.snapshot(list(state.values())), strict=True)))

    # Other threads use the copies, and are not in inference mode.
    with torch.inference_mode(False), torch.no_grad():
        return start_save(name, snapshot)


def _pickled_copy(state: Any) -> tuple[bytes, list[torch.Tensor]]:
    """The state is pickled while the memory for its likely storages gets its pages."""
    likely, found = _pickle.likely_storages(state), []

    def prepare() -> list[torch.Tensor]:
        found.append(_pickle.take_apart(state))
        return _pickle.as_bytes(likely)

    early = _snapshot.snapshot_of([storage.nbytes() for storage in likely], prepare)
    ((pickled, storages),) = found
    # torch keeps one Python object for each storage.
    copies = dict(zip(map(id, likely), early, strict=True))
    if late := [storage for storage in storages if id(storage) not in copies]:
        copies.update(zip(map(id, late), _snapshot.snapshot(_pickle.as_bytes(late)), strict=True))
    return pickled, [copies[id(storage)] for storage in storages]


def _tensor_writer(
    path: str, state: Any, metadata: Any, max_shard_size: Size, progress: bool, ties_once: bool
) -> Callable[[], None]:
    if isinstance(state, Mapping):
        for name, value in state.items():
            if not isinstance(value, torch.Tensor):
                raise InvalidTypeError(
                    f"Cannot save {name!r}: a {type(value).__name__} is not a tensor. A .pt file "
                    "can hold any state."
                )
        if metadata is None or isinstance(metadata, Mapping):
            metadata = {"format": "pt", **(metadata or {})}  # transformers looks for it
    return prepare_save(
        path,
        state,
        Tensors(torch.device("cpu")),
        metadata,
        max_shard_size,
        progress,
        ties_once=ties_once,
    )


def _torch_writer(
    path: str,
    pickled: bytes,
    storages: list[torch.Tensor],
    metadata: Mapping[str, str] | None,
    progress: bool,
    threads: int | None = None,
) -> Callable[[], None]:
    sizes = [storage.nbytes for storage in storages]
    return lambda: write_torch_file(
        path, pickled, sizes, _fetcher(storages), metadata, progress, threads
    )


def _fetcher(storages: list[torch.Tensor]) -> Fetch:
    """Storages on the host are used where they are. Checksums need the others there too."""
    addresses = [one.data_ptr() if one.is_cpu or not one.nbytes else None for one in storages]
    pairs = list(zip(storages, addresses, strict=True))
    for storage, address in pairs:
        if address:  # a copy of ours may still be writing it
            check(lib.pk_follow(ffi.cast("void*", address), storage.nbytes, _THE_HOST))
    room = min(sum(storage.nbytes for storage, address in pairs if address is None), STEP_BYTES)
    scratch: Any = (
        torch.frombuffer(_snapshot.host_memory(room), dtype=torch.uint8) if room else None
    )

    def fetch(parts: list[Part]) -> list[int]:
        found, sizes, sources, used = [], [], [], 0
        for number, start, nbytes in parts:
            if (address := addresses[number]) is not None:
                found.append(address + start)
                continue
            found.append(scratch.data_ptr() + used)
            sizes.append(nbytes)
            used += nbytes
            whole = storages[number]
            sources.append(whole if nbytes == whole.nbytes else whole[start : start + nbytes])
        if sources:
            _snapshot.plan_download(scratch[:used].split_with_sizes(sizes), sources)()
        return found

    return fetch
