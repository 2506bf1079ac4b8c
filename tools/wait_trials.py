"""Run tests on sim in mutate_waits.py's copy of the project, with one wait switched off or none.

A test is named `path::name` in both languages. Each run of pytest is forked from one server that
has imported torch and the like, which takes far longer than most tests.
"""

import contextlib
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "build" / "mutants"
BUILD = COPY / "build" / "dev"
PACKAGE = COPY / "build" / "site"

# Tests that do not count, by their source: they are random, or fail on a changed number of calls.
IGNORED_CPP_TESTS = re.compile(r"many_threads|fail_each_call")
# Those that are not installed are passed over.
SLOW_IMPORTS = ["__main__", "hypothesis", "numpy", "torch", "torch.distributed.checkpoint"]


@dataclass(frozen=True)
class Outcome:
    test: str
    passed: bool | None  # None if it ran out of time
    seconds: float
    reached: frozenset[str]  # the names of sites, if none was switched off


def prepare() -> None:
    """Point the processes that start from now on at the copy's sim build."""
    libraries = filter(None, [str(BUILD / "sim"), os.environ.get("LD_LIBRARY_PATH")])
    os.environ["LD_LIBRARY_PATH"] = ":".join(libraries)
    os.environ.update(PYKERNELS_BACKEND="sim", PYTHONPATH=f"{PACKAGE}:{ROOT / 'tools'}")
    multiprocessing.set_forkserver_preload(SLOW_IMPORTS)


def run(tests: list[str], off: str | None, seconds: float) -> Generator[Outcome, None, None]:
    """Run tests of one language, or whole files, giving each test that long.

    Tests that no longer exist have no outcome. Nor have those after a crash or a hang of pytest.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        runner = _run_cpp if tests[0].startswith("tests/cpp/") else _run_python
        yield from runner(tests, off, seconds, folder)


def _settings(off: str | None, log: str) -> dict[str, str]:
    return {"PK_WAIT_OFF": off} if off else {"PK_WAIT_LOG": log}


def _outcome(test: str, passed: bool | None, start: float, log: str) -> Outcome:
    reached = frozenset(name.replace("|", "/") for name in os.listdir(log))
    return Outcome(test, passed, time.monotonic() - start, reached)


def _end_group(leader: int | None) -> None:
    assert leader is not None
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def _cpp_tests(wanted: list[str]) -> Iterator[tuple[Path, str]]:
    for path, _, only in (each.partition("::") for each in wanted):
        file = COPY / path
        for source in file.read_text().split("\nTEST(")[1:] if file.exists() else []:
            name = source.partition(")")[0].strip()
            if only in ("", name) and not IGNORED_CPP_TESTS.search(source):
                yield Path(path), name


def _run_cpp(tests: list[str], off: str | None, seconds: float, folder: str) -> Iterator[Outcome]:
    for path, name in _cpp_tests(tests):
        start, log = time.monotonic(), tempfile.mkdtemp(dir=folder)
        with subprocess.Popen(
            [BUILD / "pk_tests", f"{path.stem.removeprefix('test_')}.{name}"],
            cwd=COPY,
            env=os.environ | _settings(off, log),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            try:
                passed = process.wait(seconds) == 0
            except subprocess.TimeoutExpired:
                passed = None
            finally:
                _end_group(process.pid)
        yield _outcome(f"{path}::{name}", passed, start, log)


@dataclass(eq=False)
class _Reporter:
    """A plug-in of pytest that sends each test's name and log as it starts, and then its result."""

    pipe: Connection
    off: str | None
    folder: str
    passed: bool = True

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.passed, log = True, tempfile.mkdtemp(dir=self.folder)
        os.environ.update(_settings(self.off, log))
        self.pipe.send((nodeid, log))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.passed &= not report.failed

    def pytest_runtest_logfinish(self) -> None:
        self.pipe.send(self.passed)


def _be_pytest(tests: list[str], reporter: _Reporter) -> None:
    os.setsid()
    os.chdir(COPY)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    sys.path.insert(0, str(PACKAGE))
    multiprocessing.set_start_method(None, force=True)  # the tests' own children get the default
    os.environ.update(_settings(reporter.off, reporter.folder))
    options = ["--tb=no", "-p", "no:cacheprovider", f"--basetemp={reporter.folder}/tmp"]
    pytest.main([*options, *tests], plugins=[reporter])


def _run_python(
    tests: list[str], off: str | None, seconds: float, folder: str
) -> Iterator[Outcome]:
    context = multiprocessing.get_context("forkserver")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_be_pytest, args=(tests, _Reporter(theirs, off, folder)))
    process.start()
    theirs.close()
    try:
        while ours.poll(10 * seconds):  # the first wait is for the collection
            try:
                test, log = ours.recv()
            except EOFError:
                return
            start = time.monotonic()
            try:
                passed = ours.recv() if ours.poll(seconds) else None
            except EOFError:
                passed = False
            yield _outcome(test, passed, start, log)
            if passed is None:
                return
    finally:
        process.kill()
        _end_group(process.pid)
        process.join()
