"""The steps of a load: choose, check, allocate, and only then read."""

import os
import traceback
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple

import numpy as np

from .._cffi import lib
from .._errors import Error, InvalidTypeError, InvalidValueError
from . import pieces, reading, transfer
from .checkpoint import UNNAMED, File, open_checkpoint
from .contents import Contents
from .errors import bad_file, brief, saying
from .fitting import is_exact, require_fit
from .library import Library
from .names import as_path
from .reading import Targets
from .scales import find_scales, may_be_scale
from .stored import name_of
from .ties import require_ties_agree

_PARTLY_FILLED = "The load stopped part-way, so `out` may hold a mix of old and new values"


class Owner(NamedTuple):
    """What the owner of the arrays that a load is for, such as a module, has to say."""

    may_lack: Callable[[str], bool] = lambda _: False
    """Says whether a name in `out` may be left unfilled."""
    before_writing: Callable[[], object] = lambda: None
    """Is called once every check has passed."""
    copies_to: Mapping[str, tuple[Any, Hashable]] | None = None
    """The arrays that it will copy the result to, each with a key that tied ones share. The file's
    ranges and ties are checked against them, as they would be against `out`."""


def load(
    path: object,
    library: Library,
    select: Any,
    dtype: Any,
    out: Any,
    progress: bool,
    owner: Owner | None = None,
) -> Any:
    """`dtype` is the library's own, or None."""
    try:
        with ExitStack() as stack:
            return _load(
                as_path(path), library, select, dtype, out, progress, owner or Owner(), stack
            )
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # or the exception would keep the arrays
        raise


def _load(
    path: str,
    library: Library,
    select: Any,
    dtype: Any,
    out: Any,
    progress: bool,
    owner: Owner,
    stack: ExitStack,
) -> Any:
    if isinstance(select, Iterable) and not isinstance(select, str | tuple | Mapping | np.ndarray):
        select = list(select)
    names = select if isinstance(select, list | tuple | Mapping) else None
    if names is not None and not all(isinstance(name, str) for name in names):
        names = None  # an index, or a mistake
    wanted = None if names is None else set(names)
    if dtype is not None and any(map(may_be_scale, wanted or ())):
        wanted = None  # whether it is one depends on tensors that may be in other shards
    files = open_checkpoint(path, wanted, stack)
    uncast = set() if dtype is None else _scales_to_keep(files, name_of(dtype))
    reads_all = select is None
    if is_npy := bool(files) and files[0].is_npy:
        select, given = {UNNAMED: select}, None if out is None else {UNNAMED: out}
    else:
        if select is not None and names is None:
            raise InvalidTypeError(
                f"`select` is a list of names, or a dict from name to index, not {brief(select)}."
            )
        given = out
    files = _choose(path, files, select)
    if owner.copies_to is not None:
        _check_copies(files, library, owner.copies_to)
    if given is None:
        result, targets = _allocate(files, library, dtype, uncast)
    else:
        result, targets = given, _match(path, files, library, dtype, uncast, given, owner.may_lack)
        for file, in_file in zip(files, targets, strict=True):
            _require_fit(file, in_file, library)
    owner.before_writing()
    total = sum(int(file.arrays.sizes.sum()) for file in files)
    with (
        transfer.progress_bar(progress, path, total) as advance,
        nullcontext() if given is None else saying(_PARTLY_FILLED),
    ):
        for file, in_file in zip(files, targets, strict=True):
            with file.opened() as fd:
                if reads_all:  # doubles the kernel's read-ahead
                    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_SEQUENTIAL)
                if given is None:  # only now, so that the second read finds the file in the cache
                    require_fit(_ranges(file, fd, library), in_file)
                reading.fill(_ranges(file, fd, library, advance), in_file, library)
    return result[UNNAMED] if is_npy else result


def _ranges(
    file: File, fd: int, library: Library, advance: transfer.Advance = None
) -> transfer.Ranges:
    return transfer.Ranges(lib.pk_read_many, fd, file.path, library.stream, advance)


def _require_fit(file: File, targets: Targets, library: Library) -> None:
    with file.opened() as fd:
        require_fit(_ranges(file, fd, library), targets)


def _check_copies(
    files: list[File], library: Library, places: Mapping[str, tuple[Any, Hashable]]
) -> None:
    require_ties_agree(files, {name: identity for name, (_, identity) in places.items()})
    for file in files:
        parts = Contents.of({name: file.arrays[name] for name in file.arrays if name in places})
        arrays = [places[name][0] for name in parts]
        _require_fit(file, Targets(parts, arrays, np.zeros(len(parts), np.int64)), library)


