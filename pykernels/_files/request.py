"""The arguments of a load that say what to read, and under which names."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._errors import InvalidTypeError, InvalidValueError
from .errors import brief

Rename: TypeAlias = Callable[[str], str | None] | Mapping[str, str | None] | None


class Request(NamedTuple):
    select: Any
    dtype: Any
    """The library's own, or None."""
    strict: bool
    rename: Rename
    progress: bool

    @staticmethod
    def of(select: Any, dtype: Any, strict: bool, rename: Rename, progress: bool) -> "Request":
        whole = str, tuple, Mapping, np.ndarray
        if select is not None and isinstance(select, Iterable) and not isinstance(select, whole):
            select = list(select)
        if not (rename is None or callable(rename) or isinstance(rename, Mapping)):
            raise InvalidTypeError(
                f"`rename` is a function of a name, or a dict of names, not {brief(rename)}."
            )
        return Request(select, dtype, strict, rename, progress)

    @property
    def names(self) -> set[str] | None:
        """The selected ones. None if `select` is absent, an index, or a mistake."""
        is_listing = self.select is not None and isinstance(self.select, list | tuple | Mapping)
        if is_listing and all(isinstance(name, str) for name in self.select):
            return set(self.select)
        return None

    def indices(self) -> Mapping[str, Any] | None:
        """Return each selected name's index, or None if all are wanted."""
        if self.select is not None and self.names is None:
            raise InvalidTypeError(
                "`select` is a list of names, or a dict from name to index, not "
                f"{brief(self.select)}."
            )
        is_ready = self.select is None or isinstance(self.select, Mapping)
        return self.select if is_ready else dict.fromkeys(self.select)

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
