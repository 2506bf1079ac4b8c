"""Find the waits in the library's source, and put each behind a switch, for mutate_waits.py.

A wait is a call with one of the names below, so a new one needs no entry anywhere. At run time
PK_WAIT_OFF names the site to skip, and each site that is reached writes its name and PK_WAIT_TEST
to the file PK_WAIT_LOG.
"""

import ast
import re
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

CPP_SWITCH = r"""
#pragma once
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>
#include <type_traits>

inline bool wait_is_on(const char* site, std::atomic<size_t>& last_test) {
  static const char* const off = std::getenv("PK_WAIT_OFF");
  static const char* const log = std::getenv("PK_WAIT_LOG");
  if (const char* test = log ? std::getenv("PK_WAIT_TEST") : nullptr) {
    const std::string line = std::string(site) + " " + test + "\n";
    if (const size_t hash = std::hash<std::string>()(line); last_test.exchange(hash) != hash) {
      const int file = open(log, O_WRONLY | O_APPEND | O_CLOEXEC);
      [[maybe_unused]] const auto written = write(file, line.data(), line.size());
      close(file);
    }
  }
  return off == nullptr || std::string_view(off) != site;
}

template <class Wait>
auto switched(const char* site, Wait wait) {
  static std::atomic<size_t> last_test;
  if (wait_is_on(site, last_test)) return wait();
  if constexpr (std::is_same_v<decltype(wait()), bool>) return true;
  else return decltype(wait())();
}

template <class Wrap>
auto switched_around(const char* site, Wrap wrap) {
  static std::atomic<size_t> last_test;
  return [=](auto step) { return wait_is_on(site, last_test) ? wrap(step) : step(); };
}
"""
# Also a plug-in of pytest. A test that starts pytest again keeps the credit for what that reaches.
PYTHON_SWITCH = """
import os

def is_on(site):
    if log := os.environ.get("PK_WAIT_LOG"):
        with open(log, "a") as file:
            print(site, os.environ.get("PK_WAIT_TEST"), file=file)
    return site != os.environ.get("PK_WAIT_OFF")

def pytest_runtest_logstart(nodeid):
    os.environ["PK_WAIT_TEST"] = nodeid
"""
SWITCHES = {"csrc/include/wait_switch.h": CPP_SWITCH, "pykernels/_wait_switch.py": PYTHON_SWITCH}


@dataclass(frozen=True)
class Site:
    name: str  # path:line:column
    call: str
    insertions: tuple[tuple[int, str], ...]  # offsets in the file, and what goes there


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
            is_on = f'__import__("pykernels._wait_switch")._wait_switch.is_on("{name}")'
            opening = offset(call.lineno, call.col_offset), "("
            closing = offset(call.end_lineno, call.end_col_offset), f" if {is_on} else 0)"
            yield Site(name, ast.unparse(call), (opening, closing))


def with_switches(path: str, text: str) -> tuple[str, list[Site]]:
    """Return a source file with its waits behind switches, and those waits."""
    is_python = path.endswith(".py")
    sites = list((_python_sites if is_python else _cpp_sites)(path, text))
    for at, piece in sorted((each for site in sites for each in site.insertions), reverse=True):
        text = text[:at] + piece + text[at:]
    if sites and not is_python:
        text = '#include "wait_switch.h"\n#line 1\n' + text
    return text, sites
