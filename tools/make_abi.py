"""Rewrite tests/data/abi.txt from the installed package, and say what has changed.

It refuses to record a removed or changed entry, unless it is given --allow-breaks.
"""

import sys
from pathlib import Path

from abi_list import VERSION, Entries, compare, from_text, to_text
from abi_of_c import header_entries, library_entries
from abi_of_python import command_entries, outline, python_entries

import pykernels
from pykernels.cli.common.installation import installed_path
from pykernels.cli.dispatch import make_parser

LIST = Path(__file__).resolve().parent.parent / "tests" / "data" / "abi.txt"


def installed_prefix() -> Path:
    """Not where the loaded library is: the sim build may stand in for it, and exports more."""
    return installed_path("lib/libpykernels.so").parent.parent


def installed_entries() -> Entries:
    prefix = installed_prefix()
    c = header_entries(prefix / "include") | library_entries(prefix / "lib")
    python = python_entries(pykernels)
    for module in (
        outline("pykernels._pickling", "load_buffer"),  # stored pickles name it
        outline("pykernels.integrations.cuda_core"),
        outline("pykernels.integrations.dask"),
    ):
        python |= python_entries(module)
    return c | python | command_entries(make_parser())


def update(path: Path, new: Entries, allow_breaks: bool) -> None:
    old = from_text(path.read_text())
    changes = compare(old, new)
    print(str(changes) or "Nothing has changed.")
    if changes.breaks and not allow_breaks:
        sys.exit(f"That breaks existing programs, so {path.name} is left as it was.")
    path.write_text(to_text(new))
    headers_grew = any(section.endswith(".h") for section, _ in new.keys() - old.keys())
    if headers_grew and old.get(VERSION) == new[VERSION]:
        print("The headers have grown. Raise PK_ABI_VERSION, if this one has been released.")


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--allow-breaks"]):
        sys.exit(__doc__)
    update(LIST, installed_entries(), allow_breaks=bool(sys.argv[1:]))
