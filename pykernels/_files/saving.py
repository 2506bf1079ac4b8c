"""The steps of a save: check everything, and then write beside the old file."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._cffi import lib
from .._errors import Error, InvalidTypeError, InvalidValueError
from . import pieces, transfer
from .checkpoint import UNNAMED
from .formats import npy, safetensors
from .library import Library, Place
from .names import NPY, format_to_save
from .replacing import replacing
from .stored import Stored


def save(path: str, data: Any, library: Library, metadata: Any, progress: bool) -> None:
    is_npy = format_to_save(path) == NPY
    if isinstance(data, Mapping) == is_npy:
        raise InvalidTypeError(
            f"Cannot save a {type(data).__name__} to {path!r}: a .npy file takes one array, and a "
            ".safetensors file a mapping of names to arrays."
        )
    if is_npy:
        if metadata is not None:
            raise InvalidValueError("A .npy file has no room for metadata.")
        places = {UNNAMED: library.describe(data, written=False)}
        header = npy.make_header(places[UNNAMED].element, places[UNNAMED].shape)
        offsets = {UNNAMED: len(header)}
    else:
        places = {name: _describe(library, name, array) for name, array in data.items()}
        forms = {name: (place.element, place.shape) for name, place in places.items()}
        header, offsets = safetensors.make_header(forms, metadata)
    sizes = {
        name: math.prod(place.shape) * place.element.itemsize for name, place in places.items()
    }
    total = len(header) + sum(sizes.values())
    with transfer.progress_bar(progress, path, total) as advance, replacing(path) as fd:
        ranges = transfer.Ranges(lib.pk_write_many, fd, path, library.stream, advance)
        ranges.add(np.frombuffer(header, np.uint8).ctypes.data, 0, len(header))
        scratch = transfer.Scratch(library.scratch)
        for name, offset in offsets.items():
            place = places[name]
            if place.pointer is not None:
                ranges.add(place.pointer, offset, sizes[name])
            elif sizes[name]:
                stored = Stored(place.element, place.shape, offset, sizes[name])
                for key, runs in pieces.split(stored, transfer.SCRATCH_BYTES):
                    at, address = scratch.take(runs.nbytes, place.device, ranges.flush)
                    packed = runs.packed._replace(offset=at, strides=None)
                    library.pack(scratch.array, packed, place.array[key])
                    ranges.add(address, runs.first, runs.nbytes)
        ranges.flush()


def _describe(library: Library, name: object, array: object) -> Place:
    try:
        return library.describe(array, written=False)
    except Error as error:
        raise type(error)(f"Cannot save {name!r}: {error}") from None
