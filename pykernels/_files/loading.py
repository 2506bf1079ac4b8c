"""The steps of a load: choose, check, allocate, and only then read."""

import os
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from itertools import takewhile
from types import TracebackType
from typing import Any, NamedTuple, Self

from .._cffi import lib
from .._errors import Error, InvalidTypeError, InvalidValueError
from . import mismatch, pieces, reading, transfer
from .background import await_saves
from .checkpoint import UNNAMED, File, inflated, open_checkpoint
from .contents import Contents
from .descriptors import Descriptors
from .errors import bad_file, brief, listed, saying
from .fitting import is_exact, require_fit
from .library import Library, Place
from .names import as_path
from .reading import Targets
from .request import Request
from .scales import find_scales, may_be_scale
from .stored import Element, name_of
from .ties import require_ties_agree

_PARTLY_FILLED = "The load stopped part-way, so `out` may hold a mix of old and new values"
_SAYING_NOTHING = nullcontext()
_USUAL_READ_AHEAD = 128 << 10


class Owner(NamedTuple):
    """What the owner of the arrays that a load is for, such as a module, has to say."""

    may_lack: Callable[[str], bool] = lambda _: False
    """Says whether a name in `out` may be left unfilled."""
    before_writing: Callable[[list[str]], object] = lambda _: None
    """Is called once every check has passed, with the names that `strict=False` leaves out."""
    copies_to: Mapping[str, tuple[Any, Hashable]] | None = None
    """The arrays that it will copy the result to, each with a key that tied ones share. The file's
    ranges and ties are checked against them, as they would be against `out`."""


_NO_OWNER = Owner()


class Source:
    """A checkpoint. Within a `with`, its files are open and their headers have been read."""

    __slots__ = ("_pickles", "descriptors", "files", "path", "request")
    files: list[File]

    def __init__(self, path: object, request: Request, *, pickles: bool = False) -> None:
        self.path, self.request, self._pickles = as_path(path), request, pickles
        self.descriptors = Descriptors()

    def __enter__(self) -> Self:
        await_saves(self.path)
        wanted = self.request.names
        if self.request.dtype is not None and any(map(may_be_scale, wanted or ())):
            wanted = None  # whether it is one depends on tensors that may be in other shards
        try:
            self.files = open_checkpoint(self.path, wanted, self.descriptors, pickles=self._pickles)
        except BaseException as error:
            self.__exit__(None, error, error.__traceback__)
            raise
        return self

    def __exit__(self, _kind: object, _error: object, frames: TracebackType | None) -> None:
        self.descriptors.__exit__()
        if frames is not None:
            traceback.clear_frames(frames)  # or the exception would keep the arrays


def load(source: Source, library: Library, out: Any, owner: Owner | None = None) -> Any:
    path, request, owner = source.path, source.request, owner or _NO_OWNER
    files = [inflated(file, source.descriptors) for file in source.files]
    uncast = scales_to_keep(source)
    if is_npy := bool(files) and files[0].is_npy:
        if request.rename is not None:
            raise InvalidValueError(f"{path!r} holds one array, which has no name to `rename`.")
        files = _choose(path, files, None if request.select is None else {UNNAMED: request.select})
        given = None if out is None else {UNNAMED: out}
    else:
        files, given = _choose(path, files, request.indices()), out
    if request.rename is not None:
        files, uncast = _renamed(files, uncast, request)
    lacking: list[str] = []
    advice = ""
    if given is None:
        _refuse_problems(files)
        if owner.copies_to is not None:
            _check_copies(files, library, owner.copies_to)
        result, targets = _allocate(files, library, request.dtype, uncast)
    else:
        if not isinstance(given, Mapping):
            raise InvalidTypeError(f"`out` must map names to arrays, as {path!r} does.")
        places = {name: library.describe(array, written=True) for name, array in given.items()}
        files, lacking, advice = _match_names(path, files, places, request, owner.may_lack)
        _refuse_problems(files)
        result, targets = given, _match(files, library, request.dtype, uncast, places)
        for file, in_file in zip(files, targets, strict=True):
            _require_fit(file, in_file, library)
    owner.before_writing(lacking)
    warn_of_unfilled(path, lacking, advice)
    progress = request.progress
    total = sum(file.arrays.nbytes for file in files) if progress else 0
    with (
        transfer.progress_bar(progress, path, total) as advance,
        _SAYING_NOTHING if given is None else saying(_PARTLY_FILLED),
    ):
        for file, in_file in zip(files, targets, strict=True):
            with file.opened() as fd:
                if request.select is None and file.size > _USUAL_READ_AHEAD:
                    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_SEQUENTIAL)  # which doubles that
                unsure = reading.fill(_ranges(file, fd, library, advance), in_file, library)
                if given is None and unsure:  # nobody has these arrays yet, so it is not too late
                    require_fit(_ranges(file, fd, library), in_file, unsure)
    return result[UNNAMED] if is_npy else result


