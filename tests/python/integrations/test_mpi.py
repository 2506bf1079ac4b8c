"""mpi4py sends and receives our buffers, between two real ranks on this machine."""

import os
import sys
from pathlib import Path

import pytest
from adapters import CLIENTS, attempt, run
from toolchains import MPI_SETTINGS, lacks, require_package, require_programs

import pykernels as pk

LOAD_MPI = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI"

# Open MPI and MPICH both answer this. Any other way to find out would crash an MPI that is not.
ASK_IF_CUDA_AWARE = """
import ctypes
from mpi4py import MPI
query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
print("aware" if query and query() == 1 else "not")
"""


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """The environment in which mpi4py finds the machine's MPI."""
    require_package("mpi4py")
    # Debian's MPICH lacks the name that mpi4py's wheels link to.
    links = tmp_path_factory.mktemp("mpi")
    if mpich := next(Path("/usr/lib").glob("*/libmpich.so.12"), None):
        (links / "libmpi.so.12").symlink_to(mpich)
    folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(links)])
    for settings in MPI_SETTINGS, MPI_SETTINGS | {"LD_LIBRARY_PATH": ":".join(folders)}:
        if attempt(sys.executable, "-c", LOAD_MPI, **settings).returncode == 0:
            return settings
    return lacks("an MPI library that mpi4py can load")


@pytest.fixture
def mpiexec(settings):
    require_programs("mpiexec")
    return lambda ranks, *arguments: run(
        "mpiexec", "-n", str(ranks), sys.executable, *arguments, **settings
    )


def exchange(mpiexec, *spaces):
    # With -m mpi4py, an exception on one rank ends the other too.
    return mpiexec(2, "-m", "mpi4py", CLIENTS / "mpi_ranks.py", *spaces)


def test_what_the_host_can_read_goes_directly_and_everything_by_pickle(mpiexec):
    device = ["device"] if pk.backend() == "cpu" else []
    assert exchange(mpiexec, "pinned", "pageable", *device) == "[0, 1]\n"


@pytest.mark.gpu
def test_device_memory_goes_directly_through_a_cuda_aware_mpi(mpiexec):
    if "aware" not in mpiexec(1, "-c", ASK_IF_CUDA_AWARE).split():
        pytest.skip("needs a CUDA-aware MPI")
    assert exchange(mpiexec, "device") == "[0, 1]\n"


@pytest.mark.backend("cuda", "sim")
def test_mpi4py_describes_device_memory_and_holds_it(settings, run_python):
    source = f"""
        {LOAD_MPI}
        import pykernels as pk

        buffer = pk.zeros((4, 6), "f8")
        message = MPI.buffer(buffer[1:])
        print(message.address - buffer.pointer, message.nbytes, message.readonly)
        buffer.free()
        print(pk.default_pool().stats().live_blocks)
    """
    assert run_python(source, **settings).split() == ["48", "144", "False", "1"]
