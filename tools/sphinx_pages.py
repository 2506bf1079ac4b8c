"""A Sphinx extension that adds to the Markdown pages what only the site has.

The index gets its navigation, the Python reference the docstrings, and the C reference the headers.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

INCLUDE = Path(__file__).resolve().parent.parent / "csrc/include"
HEADERS = "pykernels.h", "pykernels/flat.h"
# Native classes give our own their members. Other libraries' base classes have their own manuals.
MODULES = {
    "pykernels": (
        ":imported-members:\n:inherited-members: int, BaseException\n:exclude-members: lib, ffi"
    ),
    "pykernels.torch": ":imported-members:",
    "pykernels.footprints": "",
    "pykernels.integrations": "",
    "pykernels.integrations.dask": "",
    "pykernels.integrations.cuda_core": "",
}

_SECTION = re.compile(r"/\* -+ (.*?) -+ \*/")
_COMMENT = re.compile(r"/\*(.*?)\*/\n?(.*)", re.S)
_DECLARED = re.compile(r"^(?:\w[\w *]*[ *](\w+)\(|(?:} |typedef .*[ *])(\w+);|enum (\w+))", re.M)
_GUARD = re.compile(r"#(ifndef|ifdef|endif|include)")


def navigation(index: str) -> Iterator[str]:
    for caption, section in re.findall(r"^## (.*)\n((?s:.*?))(?=^## |\Z)", index, re.M):
        pages = "\n".join(re.findall(r"\]\((.*?)\.md\)", section))
        yield f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```"


def python_reference() -> Iterator[str]:
    for module, options in MODULES.items():
        settings = "".join(f"   {line}\n" for line in [":members:", *options.splitlines()])
        yield f"## {module}\n\n```{{eval-rst}}\n.. automodule:: {module}\n{settings}```"


def c_reference() -> Iterator[str]:
    for header in HEADERS:
        yield f"## {header}"
        # Outside a comment or a struct, an empty line ends a comment's declarations.
        for group in re.split(r"\n\n(?=\S)", (INCLUDE / header).read_text()):
            if section := _SECTION.match(group):
                yield f"### {section[1]}"
                continue
            comment, code = found.groups() if (found := _COMMENT.match(group)) else ("", group)
            code = "" if _GUARD.match(code) else code
            if names := ["".join(name) for name in _DECLARED.findall(code)]:
                depth = "####" if header == HEADERS[0] else "###"
                yield f"{depth} " + ", ".join(f"`{name}`" for name in names)
            if code:
                yield f"```c\n{code}\n```"
            yield re.sub(r"(?m)^ \* ?", "", comment).strip().replace("*", r"\*")


def _add_to_page(_: Any, name: str, source: list[str]) -> None:
    additions = {
        "index": navigation(source[0]),
        "reference/python": python_reference(),
        "reference/c": c_reference(),
    }
    source[0] = "\n\n".join([source[0], *additions.get(name, ())])


def setup(app: Any) -> dict[str, bool]:
    app.connect("source-read", _add_to_page)
    return {"parallel_read_safe": True}
