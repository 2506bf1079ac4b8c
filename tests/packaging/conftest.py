"""Installs the project in a new venv by each route that users take. pip needs an index for it."""

import os
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Nothing but the installation itself may lead to the package or its library.
HIDDEN = ("PYTHONPATH", "LD_LIBRARY_PATH")


def run(*command, cwd, **settings):
    environment = {name: value for name, value in os.environ.items() if name not in HIDDEN}
    environment |= {"PYKERNELS_BACKEND": "cpu", **settings}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout.strip()


@dataclass
class Installation:
    prefix: Path

    def run(self, *command, **settings):
        return run(*command, cwd=self.prefix, **settings)

    def python(self, *arguments):
        return self.run(self.prefix / "bin/python", *arguments)

    def pykernels(self, *arguments):
        return self.run(self.prefix / "bin/pykernels", *arguments)

    @property
    def package(self):
        (folder,) = self.prefix.glob("lib/python*/site-packages/pykernels")
        return folder


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """The wheel is built from the source archive, which shows that the archive is complete."""
    folder = tmp_path_factory.mktemp("dist")
    run("make", "wheel", f"DIST={folder}", f"VENV={sys.prefix}", cwd=ROOT)
    return folder


@pytest.fixture(scope="session", params=["checkout", "wheel"])
def installed(request, tmp_path_factory):
    (source,) = (
        request.getfixturevalue("dist").glob("*.whl") if request.param == "wheel" else [ROOT]
    )
    prefix = tmp_path_factory.mktemp(request.param)
    venv.create(prefix, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
    run(*pip, "install", "--no-compile", source, cwd=prefix)
    return Installation(prefix)