def _scales_to_keep(files: list[File], cast: str) -> set[str]:
    """Return the scales that the cast could change."""
    scales = find_scales([file.arrays for file in files])
    return {
        name
        for file in files
        for name in (filter(scales.__contains__, file.arrays) if scales else ())
        if not is_exact(file.arrays[name].element.name, cast)
    }


def _choose(path: str, files: list[File], select: Any) -> list[File]:
    if select is not None:
        indices = select if isinstance(select, Mapping) else dict.fromkeys(select)
        present = {name for file in files for name in file.arrays}
        if lacking := [name for name in indices if name not in present]:
            raise InvalidValueError(f"{path!r} has no tensor named {brief(lacking)}.")
        files = [file._replace(arrays=_parts(file, indices)) for file in files]
    for file in files:
        if any(form.element.problem for form in file.arrays.forms):
            name, stored = next(one for one in file.arrays.items() if one[1].element.problem)
            raise bad_file(file.path, f"the tensor {brief(name)} {stored.element.problem}")
    return files


def _parts(file: File, indices: Mapping[str, Any]) -> Contents:
    parts = {name: file.arrays[name] for name in file.arrays if name in indices}
    for name, stored in parts.items():
        try:
            parts[name] = stored if indices[name] is None else pieces.select(stored, indices[name])
        except Error as error:
            raise type(error)(f"Cannot select from {name or file.path!r}: {error}") from None
    return Contents.of(parts)


def _allocate(
    files: list[File], library: Library, cast: Any, uncast: set[str]
) -> tuple[dict[str, Any], list[Targets]]:
    result: dict[str, Any] = {}
    targets = []
    for contents in (file.arrays for file in files):
        elements = [form.element for form in contents.forms]
        dtypes = {
            element: cast
            if cast is not None and element.is_floating
            else library.dtype_for(element)
            for element in set(elements)
        }
        by_row = contents.spread([dtypes[element] for element in elements])
        kept = {e for e, dtype in dtypes.items() if library.is_stored_as(e, dtype)}
        as_they_are = np.array([e in kept for e in elements], bool)[contents.form_numbers]
        for row, name in enumerate(contents.names if uncast else ()):
            if name in uncast:
                by_row[row], as_they_are[row] = library.dtype_for(contents.at(row).element), True
        shapes = contents.spread([form.shape for form in contents.forms])
        new, addresses = library.allocate(shapes, by_row)
        result.update(zip(contents.names, new, strict=True))
        targets.append(Targets(contents, new, np.array(addresses, np.int64) * as_they_are))
    return result, targets


def _match(
    path: str,
    files: list[File],
    library: Library,
    cast: Any,
    uncast: set[str],
    out: Any,
    may_lack: Callable[[str], bool],
) -> list[Targets]:
    """Of tied arrays, one is filled, once the checkpoint is seen to have the same for all."""
    if not isinstance(out, Mapping):
        raise InvalidTypeError(f"`out` must map names to arrays, as {path!r} does.")
    places = {name: library.describe(array, written=True) for name, array in out.items()}
    stored = {name: array for file in files for name, array in file.arrays.items()}
    if extra := [name for name in stored if name not in places]:
        raise InvalidValueError(f"`out` has no place for {brief(extra)}; `select` can leave them.")
    filled = {places[name].identity: name for name in stored}
    unfilled = (name for name, place in places.items() if place.identity not in filled)
    if lacking := [name for name in unfilled if not may_lack(name)]:
        raise InvalidValueError(f"Nothing that is loaded from {path!r} fills {brief(lacking)}.")
    pointers = {}
    for name, array in stored.items():
        place, label = places[name], f"`out[{name!r}]`" if name else "`out`"
        if place.shape != array.shape:
            raise InvalidValueError(f"{label} has the shape {place.shape}, not {array.shape}.")
        is_cast = cast is not None and array.element.is_floating and name not in uncast
        if is_cast and place.array.dtype != cast:
            raise InvalidValueError(f"{label} has the dtype {place.array.dtype}, not {cast}.")
        try:
            library.check_cast(array.element, place.array)
        except Error as error:
            raise type(error)(f"Cannot fill {label}: {error}") from None
        as_it_is = library.is_stored_as(array.element, place.array.dtype)
        if filled[place.identity] == name:
            pointers[name] = (as_it_is and place.pointer) or 0
    if len(filled) < len(stored):
        require_ties_agree(files, {name: places[name].identity for name in stored})
    return [
        Targets(
            Contents.of({name: stored[name] for name in names}),
            [places[name].array for name in names],
            np.array([pointers[name] for name in names], np.int64),
        )
        for names in ([name for name in file.arrays if name in pointers] for file in files)
    ]
