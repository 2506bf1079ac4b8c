"""The steps of a save: check everything, and then write beside the old file."""

import math
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._cffi import lib
from .._errors import Error, InvalidTypeError, InvalidValueError
from .._memory.sizes import Size, parse_size
from . import pieces, shards, transfer
from .checkpoint import UNNAMED
from .formats import npy, safetensors
from .library import Library, Place
from .names import NPY, SHARDS, TORCH, format_to_save, sharded
from .replacing import replacing
from .stored import Stored


def prepare(
    path: str,
    data: Any,
    library: Library,
    metadata: Any,
    max_shard_size: Size,
    progress: bool,
    *,
    ties_once: bool = False,
) -> Callable[[], None]:
    """Check the arguments, and return a function that writes the arrays as they then are.

    With `ties_once`, a single safetensors file gets tied arrays only under their first name.
    """
    kind = format_to_save(path, max_shard_size is not None)
    if kind == TORCH:
        raise InvalidValueError(
            f"Cannot save to {path!r}: that name means torch.save's format, which "
            "pykernels.torch.save writes. End the name with .safetensors, or .npy for one array."
        )
    if isinstance(data, Mapping) == (kind == NPY):
        raise InvalidTypeError(
            f"Cannot save a {type(data).__name__} to {path!r}: a .npy file takes one array, and a "
            ".safetensors file a mapping of names to arrays."
        )
    if kind == NPY:
        if metadata is not None:
            raise InvalidValueError("A .npy file has no room for metadata.")
        places = {UNNAMED: library.describe(data, written=False)}
        header = npy.make_header(places[UNNAMED].element, places[UNNAMED].shape)
        files = [_File(places, library, header, {UNNAMED: len(header)})]
    else:
        places = {name: _describe(library, name, array) for name, array in data.items()}
        if ties_once and kind != SHARDS:
            places, metadata = _without_ties(places, metadata)
        groups = [list(places)]
        if kind == SHARDS:
            groups = shards.group({n: _size(p) for n, p in places.items()}, _most(max_shard_size))
        files = [_safetensors({n: places[n] for n in names}, library, metadata) for names in groups]
    nbytes = sum(map(_size, places.values()))
    total = nbytes + sum(len(file.header) for file in files)

    def write() -> None:
        with transfer.progress_bar(progress, path, total) as advance:
            if kind == SHARDS:
                parts = [(list(file.places), partial(file.write, advance)) for file in files]
                shards.replace(sharded(path), parts, nbytes)
            else:
                files[0].write(advance, path)
                if kind != NPY and (target := sharded(path)).single == path:
                    shards.retire(target)

    return write


def _without_ties(places: dict[str, Place], metadata: Any) -> tuple[dict[str, Place], Any]:
    """Return the arrays to write, and the metadata with a record of the names that are left out."""
    safetensors.check_metadata(metadata)
    firsts: dict[Hashable, str] = {}
    kept, ties = {}, {}
    for name, place in places.items():
        is_plain = place.pointer is not None and _size(place)
        if is_plain and (first := firsts.setdefault(place.identity, name)) != name:
            ties[safetensors.TIED + name] = first
        else:
            kept[name] = place
    return kept, {**(metadata or {}), **ties}


def _most(max_shard_size: Size) -> int:
    if max_shard_size is None:
        return shards.DEFAULT_BYTES
    if not (most := parse_size("max_shard_size", max_shard_size, lib.PK_PAGEABLE)):
        raise InvalidValueError("`max_shard_size` must be more than 0.")
    return most


def _size(place: Place) -> int:
    return math.prod(place.shape) * place.element.itemsize


class _File:
    def __init__(
        self, places: dict[str, Place], library: Library, header: bytes, offsets: dict[str, int]
    ) -> None:
        self.places, self.header, self._library, self._offsets = places, header, library, offsets

    def write(self, advance: transfer.Advance, path: str, like: str | None = None) -> None:
        library = self._library
        with replacing(path, like) as fd:
            ranges = transfer.Ranges(lib.pk_write_many, fd, path, library.stream, advance)
            ranges.add(np.frombuffer(self.header, np.uint8).ctypes.data, 0, len(self.header))
            scratch = transfer.Scratch(library.scratch)
            for name, offset in self._offsets.items():
                size = _size(place := self.places[name])
                if place.pointer is not None:
                    ranges.add(place.pointer, offset, size)
                elif size:
                    stored = Stored(place.element, place.shape, offset, size)
                    for key, runs in pieces.split(stored, transfer.SCRATCH_BYTES):
                        at, address = scratch.take(runs.nbytes, place.device, ranges.flush)
                        packed = runs.packed._replace(offset=at, strides=None)
                        library.pack(scratch.array, packed, place.array[key])
                        ranges.add(address, runs.first, runs.nbytes)
            ranges.flush()


def _safetensors(places: dict[str, Place], library: Library, metadata: Any) -> _File:
    forms = {name: (place.element, place.shape) for name, place in places.items()}
    return _File(places, library, *safetensors.make_header(forms, metadata))


def _describe(library: Library, name: object, array: object) -> Place:
    try:
        return library.describe(array, written=False)
    except Error as error:
        raise type(error)(f"Cannot save {name!r}: {error}") from None
