"""The suite runs once for each backend, which PYKERNELS_BACKEND chooses.

`@pytest.mark.backend("cuda", "sim")` limits a test to the backends named; `@pytest.mark.gpu` is
short for `backend("cuda")`.
"""

import os
import subprocess
import sys
import textwrap

import pytest
from fresh import HANG_SECONDS
from hypothesis import HealthCheck, settings
from machines import Gpu, Sim
from places import ROOT
from ranks import mpi_settings, mpiexec  # noqa: F401 (fixtures)

import pykernels as pk

# For benchmarks/. It goes last, or the checkout's pykernels/ would shadow the installed one.
sys.path.append(str(ROOT))

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

settings.register_profile(
    "suite", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("suite")


def pytest_configure(config):
    config.addinivalue_line("markers", "backend(*names): runs only on these backends")
    config.addinivalue_line("markers", "gpu: needs a real GPU")


def pytest_report_header():
    return f"pykernels: {pk.backend()} backend, {pk.library_path()}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and pk.backend() != "cuda":
        pytest.skip(f"needs a real GPU; the backend is {pk.backend()}")
    for marker in item.iter_markers("backend"):
        if pk.backend() not in marker.args:
            pytest.skip(f"needs the {' or '.join(marker.args)} backend; this is {pk.backend()}")


@pytest.fixture(autouse=True)
def first_device_afterwards():
    """A command that is run in this process leaves its last device current."""
    yield
    assert pk.lib.pk_set_device(0) == 0


@pytest.fixture(autouse=True)
def no_undefined_behaviour():
    """Fail a test that did on the sim backend what a GPU would not forgive."""
    yield
    if pk.backend() == "sim":
        assert Sim().take_violations() == []


@pytest.fixture(params=["device", "pinned", "pageable"])
def space(request):
    return request.param


@pytest.fixture
def machine():
    """What another CUDA user in the process can do, on the sim backend or a real GPU."""
    if pk.backend() == "cpu":
        pytest.skip("needs streams that can be stalled; the backend is cpu")
    machine = Sim() if pk.backend() == "sim" else Gpu()
    yield machine
    machine.close()


@pytest.fixture
def run_python():
    """Run source in a fresh interpreter, which must succeed silently, and return its output."""

    def run(source, **environment):
        result = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(source)],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run
