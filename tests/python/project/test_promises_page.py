"""docs/dev/promises.md names the tests that hold each promise."""

import re

from places import ROOT

DEFINITION = re.compile(r"^(?:[A-Z_]+\(|def (?=test_|check_))(\w+)", re.MULTILINE)


def promises():
    section = (ROOT / "docs/dev/promises.md").read_text()
    rows = re.findall(r"^\| (.*) \| (.*) \|$", section, re.MULTILINE)
    return {text: re.findall(r"`(.*?)`", tests) for text, tests in rows if text != "Promise"}


def test_every_promise_names_tests_that_exist():
    files = [*ROOT.glob("tests/cpp/**/*.cpp"), *ROOT.glob("tests/python/**/*.py")]
    tests = {name for file in files for name in DEFINITION.findall(file.read_text())}
    named = promises()
    assert named
    assert [promise for promise, names in named.items() if not names] == []
    assert [name for names in named.values() for name in names if name not in tests] == []
