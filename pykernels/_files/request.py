"""The arguments of a load that say what to read, and under which names."""

from collections.abc import Callable, Iterable, Mapping
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._errors import InvalidTypeError, InvalidValueError
from .errors import brief

Rename: TypeAlias = Callable[[str], str | None] | Mapping[str, str | None] | None

_MAPPINGS = dict, Mapping
_NOT_LISTS = str, np.ndarray


class Request(NamedTuple):
    select: Any
    dtype: Any
    """The library's own, or None."""
    strict: bool
    rename: Rename
    progress: bool
    names: Mapping[str, Any] | None
    """The selected ones, with their indices. None if `select` is absent, an index, or a mistake."""

    @staticmethod
    def of(select: Any, dtype: Any, strict: bool, rename: Rename, progress: bool) -> "Request":
        if not (rename is None or callable(rename) or isinstance(rename, Mapping)):
            raise InvalidTypeError(
                f"`rename` is a function of a name, or a dict of names, not {brief(rename)}."
            )
        if select is None:
            return Request(None, dtype, strict, rename, progress, None)
        names, is_mapping = None, isinstance(select, _MAPPINGS)
        if is_mapping or (isinstance(select, Iterable) and not isinstance(select, _NOT_LISTS)):
            select = select if is_mapping or isinstance(select, tuple) else list(select)
            if all(map(isinstance, select, repeat(str))):
                names = select if is_mapping else dict.fromkeys(select)
        return Request(select, dtype, strict, rename, progress, names)

    def indices(self) -> Mapping[str, Any] | None:
        """Return each selected name's index, or None if all are wanted."""
        if self.select is not None and self.names is None:
            raise InvalidTypeError(
                "`select` is a list of names, or a dict from name to index, not "
                f"{brief(self.select)}."
            )
        return self.names

    def new_names(self, names: Iterable[str]) -> dict[str, str]:
        """Return what `rename` makes of each name, leaving out those that it skips."""
        rename, olds = self.rename, dict[str, str]()
        for name in names:
            if isinstance(rename, Mapping):
                new = rename.get(name, name)
            else:
                new = name if rename is None else rename(name)
            if new is None:
                continue
            if not isinstance(new, str) and new is not name:
                raise InvalidTypeError(
                    f"`rename` gives {brief(new)} for {name!r}, and not a name or None."
                )
            if olds.setdefault(new, name) != name:
                raise InvalidValueError(f"`rename` gives {new!r} for {olds[new]!r} and {name!r}.")
        return {name: new for new, name in olds.items()}
