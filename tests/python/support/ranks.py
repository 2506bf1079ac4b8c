"""Fixtures that run Python under the machine's MPI."""

import os
import sys
from pathlib import Path

import pytest
from adapters import attempt, run
from toolchains import MPI_SETTINGS, lacks, require_package, require_programs

LOAD_MPI = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI"


@pytest.fixture(scope="module")
def mpi_settings(tmp_path_factory):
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
def mpiexec(mpi_settings):
    require_programs("mpiexec")
    return lambda ranks, *arguments: run(
        "mpiexec", "-n", str(ranks), sys.executable, *arguments, **mpi_settings
    )