def check_copies(
    source: Source, library: Library, places: Mapping[str, tuple[Any, Hashable]], *, renamed: bool
) -> None:
    """Check ranges and ties as for Owner.copies_to, of tensors that torch itself will read.

    `places` has the names in the file, unless they are `renamed` as the request says.
    """
    files = [inflated(file, source.descriptors) for file in source.files]
    if renamed and source.request.rename is not None:
        files, _ = _renamed(files, set(), source.request)
    unreadable = {n for f in files for n in f.arrays.names_where(lambda s: bool(s.element.problem))}
    _check_copies(files, library, {n: place for n, place in places.items() if n not in unreadable})


def warn_of_unfilled(path: str, lacking: list[str], advice: str = "") -> None:
    if lacking:
        message = f"Loading {path!r} leaves {listed(lacking)} unfilled in `out`. {advice}".rstrip()
        warnings.warn(message, stacklevel=_levels_to_caller())


def _levels_to_caller() -> int:
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1))
    )
    return 1 + sum(1 for _ in takewhile(lambda name: name.startswith("pykernels."), modules))


def _ranges(
    file: File, fd: int, library: Library, advance: transfer.Advance = None
) -> transfer.Ranges:
    return transfer.Ranges(lib.pk_read_many, fd, file.path, library.stream, advance)


def _require_fit(file: File, targets: Targets, library: Library) -> None:
    with file.opened() as fd:
        require_fit(_ranges(file, fd, library), targets, range(len(targets.arrays)))


def _check_copies(
    files: list[File], library: Library, places: Mapping[str, tuple[Any, Hashable]]
) -> None:
    require_ties_agree(files, {name: identity for name, (_, identity) in places.items()})
    for file in files:
        parts = file.arrays.only(filter(places.__contains__, file.arrays))
        arrays, count = [places[name][0] for name in parts], len(parts)
        on_host = Targets(parts, arrays, [0] * count, [False] * count, [None] * count)
        _require_fit(file, on_host, library)


def scales_to_keep(source: Source) -> set[str]:
    """Return the scales that the request's cast could change."""
    if source.request.dtype is None:
        return set()
    files, cast = source.files, name_of(source.request.dtype)
    scales = find_scales([file.arrays for file in files])
    return {
        name
        for file in files
        for name in (filter(scales.__contains__, file.arrays) if scales else ())
        if not is_exact(file.arrays[name].element.name, cast)
    }


def _choose(path: str, files: list[File], indices: Mapping[str, Any] | None) -> list[File]:
    if indices is None:
        return files
    chosen = [file.holding(_parts(file, indices)) for file in files]
    if sum([len(file.arrays.names) for file in chosen]) < len(indices):
        present = {name for file in files for name in file.arrays}
        lacking = [name for name in indices if name not in present]
        raise InvalidValueError(f"{path!r} has no tensor named {listed(lacking)}.")
    return chosen


def _renamed(files: list[File], uncast: set[str], request: Request) -> tuple[list[File], set[str]]:
    new = request.new_names(name for file in files for name in file.arrays)
    return _keeping(files, new), {new[name] for name in uncast if name in new}


def _keeping(files: list[File], new: Mapping[str, str]) -> list[File]:
    """Return the files with only these arrays, under their new names."""
    kept = [file.arrays.only(filter(new.__contains__, file.arrays)) for file in files]
    return [
        file.holding(replace(own, names=[new[name] for name in own]))
        for file, own in zip(files, kept, strict=True)
    ]


