"""Switch off each wait for a stream or event in turn, and see that a test on sim then fails.

A copy of the project is built once, in build/mutants. One clean run finds the tests that reach each
wait, and only those are tried, the quickest first. The exit status is 1 if a wait survives.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wait_sites import SOURCES, SWITCHES, Site, with_switches

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "build" / "mutants"
BUILD = COPY / "build" / "dev"
PACKAGE = COPY / "build" / "site"
LOG = COPY / "build" / "reached.txt"

# Test files that do not count: they are random, fail on a changed number of calls, or are slow and
# about something else.
IGNORED_FILES = re.compile(
    r"model|threads|parsers|failures|faults|sweep|abi|bench|docs|examples|layers|replay"
)
# Single tests of the first two kinds, by their source.
IGNORED_TESTS = re.compile(r"many_threads|fail_each_call")
# A test must fail this often in a row, so that luck in a race is unlikely to count.
FAILURES_NEEDED = 3
# Waits that no test can miss, each with the reason.
NOT_FOR_ORDER = {
    ("csrc/copy/order/background.cpp", call): "its loop would spin instead"
    for call in ("immortal<Runners>().wait(copy)", "wait(*copy)")
} | {("csrc/copy/paths/upload.cpp", "last.done()"): "the upload would only overlap nothing"}


@dataclass(frozen=True)
class Suite:
    command: list[str]
    batch: int  # tests to a process
    start_seconds: float  # ample for starting one
    # Runs the tests whose names hold a word, and gives the seconds of those that pass.
    survey: Callable[[str], dict[str, float]]


def copy_project() -> list[Site]:
    """Bring the copy up to date, touching only what has changed, and return all sites."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    paths = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    files = {path: (ROOT / path).read_bytes() for path in paths if (ROOT / path).is_file()}
    sites = []
    for path in sorted(filter(SOURCES.fullmatch, files)):
        text, found = with_switches(path, files[path].decode())
        files[path] = text.encode()
        sites += found
    files |= {path: text.encode() for path, text in SWITCHES.items()}
    for old in COPY.glob("*/**/*"):
        path = str(old.relative_to(COPY))
        if old.is_file() and path not in files and not path.startswith("build/"):
            old.unlink()
    for path, content in files.items():
        target = COPY / path
        if not target.exists() or target.read_bytes() != content:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
    return sites


def build() -> None:
    install = [sys.executable, "-P", "-m", "pip", "install", "--disable-pip-version-check", "-q"]
    options = ["--no-build-isolation", "--no-deps", "--upgrade", f"--target={PACKAGE}"]
    settings = ["cmake.define.PYKERNELS_TESTS=ON", "cmake.define.PYKERNELS_LTO=OFF"]
    options += [f"--config-settings={each}" for each in [*settings, f"build-dir={BUILD}"]]
    subprocess.run([*install, *options, "."], cwd=COPY, check=True)


