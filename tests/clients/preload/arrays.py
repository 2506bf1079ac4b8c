"""arrays.py LIBRARY: an ordinary script, which prints a hash of what it computes on the GPU."""

import hashlib
import sys

import numpy as np

data = np.random.default_rng(0).integers(0, 1000, (3000, 2000), np.int32)


def with_cupy():
    import cupy

    array = cupy.empty(data.shape, data.dtype)
    with cupy.cuda.Stream(non_blocking=True):
        array.set(data)
        return cupy.sort(array, axis=1).get()


def with_numba():
    from numba import cuda

    @cuda.jit
    def square(values):
        if (i := cuda.grid(1)) < values.size:
            values[i] *= values[i]

    array = cuda.to_device(data.ravel())
    square.forall(array.size)(array)
    return array.copy_to_host()


def with_jax():
    import jax

    return np.asarray(jax.jit(lambda x: x.T * 3 + 1)(jax.device_put(data)))


def with_mpi4py():
    import cupy
    from mpi4py import MPI

    array = cupy.empty(data.shape, data.dtype)
    array.set(data + MPI.COMM_WORLD.rank)
    total = MPI.COMM_WORLD.reduce((array * 2).get())
    return total if MPI.COMM_WORLD.rank == 0 else sys.exit()


print(hashlib.sha256(globals()[f"with_{sys.argv[1]}"]().tobytes()).hexdigest())
