"""C programs that are compiled against a release's headers work with today's library."""

import os
import shlex
import sys
from pathlib import Path

import pytest
from adapters import build, run

import pykernels as pk

HERE = Path(__file__).resolve().parent
ADAPTERS = "cp2k", "cudalight"


@pytest.mark.parametrize("client", ["native", "flat", *ADAPTERS])
@pytest.mark.parametrize("release", sorted(path.parent.name for path in HERE.glob("*/include")))
def test_a_client_gets_the_released_results(release, client, tmp_path, monkeypatch):
    backend = pk.backend()
    for name in [name for name in os.environ if name.startswith("PYKERNELS_")]:
        monkeypatch.delenv(name)  # the clients expect default settings
    adapter = [client] if client in ADAPTERS else []
    libraries = shlex.split(
        run(sys.executable, "-P", "-m", "pykernels", "config", "--libs", *adapter)
    )
    options = "-std=gnu99", "-I", HERE / release / "include", *libraries
    program = build("cc", HERE / "clients" / f"{client}.c", tmp_path / client, *options)
    assert run(program, PYKERNELS_BACKEND=backend) == ""
