"""Find the waits in the library's source, and put each behind a switch, for mutate_waits.py.

A wait is a call with one of the names below, so a new one needs no entry anywhere. At run time
PK_WAIT_OFF names the site to skip, and each site that is reached makes a folder in PK_WAIT_LOG,
named as the site with `|` for `/`. Tests that limit the size of files would fail a written log.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

# The backends carry waits out, and those of base/ are for other threads. The preload library's one
# wait is made again by the copy that follows it.
SOURCES = re.compile(
    r"csrc/(?!include/|base/|kernels/|backend/|bench/|adapters/preload/).*\.(cpp|h)"
    r"|pykernels/(?!cli/).*\.py"
)
WAITS = re.compile(
    r"(pk_\w*|_)?(a?wait|synchronize|precede|follow|drain|record_stream)(_\w+)?"
    r"|order_after|finish_transfers|_finish_newest"
)
# It takes a step, and waits only if that fails. Without the wait, the step still runs.
AROUND = "outwaiting_copies"
# A poll counts too: when it is switched off, it says yes.
CALL = re.compile(rf"\b({WAITS.pattern}|{AROUND}|(?<=\.)done)\(")
# Naps in a loop that asks again, a free, and a matter of the trace.
NOT_WAITS = re.compile(r"wait\(seen,|wait_until\(|wait_and_free\(|follow_fork\(")
COMMENT_OR_STRING = re.compile(r"//.*|/\*[\s\S]*?\*/|\"(\\.|[^\"\\\n])*\"")
ENDS_IN_TYPE = re.compile(r"(\b(?!return\b|else\b)\w+[*&>]?) $")

CPP_HEADER = "csrc/include/wait_switch.h"
CPP_SWITCH = r"""
#pragma once
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>
#include <type_traits>

// The log changes between the tests of a process, and a site enters each only once.
inline bool wait_is_on(const char* site, std::atomic<size_t>& last_log) {
  static const char* const off = std::getenv("PK_WAIT_OFF");
  if (off != nullptr) return std::strcmp(off, site) != 0;
  const char* log = std::getenv("PK_WAIT_LOG");
  if (log == nullptr) return true;
  if (const size_t hash = std::hash<std::string_view>()(log); last_log.exchange(hash) != hash) {
    char path[4096];
    char* name = stpcpy(stpcpy(path, log), "/");
    std::replace(name, stpcpy(name, site), '/', '|');
    const int error = errno;
    mkdir(path, 0700);
    errno = error;
  }
  return true;
}

template <class Wait>
auto switched(const char* site, Wait wait) {
  static std::atomic<size_t> last_log;
  if (wait_is_on(site, last_log)) return wait();
  if constexpr (std::is_same_v<decltype(wait()), bool>) return true;
  else return decltype(wait())();
}

template <class Wrap>
auto switched_around(const char* site, Wrap wrap) {
  static std::atomic<size_t> last_log;
  return [=](auto step) { return wait_is_on(site, last_log) ? wrap(step) : step(); };
}
"""
# It ends each module that has a wait, since nothing can be imported while Python exits. A call
# that is switched off still evaluates its arguments, and gives the C API's code for success.
PYTHON_SWITCH = """

def _switched(site, wait, os=__import__("os")):
    if log := os.environ.get("PK_WAIT_LOG"):
        os.makedirs(os.path.join(log, site.replace("/", "|")), exist_ok=True)
    return wait if site != os.environ.get("PK_WAIT_OFF") else lambda *_, **__: 0
"""


@dataclass(frozen=True)
class Site:
    name: str  # path:line:column
    call: str
    insertions: tuple[tuple[int, str], ...]  # offsets in the file, and what goes there

    @property
    def path(self) -> str:
        return self.name.partition(":")[0]


def _past_brackets(code: str, at: int, step: int) -> int:
    """Return the offset of the bracket that matches the one at `at`."""
    depth = 0
    while depth := depth + (code[at] == "(") - (code[at] == ")"):
        at += step
    return at


def _start_of_call(code: str, at: int) -> int:
    """Go back from a method's name over its object, as in `block.pending(stream).wait`."""
    while code[at - 1] not in " \n(!{" or (code[at] == "." and code[at - 1].isspace()):
        at = len(code[:at].rstrip()) - 1
        if code[at] == ")":
            at = _past_brackets(code, at, -1)
    return at


def _cpp_sites(path: str, text: str) -> Iterator[Site]:
    code = COMMENT_OR_STRING.sub(lambda found: re.sub(".", " ", found[0]), text)
    for found in CALL.finditer(code):
        start = _start_of_call(code, found.start())
        if NOT_WAITS.match(code, found.start()) or ENDS_IN_TYPE.search(code, start - 80, start):
            continue
        end = _past_brackets(code, found.end() - 1, 1) + 1
        before = code[: found.start()].split("\n")
        name = f"{path}:{len(before)}:{len(before[-1]) + 1}"
        if found[1] == AROUND:
            opening = f'switched_around("{name}", [](auto step) {{ return '
            insertions = (start, opening), (found.end(1), "(step); })")
        else:
            insertions = (start, f'switched("{name}", [&] {{ return '), (end, "; })")
        yield Site(name, " ".join(text[start:end].split()), insertions)


def _python_sites(path: str, text: str) -> Iterator[Site]:
    lines = text.splitlines(keepends=True)

    def offset(line: int | None, utf8_column: int | None) -> int:
        assert line is not None
        return len("".join(lines[: line - 1]) + lines[line - 1].encode()[:utf8_column].decode())

    calls = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: call.lineno):
        if WAITS.fullmatch(ast.unparse(call.func).rpartition(".")[2]):
            name = f"{path}:{call.lineno}:{call.col_offset + 1}"
            opening = offset(call.func.lineno, call.func.col_offset), f'_switched("{name}", '
            closing = offset(call.func.end_lineno, call.func.end_col_offset), ")"
            yield Site(name, ast.unparse(call), (opening, closing))


def with_switches(path: str, text: str) -> tuple[str, list[Site]]:
    """Return a source file with its waits behind switches, and those waits."""
    is_python = path.endswith(".py")
    sites = list((_python_sites if is_python else _cpp_sites)(path, text))
    for at, piece in sorted((each for site in sites for each in site.insertions), reverse=True):
        text = text[:at] + piece + text[at:]
    if sites:
        text = text + PYTHON_SWITCH if is_python else '#include "wait_switch.h"\n#line 1\n' + text
    return text, sites


def by_lasting_name(sites: list[Site]) -> dict[str, Site]:
    """Name each site by its file, its call and a count of equal calls, which outlast most edits."""
    seen: Counter[str] = Counter()
    named = {}
    for site in sites:
        name = f"{site.path} {site.call[:60]}"
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = site
    return named
