"""Saying how a checkpoint's names differ from those wanted, and what would load it. Pure."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from .errors import listed
from .request import Request

# The attributes under which torch.compile and activation checkpointing keep what they wrap.
_WRAPPERS = "_orig_mod.", "_checkpoint_wrapped_module."


class _Step(NamedTuple):
    """A change to a name, as source text around `{}` and as a function."""

    text: str
    apply: Callable[[str], str]


def describe(extra: Collection[str], lacking: Collection[str]) -> str:
    """`extra` are in the checkpoint alone, and `lacking` in `out` alone."""
    parts = [
        *([f"`out` has no place for {listed(extra)}."] if extra else []),
        *([f"Nothing fills {listed(lacking)}."] if lacking else []),
    ]
    return " ".join(parts)


def advise(
    names: Collection[str],
    places: Mapping[str, Hashable],
    optional: Collection[str],
    request: Request,
) -> str:
    """Return a sentence with arguments that load these names into `places`.

    `places` has one key for tied names. Those in `optional` need not be filled.
    """
    needed = {key for name, key in places.items() if name not in optional}

    def unfilled(given: Collection[str]) -> int:
        return len(needed.difference(map(places.get, given)))

    option, better = _find_rename(list(names), places, unfilled)
    options = [option] if option else []
    if unfilled(better) == len(needed) > 0:
        return "No name is in both; `rename` can change those of the checkpoint."
    if request.strict and (unfilled(better) or any(name not in places for name in better)):
        options.append("`strict=False`")
    if not options:
        return ""
    after = ", applied after your own `rename`" if request.rename is not None and option else ""
    left = f", which leaves {unfilled(better):,} unfilled" if unfilled(better) else ""
    return f"Pass {' and '.join(options)}{after}{left}."


def _find_rename(
    names: list[str], places: Collection[str], unfilled: Callable[[Collection[str]], int]
) -> tuple[str, list[str]]:
    """Return an argument, or "" if none helps, and the names that it gives."""
    for wrapper in _WRAPPERS:
        bare = {name.replace(wrapper, ""): name for name in places}
        wrapped = [bare.get(name, name) for name in names]
        is_inside = any(f".{wrapper}" in name for name in places)
        if is_inside and unfilled(wrapped) < unfilled(names):
            return f'`rename={{n.replace("{wrapper}", ""): n for n in out.state_dict()}}`', wrapped
    text = "name"
    while unfilled(names):
        tried = [(list(map(step.apply, names)), step) for step in _steps(names, places)]
        tried = [(new, step) for new, step in tried if len(set(new)) == len(new)]
        best = min(tried, key=lambda pair: unfilled(pair[0]), default=None)
        if best is None or unfilled(best[0]) >= unfilled(names):
            break
        names, text = best[0], best[1].text.replace("{}", text, 1)
    return "" if text == "name" else f"`rename=lambda name: {text}`", names


def _steps(names: list[str], places: Collection[str]) -> Iterator[_Step]:
    for wrapper in _WRAPPERS:
        yield _replacing({wrapper: ""})
    yield _replacing({".gamma": ".weight", ".beta": ".bias"})  # as TensorFlow named a norm's
    for old, new in _likely_prefixes(names, places):
        yield _with_prefix(old, new)


def _replacing(changes: dict[str, str]) -> _Step:
    def apply(name: str) -> str:
        for old, new in changes.items():
            name = name.replace(old, new)
        return name

    return _Step("{}" + "".join(f".replace({a!r}, {b!r})" for a, b in changes.items()), apply)


def _with_prefix(old: str, new: str) -> _Step:
    text = f"{{}}.removeprefix({old!r})" if old else "{}"
    return _Step(f"({new!r} + {text})" if new else text, lambda name: new + name.removeprefix(old))


def _likely_prefixes(names: list[str], places: Collection[str]) -> list[tuple[str, str]]:
    """Return the pairs of prefixes that most often are all that two names differ in."""
    ours = {tail: head for name in places for head, tail in reversed(_cuts(name))}
    votes: Counter[tuple[str, str]] = Counter()
    for name in names:
        pairs = ((head, ours[tail]) for head, tail in _cuts(name) if tail in ours)
        votes.update(pair for pair in pairs if any(pair) and _is_safe(*pair))
    return [pair for pair, _ in votes.most_common(4)]


def _is_safe(old: str, new: str) -> bool:
    """Swapping prefixes could give a layer its neighbour's weights, unless both are wrappers'."""
    return not (old and new) or {*old.split("."), *new.split(".")} <= {"module", "_orig_mod", ""}


def _cuts(name: str) -> list[tuple[str, str]]:
    """Return the name cut at its start, and after each of its first few dots."""
    starts = [0, *(at + 1 for at, letter in enumerate(name) if letter == ".")]
    return [(name[:start], name[start:]) for start in starts[:4]]
