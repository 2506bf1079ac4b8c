"""The README and the pages under docs/, and the fenced blocks in them."""

import re
from typing import NamedTuple

from places import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)


class Block(NamedTuple):
    place: str
    language: str
    text: str


def blocks(pages=PAGES):
    for page in pages:
        text = page.read_text()
        for found in FENCED.finditer(text):
            indent, language, body = found.groups()
            line = text.count("\n", 0, found.start()) + 1
            yield Block(f"{page.name}:{line}", language, re.sub(f"(?m)^{indent}", "", body))


def prose(page):
    return FENCED.sub("", page.read_text())
