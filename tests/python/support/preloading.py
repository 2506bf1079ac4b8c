"""Running the programs in tests/clients/preload under the preload library and a stand-in driver."""

import atexit
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from adapters import adapter_path, build
from places import CLIENTS
from toolchains import lacks

# They choose their own backend, so one of the suite's rounds is enough.
once = pytest.mark.backend("cpu")

LEGACY, PER_THREAD, CREATED = 1, 2, 0x10000
INVALID_VALUE, NOT_INITIALIZED, INJECTED = 1, 3, 214
HANG_SECONDS = 40
SHARED = "-shared", "-fPIC"

UP, DOWN = "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2"
SYMBOLS = [
    f"cuMemcpy{form}{timing}{'_v2' if form else ''}{suffix}"
    for form in ("", "HtoD", "DtoH", "2D", "3D", "2DUnaligned")
    for timing, per_thread in (("", "_ptds"), ("Async", "_ptsz"))
    for suffix in ("", per_thread)
    if (form, timing) != ("2DUnaligned", "Async")
]
# Each entry point, in each direction that it has.
STEPS = SYMBOLS + [f"{symbol},down" for symbol in SYMBOLS if "to" not in symbol]


def preload():
    return adapter_path("preload")


@functools.cache
def folder():
    path = tempfile.mkdtemp(prefix="pykernels-preload-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def cuda_include():
    wheels = [Path(entry, "nvidia/cu13") for entry in sys.path]
    for root in [*wheels, Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]:
        if (root / "include/cuda.h").exists():
            return root / "include"
    return lacks("cuda.h")


@functools.cache
def compiled(source, name, *options):
    output = folder() / name
    output.parent.mkdir(exist_ok=True)
    common = "-O1", "-isystem", cuda_include(), "-Wl,--no-as-needed"
    return build("cc", f"preload/{source}", output, *common, *options, "-ldl")


def driver():
    options = "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"
    return compiled("driver.c", "driver/libcuda.so.1", *SHARED, *options)


def copier(route):
    if route.startswith("plugin"):
        compiled("linked.c", "driver/liblinked.so", *SHARED, driver())
    if route.startswith("linked"):
        return compiled("copier.c", "linked", compiled("linked.c", "linked.o", "-c"), driver())
    return compiled("copier.c", "copier")


def routes_command(*options, opened_with=None):
    """See routes.c. With flags for dlopen it is a plug-in. It runs on whichever driver is found."""
    options = (*options, *(SHARED if opened_with else ()))
    built = compiled("routes.c", f"routes{''.join(options)}", *options, driver())
    return [compiled("opener.c", "opener"), str(opened_with), built] if opened_with else [built]


def environment(**settings):
    """A setting of None removes the variable."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYKERNELS_")}
    ours = {
        "LD_PRELOAD": preload(),
        "LD_LIBRARY_PATH": driver().parent,
        "PYKERNELS_THREADS": 2,
        "PYKERNELS_REPORT": 1,
    }
    return {k: str(v) for k, v in (inherited | ours | settings).items() if v is not None}


def launch(*command, **settings):
    """It must succeed."""
    result = subprocess.run(
        command, env=environment(**settings), capture_output=True, text=True, timeout=HANG_SECONDS
    )
    assert result.returncode == 0, result.stderr
    return result


@dataclass
class Copy:
    """One call of the program, and what the driver saw during it."""

    call: dict
    events: list = field(default_factory=list)

    def seen(self, kind):
        return [event for event in self.events if event["event"] == kind]

    def bytes(self, kind):
        return sum(event["bytes"] for event in self.seen(kind) if event["code"] == 0)

    @property
    def result(self):
        (result,) = self.seen("return")
        return result

    def assert_right(self, code=0):
        assert (self.result["code"], self.result["right"]) == (code, True), self

    def assert_taken(self):
        self.assert_right()
        assert (self.seen("direct"), self.bytes("staged")) == ([], self.call["bytes"]), self

    def assert_passed_on(self, code=0):
        self.assert_right(code)
        arguments = "symbol", "dst", "src", "bytes", "stream"
        arrived = [[event[name] for name in arguments] for event in self.seen("direct")]
        assert arrived == [[self.call[name] for name in arguments]], self
        assert self.seen("staged") == [], self


class Outcome:
    def __init__(self, result):
        self.report = result.stderr
        self.events = [json.loads(line) for line in result.stdout.splitlines()]
        self.copies = []
        for event in self.events:
            if event["event"] == "call":
                self.copies.append(Copy(event))
            elif self.copies:
                self.copies[-1].events.append(event)

    @property
    def taken(self):
        """The report's counts, under "to" and "from"."""
        found = re.findall(r"took (\d+) cop.*, (to|from) the device", self.report)
        return {direction: int(count) for count, direction in found}

    @property
    def passed(self):
        """The report's counts, by reason."""
        found = re.findall(r"passed on (\d+) cop.*?iB: (.*)", self.report)
        return {reason: int(count) for count, reason in found}

    @property
    def calls(self):
        """The report's counts, by what the time went on."""
        return calls_in(self.report)

    @property
    def advice(self):
        return " ".join(re.findall("would help: (.*)", self.report))


def calls_in(report):
    found = Counter()
    for activity, count in re.findall(r"\d s  (.*) \((\d+) call", report):
        found[activity] += int(count)
    return dict(found)


def run_calls(source, **settings):
    """Runs a script, which has the names of calls.py."""
    source = f"from calls import *\n{textwrap.dedent(source)}"
    command = sys.executable, "-BS", "-c", source
    return Outcome(launch(*command, PYTHONPATH=CLIENTS / "preload", **settings))


def run_copies(*steps, route="lookup_v2", **settings):
    """See copier.c for the routes and steps."""
    outcome = Outcome(launch(copier(route), route, *steps, **settings))
    assert len(outcome.copies) >= len(set(steps) - {"fork", "close"})
    return outcome