def run(command: list[str], seconds: float | None, **settings: str) -> tuple[bool | None, str]:
    """Return whether a command passed on sim, or None if it ran out of time, and its output."""
    libraries = filter(None, [str(BUILD / "sim"), os.environ.get("LD_LIBRARY_PATH")])
    settings |= {"PYKERNELS_BACKEND": "sim", "PYTHONPATH": str(PACKAGE)}
    environment = os.environ | settings | {"LD_LIBRARY_PATH": ":".join(libraries)}
    with subprocess.Popen(
        command,
        cwd=COPY,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return None, process.communicate()[0]
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode == 0, output


def test_files(pattern: str) -> list[Path]:
    return sorted(file for file in COPY.glob(pattern) if not IGNORED_FILES.search(file.name))


def cpp_tests() -> Iterator[str]:
    for file in test_files("tests/cpp/**/test_*.cpp"):
        for source in file.read_text().split("\nTEST(")[1:]:
            if not IGNORED_TESTS.search(source):
                yield f"{file.stem.removeprefix('test_')}.{source.partition(')')[0].strip()}"


def survey_cpp(word: str) -> dict[str, float]:
    seconds = {}
    for test in cpp_tests():
        if word in test:
            start = time.monotonic()
            if run([*CPP.command, test], None, PK_WAIT_LOG=str(LOG), PK_WAIT_TEST=test)[0]:
                seconds[test] = time.monotonic() - start
            else:
                print(f"Left out, as it fails anyway: {test}")
    return seconds


def survey_python(word: str) -> dict[str, float]:
    options = [str(file) for file in test_files("tests/python/**/test_*.py")]
    options += ["--maxfail=0", "--durations=0", "--durations-min=0", "-rfE", "-k", word]
    options += ["-p", "pykernels._wait_switch"]
    output = run([*PYTHON.command, *options], None, PK_WAIT_LOG=str(LOG))[1]
    seconds = {test: float(s) for s, test in re.findall(r"^([\d.]+)s call +(.*)", output, re.M)}
    for test in re.findall(r"^(?:FAILED|ERROR) (.*?)(?: - .*)?$", output, re.M):
        print(f"Left out, as it fails anyway: {test}")
        seconds.pop(test, None)
    return seconds


CPP = Suite([str(BUILD / "pk_tests")], 1, 3, survey_cpp)
PYTHON = Suite([sys.executable, "-P", "-m", "pytest", "-vx", "--tb=no"], 40, 30, survey_python)


def find_killer(suite: Suite, site: Site, seconds: dict[str, float]) -> str | None:
    """Return a test that fails without the wait. A hang does not count: load may cause one."""

    def attempt(tests: list[str]) -> tuple[bool | None, str]:
        limit = suite.start_seconds + 5 * sum(seconds[test] for test in tests)
        return run([*suite.command, *tests], limit, PK_WAIT_OFF=site.name)

    tests = sorted(seconds, key=seconds.__getitem__)
    while batch := tests[: suite.batch]:
        passed, output = attempt(batch)
        if passed:
            del tests[: suite.batch]
            continue
        last = max(batch, key=lambda test: output.rfind(test + " "))
        if passed is False and all(attempt([last])[0] is False for _ in range(FAILURES_NEEDED - 1)):
            return last
        tests.remove(last)
    return None


def survivors_of(suite: Suite, sites: list[Site], word: str) -> list[Site]:
    LOG.write_text("")
    seconds = suite.survey(word)
    reaching: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for line in LOG.read_text().splitlines():
        name, test = line.split(" ", 1)
        if test in seconds:
            reaching[name][test] = seconds[test]
    survivors = []
    for site in sites:
        if killer := find_killer(suite, site, reaching[site.name]):
            print(f"killed    {site.name}  {site.call}\n          by {killer}", flush=True)
        else:
            survivors.append(site)
    return survivors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the waits with one in their place or call")
    parser.add_argument("--tests", default="", metavar="WORD", help="only the tests with WORD")
    parser.add_argument("--list", action="store_true", help="only list the waits")
    arguments = parser.parse_args()

    sites = []
    for site in copy_project():
        if not any(word in f"{site.name} {site.call}" for word in arguments.words or [""]):
            continue
        if reason := NOT_FOR_ORDER.get((site.name.partition(":")[0], site.call)):
            print(f"left out  {site.name}  {site.call}: {reason}")
        else:
            sites.append(site)
    if not sites:
        sys.exit("No wait matches.")
    if arguments.list:
        print(*(f"{site.name}  {site.call}" for site in sites), sep="\n")
        return

    build()
    survivors = sites
    for suite in (CPP, PYTHON):
        survivors = survivors and survivors_of(suite, survivors, arguments.tests)
    for site in survivors:
        print(f"SURVIVED  {site.name}  {site.call}")
    print(f"{len(sites)} waits, {len(survivors)} survived")
    sys.exit(1 if survivors else 0)


if __name__ == "__main__":
    main()
