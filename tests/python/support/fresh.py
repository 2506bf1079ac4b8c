"""Many checks in one fresh process, for libraries that are slow to import and cannot be reset.

A file of checks has functions named `check_*`, and a `start`. Each reports on its own.
"""

import functools
import importlib.util
import json
import re
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

MARK = "outcome "
HANG_SECONDS = 120


class Checks:
    def __init__(self, path, *needs):
        self.path = path
        self.names = re.findall(r"^def check_(\w+)", self.path.read_text(), re.MULTILINE)
        self.missing = [module for module in needs if importlib.util.find_spec(module) is None]

    def run(self):
        """Each check's traceback, or "". Under "exit" is whatever was wrong with the ending."""
        outcomes = {"exit": ""}
        while waiting := [name for name in self.names if name not in outcomes]:
            command = [sys.executable, "-W", "ignore", __file__, self.path, *waiting]
            result = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
            lines = [line for line in result.stdout.splitlines() if line.startswith(MARK)]
            outcomes.update(json.loads(line.removeprefix(MARK)) for line in lines)
            ending = f"status {result.returncode}\n{result.stderr}"
            if not lines:
                return dict.fromkeys(waiting, ending) | outcomes | {"exit": ending}
            unreported = [name for name in waiting if name not in outcomes]
            if unreported:  # it crashed, and the others get a new process
                outcomes[unreported[0]] = ending
            elif result.returncode or result.stderr:
                outcomes["exit"] = ending
        return outcomes


def gpu_test(path, *needs, before=lambda: None):
    """Return a test with a case for each check in the file. The first case runs them all."""
    checks = Checks(path, *needs)

    @functools.cache
    def outcomes():
        before()
        try:
            return checks.run()
        except subprocess.TimeoutExpired as hang:  # or every case would wait again
            return dict.fromkeys([*checks.names, "exit"], str(hang))

    @pytest.mark.gpu
    @pytest.mark.skipif(bool(checks.missing), reason=f"needs {checks.missing}")
    @pytest.mark.parametrize("check", [*checks.names, "exit"])
    def test(check):
        if failure := outcomes()[check]:
            pytest.fail(failure, pytrace=False)

    return test


def serve(path, names):
    sys.path.insert(0, str(path.parent))
    checks = importlib.import_module(path.stem)
    checks.start()
    print(MARK + json.dumps(["start", ""]), flush=True)
    for name in names:
        try:
            getattr(checks, f"check_{name}")()
            outcome = ""
        except (Exception, pytest.fail.Exception):
            outcome = traceback.format_exc()
        print(MARK + json.dumps([name, outcome]), flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2:])
