"""Other people's programs and packages that tests need.

A missing one is a skip, or with REQUIRE_TOOLCHAINS=1 a failure.
"""

import importlib.util
import os
import shutil

import pytest

# One machine, with no network but loopback, and perhaps with one core and as root.
MPI_SETTINGS = {
    "HYDRA_IFACE": "lo",
    "HYDRA_LAUNCHER": "fork",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def lacks(what):
    stop = pytest.fail if os.environ.get("REQUIRE_TOOLCHAINS") == "1" else pytest.skip
    stop(f"needs {what}")


def require_programs(*names, path=None):
    if missing := [name for name in names if not shutil.which(name, path=path)]:
        lacks(f"{' and '.join(missing)} on the PATH")


def require_package(name):
    """It is not imported, so a broken one is an error of the test that does import it."""
    parents = name.split(".")
    for count in range(len(parents)):
        if importlib.util.find_spec(".".join(parents[: count + 1])) is None:
            lacks(f"the package {name}")
