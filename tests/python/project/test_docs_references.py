"""The manual's links lead somewhere, and it leaves out no page, setting or public name."""

import re

import pytest
from abi_list import from_text
from make_abi import LIST
from manual import PAGES, ROOT, prose
from sphinx_pages import c_reference

OTHER_PAGES = "CONTRIBUTING.md", "examples/README.md", "tests/data/traces/README.md"
LINKING_PAGES = [*PAGES, *(ROOT / name for name in OTHER_PAGES)]
MANUAL = "\n".join(page.read_text() for page in PAGES)
PUBLIC = from_text(LIST.read_text())
VARIABLE = re.compile(r"PYKERNELS_[A-Z_]*[A-Z]\b")


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^):\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"\]\(.*?\)|[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def public(section):
    return [name for where, name in PUBLIC if where.startswith(section)]


def unmentioned(words, text):
    assert words
    return sorted(word for word in words if not re.search(rf"(?<![\w-]){word}(?![\w-])", text))


def variables_in_the_source():
    sources = [*ROOT.glob("csrc/**/*.cpp"), *ROOT.glob("pykernels/**/*.py")]
    named = set(VARIABLE.findall("".join(path.read_text() for path in sources)))
    # The default pools put theirs together from a space and an ending.
    endings = re.findall(r'"(_[A-Z]+)"', (ROOT / "csrc/pool/calls/defaults.cpp").read_text())
    spaces = "DEVICE", "PINNED", "PAGEABLE"
    return named | {f"PYKERNELS_{space}{ending}" for space in spaces for ending in endings}


@pytest.mark.parametrize("page", LINKING_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_index_links_every_page():
    index = ROOT / "docs/index.md"
    assert set(PAGES) - {path for path, _ in links(index)} == {ROOT / "README.md", index}


def test_the_settings_page_has_the_variables_of_the_source_and_no_others():
    assert (
        set(VARIABLE.findall(prose(ROOT / "docs/reference/settings.md")))
        == variables_in_the_source()
    )


def test_the_building_page_has_every_target_and_option():
    (targets,) = re.findall(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.M)
    commands = {f"make {target}" for target in targets.split() if target not in ("all", "venv")}
    options = set(VARIABLE.findall((ROOT / "CMakeLists.txt").read_text()))
    assert unmentioned(commands | options, prose(ROOT / "docs/dev/building.md")) == []


def test_the_python_page_lists_every_public_name():
    names = {name.partition(".")[0] for name in public("import") if name.isidentifier()}
    assert unmentioned(names - {"load_buffer"}, prose(ROOT / "docs/reference/python.md")) == []


def test_every_command_and_option_is_mentioned():
    words = {word for name in public("command line") for word in name.split() if word.islower()}
    assert unmentioned(words, MANUAL) == []


def test_the_c_reference_has_a_heading_for_every_function():
    names = [name.split() for name in public("pykernels")]
    headings = "\n".join(part for part in c_reference() if part.startswith("#"))
    assert unmentioned({name for kind, name in names if kind == "function"}, headings) == []


def test_the_troubleshooting_page_has_every_reason_of_the_report():
    source = (ROOT / "csrc/adapters/preload/totals.cpp").read_text()
    parts = re.findall(r"(?:kReasons = |why_nothing\(Totals[^\n]*)\{(.*?)^\}", source, re.M | re.S)
    reasons = {f"`{reason}`" for part in parts for reason in re.findall(r'"(.+?)"', part)}
    assert len(parts) == 2
    assert unmentioned(reasons, prose(ROOT / "docs/troubleshooting.md")) == []


def figures(page):
    rows = [[cell.strip() for cell in line.split("|")[2:-1]] for line in prose(page).splitlines()]
    found = ([cell.partition(",")[0] for cell in row if cell[:1].isdigit()] for row in rows)
    return [row for row in found if row]


def test_the_readme_repeats_figures_as_the_performance_page_has_them():
    measured = figures(ROOT / "docs/reference/performance.md")
    repeated = figures(ROOT / "README.md")
    assert repeated
    assert [row for row in repeated if row not in [one[: len(row)] for one in measured]] == []


def test_the_readme_and_the_installing_page_need_the_same():
    needs = re.compile(r"It needs Linux.*?driver\s\d+ or later", re.S)
    (ours,), (theirs,) = (
        needs.findall(prose(ROOT / p)) for p in ("README.md", "docs/installing.md")
    )
    assert ours.split() == theirs.split()
