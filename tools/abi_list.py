"""The list of what is public: its text, and which changes to it break users' programs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# (section, name): description. A section is a header, a library, Python or the command line.
Key = tuple[str, str]
Entries = dict[Key, str]

HEADING = "# What pykernels promises to keep. Written by `make abi`; see docs/dev/building.md.\n"
VERSION = "pykernels.h", "macro PK_ABI_VERSION"


class Changes(NamedTuple):
    breaks: list[str]
    additions: list[str]

    def __str__(self) -> str:
        breaks = [f"BREAK     {text}" for text in self.breaks]
        return "\n".join(breaks + [f"addition  {text}" for text in self.additions])


def _line(name: str, description: str) -> str:
    return f"{name}: {description}" if description else name


def to_text(entries: Entries) -> str:
    lines, current = [HEADING], None
    for (section, name), description in sorted(entries.items()):
        if section != current:
            lines.append(f"\n[{section}]\n")
            current = section
        lines.append(_line(name, description) + "\n")
    return "".join(lines)


def from_text(text: str) -> Entries:
    entries, section = Entries(), ""
    for line in text.splitlines():
        if line.startswith("["):
            section = line.strip("[]")
        elif line and not line.startswith("#"):
            name, _, description = line.partition(": ")
            entries[section, name] = description
    return entries


def _number(description: str) -> int:
    """The size, offset or value with which a description starts."""
    return int(re.findall(r"\d+", description)[0])


def _can_grow(entries: Entries, section: str, struct: str) -> bool:
    return (section, f"field {struct}.struct_size") in entries


def _only_gained_defaults(key: Key, old: Entries, new: Entries) -> bool:
    """Whether a signature lost required parameters only by their becoming optional in place."""
    before, after = (re.findall(r"\w+|[*/]", entries[key])[1:] for entries in (old, new))
    return before[: len(after)] == after and all(
        new.get((key[0], f"{key[1]}({name}=)"), "").startswith(f"positional or keyword {position},")
        for position, name in enumerate(before[len(after) :], len(after))
    )


def _is_addition(key: Key, old: Entries, new: Entries) -> bool:
    section, (kind, _, name) = key[0], key[1].partition(" ")
    if key not in new:
        return False
    if key in old:
        if old[key].startswith("function(") and new[key].startswith("function("):
            return _only_gained_defaults(key, old, new)
        may_rise = key == VERSION or (kind == "struct" and _can_grow(old, section, name))
        return may_rise and _number(new[key]) > _number(old[key])
    struct = name.partition(".")[0]
    if kind == "field" and (size := old.get((section, f"struct {struct}"))):
        # A field in the old padding would leave struct_size unable to tell whether it is there.
        return _can_grow(old, section, struct) and _number(new[key]) >= _number(size)
    return True


def _differences(old: Entries, new: Entries) -> Iterator[tuple[Key, str]]:
    for key in sorted(old.keys() | new.keys()):
        section, name = key
        if key not in new:
            yield key, f"[{section}] removed {_line(name, old[key])}"
        elif key not in old:
            yield key, f"[{section}] new {_line(name, new[key])}"
        elif old[key] != new[key]:
            yield key, f"[{section}] changed {name}: {old[key]} -> {new[key]}"


def compare(old: Entries, new: Entries) -> Changes:
    changes = Changes([], [])
    for key, text in _differences(old, new):
        (changes.additions if _is_addition(key, old, new) else changes.breaks).append(text)
    return changes
