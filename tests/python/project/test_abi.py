"""What is public matches tests/data/abi.txt, and the guard that says so notices each change."""

import argparse
import shutil
import subprocess
from types import ModuleType

import pytest
from abi_list import VERSION, compare, from_text, to_text
from abi_of_c import header_entries, library_entries
from abi_of_python import command_entries, python_entries
from make_abi import LIST, installed_entries, installed_prefix, update

import pykernels as pk

INCLUDE = installed_prefix() / "include"
HEADERS = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.h"))
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs cc on the PATH")


@pytest.fixture(scope="module")
def installed():
    return installed_entries()


def verdict(old, new):
    changes = compare(old, new)
    return "break" if changes.breaks else "addition" if changes.additions else "same"


def test_nothing_in_the_list_is_removed_or_changed(installed):
    breaks = compare(from_text(LIST.read_text()), installed).breaks
    assert not breaks, "\n".join(["These break existing programs:", *breaks])


def test_everything_public_is_in_the_list(installed):
    additions = compare(from_text(LIST.read_text()), installed).additions
    assert not additions, "\n".join(["To promise these for ever, run `make abi`:", *additions])


def test_the_library_exports_what_its_headers_declare(installed):
    def names(kind, *sections):
        return {
            name.removeprefix(kind)
            for section, name in installed
            if section in sections and name.startswith(kind)
        }

    declared = names("function ", "pykernels.h", "pykernels/flat.h")
    assert {"pk_alloc", "_AutoCopy"} <= declared
    assert names("export ", "libpykernels.so") == declared


def test_the_library_has_its_headers_version(installed):
    assert pk.lib.pk_abi_version() == int(installed[VERSION])


@pytest.mark.parametrize(
    ("language", "standard"), [("c", "c99"), ("c++", "c++11"), ("c++", "c++20")]
)
@pytest.mark.parametrize("header", HEADERS)
def test_header_compiles_alone_and_twice(header, language, standard):
    command = [
        "cc",
        "-x",
        language,
        f"-std={standard}",
        *STRICT,
        "-I",
        INCLUDE,
        "-fsyntax-only",
        "-",
    ]
    source = f"#include <{header}>\n" * 2
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


HEADER = """
#include <stddef.h>
#include <stdint.h>
#define PK_ABI_VERSION 2
#define PK_MAX 64
#define PK_ANY ((void*)(intptr_t)-1)
typedef int status;
enum { FIRST, SECOND };
typedef struct grows { size_t struct_size; int32_t a; } grows;
typedef struct { int64_t b; int32_t c; } fixed;
status call(const grows* options, void (*visit)(int item));
"""


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("options", "renamed", "same"),
        ("int item", "int /* a comment */", "same"),
        ("MAX 64", "MAX (1 << 6)", "same"),
        ("status call", "void more(void); status call", "addition"),
        ("SECOND", "SECOND, THIRD", "addition"),
        ("int32_t a;", "int32_t a; int64_t later;", "addition"),
        ("VERSION 2", "VERSION 3", "addition"),
        ("#define PK_MAX", "#define PK_MIN 1\n#define PK_MAX", "addition"),
        ("VERSION 2", "VERSION 1", "break"),
        ("MAX 64", "MAX 65", "break"),
        ("-1", "-2", "break"),
        ("FIRST,", "FIRST, BETWEEN,", "break"),
        ("typedef int", "typedef long", "break"),
        ("int32_t a;", "float a;", "break"),
        ("int32_t a;", "int32_t a; int32_t in_padding;", "break"),
        ("int32_t c;", "int32_t c; int64_t later;", "break"),
        ("int64_t b; int32_t c;", "int32_t c; int64_t b;", "break"),
        ("const grows", "grows", "break"),
        ("int item", "long item", "break"),
        ("call", "renamed", "break"),
    ],
)
def test_guard_judges_an_edit_of_a_header(tmp_path, before, after, expected):
    def entries(text):
        (tmp_path / "pykernels.h").write_text(text)
        return header_entries(tmp_path)

    assert before in HEADER
    assert verdict(entries(HEADER), entries(HEADER.replace(before, after))) == expected