def _refuse_problems(files: list[File]) -> None:
    for file in files:
        for form in file.arrays.forms:
            if form.element.problem:
                name, stored = next(one for one in file.arrays.items() if one[1].element.problem)
                raise bad_file(file.path, f"the tensor {brief(name)} {stored.element.problem}")


def _parts(file: File, indices: Mapping[str, Any]) -> Contents:
    whole, parts, numbers = file.arrays, Contents([], [], [], []), dict[Hashable, int]()
    for name, offset, number in zip(whole.names, whole.offsets, whole.form_numbers, strict=True):
        if name not in indices:
            continue
        index, form = indices[name], whole.forms[number]
        key = None if index is None else pieces.key_of(index)
        if (new := numbers.setdefault((number, key), len(numbers))) == len(parts.forms):
            try:
                parts.forms.append(pieces.select(form, index, 0))
            except Error as error:
                raise type(error)(f"Cannot select from {name or file.path!r}: {error}") from None
        parts.names.append(name)
        parts.form_numbers.append(new)
        parts.offsets.append(offset + parts.forms[new].offset)
    return parts


def _allocate(
    files: list[File], library: Library, cast: Any, uncast: set[str]
) -> tuple[dict[str, Any], list[Targets]]:
    result: dict[str, Any] = {}
    targets, chosen = [], dict[Element, tuple[Any, bool]]()
    for file in files:
        contents, by_form = file.arrays, []
        for element, shape, _, _, _ in contents.forms:
            if (choice := chosen.get(element)) is None:
                is_cast = cast is not None and element.is_floating
                dtype = cast if is_cast else library.dtype_for(element)
                choice = chosen[element] = dtype, library.is_stored_as(element, dtype)
            by_form.append((shape, *choice))
        rows = contents.spread(by_form)
        for row, name in enumerate(contents.names if uncast else ()):
            if name in uncast:
                rows[row] = rows[row][0], library.dtype_for(contents.at(row).element), True
        shapes, dtypes, as_they_are = zip(*rows, strict=True) if rows else ((), (), ())
        new, addresses, device = library.allocate(shapes, dtypes)
        result.update(zip(contents.names, new, strict=True))
        targets.append(Targets(contents, new, addresses, as_they_are, [device] * len(new)))
    return result, targets


def _match_names(
    path: str,
    files: list[File],
    places: Mapping[str, Place],
    request: Request,
    may_lack: Callable[[str], bool],
) -> tuple[list[File], list[str], str]:
    """Return the files with what has a place, the places that nothing fills, and advice."""
    names = [name for file in files for name in file.arrays]
    extra = [name for name in names if name not in places]
    filled = {places[name].identity for name in names if name in places}
    unfilled = [name for name, place in places.items() if place.identity not in filled]
    lacking, advice = [name for name in unfilled if not may_lack(name)], ""
    if lacking or (extra and request.strict):
        identities = {name: place.identity for name, place in places.items()}
        advice = mismatch.advise(names, identities, {*unfilled} - {*lacking}, request)
        if request.strict:
            problem = mismatch.describe(extra, lacking)
            raise InvalidValueError(f"{path!r} does not match `out`. {problem} {advice}")
    if extra:
        files = _keeping(files, {name: name for name in names if name in places})
    return files, lacking, advice


def _match(
    files: list[File], library: Library, cast: Any, uncast: set[str], places: Mapping[str, Place]
) -> list[Targets]:
    """Of tied arrays, one is filled, once the checkpoint is seen to have the same for all."""
    stored = {name: array for file in files for name, array in file.arrays.items()}
    filled = {places[name].identity: name for name in stored}
    as_stored = {}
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
        if filled[place.identity] == name:
            as_stored[name] = library.is_stored_as(array.element, place.array.dtype)
    if len(filled) < len(stored):
        require_ties_agree(files, {name: places[name].identity for name in stored})
    return [
        Targets(
            contents,
            [places[name].array for name in contents],
            [places[name].pointer or 0 for name in contents],
            [as_stored[name] for name in contents],
            [places[name].device for name in contents],
        )
        for contents in (f.arrays.only(filter(as_stored.__contains__, f.arrays)) for f in files)
    ]
