"""mpi4py sends and receives our buffers, between two real ranks on this machine."""

import pytest
from places import CLIENTS
from ranks import LOAD_MPI

import pykernels as pk

# Open MPI and MPICH both answer this. Any other way to find out would crash an MPI that is not.
ASK_IF_CUDA_AWARE = """
import ctypes
from mpi4py import MPI
query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
print("aware" if query and query() == 1 else "not")
"""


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
def test_mpi4py_describes_device_memory_and_holds_it(mpi_settings, run_python):
    source = f"""
        {LOAD_MPI}
        import pykernels as pk

        buffer = pk.zeros((4, 6), "f8")
        message = MPI.buffer(buffer[1:])
        print(message.address - buffer.pointer, message.nbytes, message.readonly)
        buffer.free()
        print(pk.default_pool().stats().live_blocks)
    """
    assert run_python(source, **mpi_settings).split() == ["48", "144", "False", "1"]