def test_guard_lists_a_declaration_under_its_own_header(tmp_path):
    (tmp_path / "inner.h").write_text("typedef int code;\ncode first(void);\n")
    (tmp_path / "outer.h").write_text("int zeroth(void);\n#include <inner.h>\ncode second(void);\n")
    assert header_entries(tmp_path) == {
        ("inner.h", "typedef code"): "int",
        ("inner.h", "function first"): "code (void)",
        ("outer.h", "function zeroth"): "int (void)",
        ("outer.h", "function second"): "code (void)",
    }


def test_guard_finds_every_library_but_the_benchmarks(tmp_path):
    for name in ("libpykernels_new.so", "libpykernels_bench.so"):
        command = ["cc", "-x", "c", "-shared", "-fPIC", "-", "-o", tmp_path / name]
        subprocess.run(command, input="void offered(void) {}", text=True, check=True)
    entries = library_entries(tmp_path)
    assert ("libpykernels_new.so", "export offered") in entries
    assert {section for section, _ in entries} == {"libpykernels_new.so"}


MODULE = """
__all__ = ["make", "Thing"]
def make(shape, dtype=None, *, pool=None): ...
def other(): ...
class Thing:
    def __init__(self, size): ...
    def __len__(self): ...
    def free(self): ...
    def _hidden(self): ...
"""


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("_hidden", "_secret", "same"),
        ("shape", "shape: int", "same"),
        ("_hidden", "shown", "addition"),
        ('"make"', '"make", "other"', "addition"),
        ("pool=None", "stream=None, pool=None", "addition"),
        ("dtype=None", "dtype=None, order=None", "addition"),
        ("dtype=None", "order=None, dtype=None", "break"),
        ("pool=None", "pool=None, stream", "break"),
        ("pool=None", "pool=0", "break"),
        ("size", "count", "break"),
        ("__len__", "_len", "break"),
        ("def free", "@property\n    def free", "break"),
        ('"make", ', "", "break"),
    ],
)
def test_guard_judges_an_edit_of_the_package(before, after, expected):
    def entries(source):
        module = ModuleType("sample")
        exec(source, vars(module))
        return python_entries(module)

    assert before in MODULE
    assert verdict(entries(MODULE), entries(MODULE.replace(before, after))) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"--space": {"choices": ["a"]}, "--quick": {"action": "store_true"}}, "addition"),
        ({"--space": {"choices": ["a", "b"]}}, "addition"),
        ({"--space": {"choices": ["b"]}}, "break"),
        ({"--space": {"choices": ["a"], "default": "a"}}, "break"),
        ({"--space": {"choices": ["a"]}, "file": {}}, "break"),
        ({}, "break"),
    ],
)
def test_guard_judges_an_edit_of_the_command_line(arguments, expected):
    def entries(arguments):
        parser = argparse.ArgumentParser(prog="sample")
        command = parser.add_subparsers().add_parser("run")
        for name, settings in arguments.items():
            command.add_argument(name, **settings)
        return command_entries(parser)

    assert verdict(entries({"--space": {"choices": ["a"]}}), entries(arguments)) == expected


def test_tool_records_an_addition_but_a_break_only_if_allowed(installed, tmp_path, capsys):
    path = tmp_path / "abi.txt"
    smaller = {key: text for key, text in installed.items() if key[1] != "function pk_free"}
    path.write_text(to_text(smaller))
    update(path, installed, allow_breaks=False)
    assert "addition  [pykernels.h] new function pk_free" in capsys.readouterr().out

    with pytest.raises(SystemExit, match="breaks existing programs"):
        update(path, smaller, allow_breaks=False)
    assert "BREAK     [pykernels.h] removed function pk_free" in capsys.readouterr().out
    assert from_text(path.read_text()) == installed

    update(path, smaller, allow_breaks=True)
    assert from_text(path.read_text()) == smaller
