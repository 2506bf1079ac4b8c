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

    stream = cuda.stream()
    array = cuda.to_device(data, stream=stream)
    array[:1000].copy_to_device(array[2000:], stream=stream)
    result = array.copy_to_host(stream=stream)
    stream.synchronize()
    return result


def with_jax():
    import jax

    large = np.tile(data, (45, 1))  # below 1 GiB, JAX stages for itself
    return np.asarray(jax.jit(lambda x: x.sum(axis=1))(jax.device_put(large)))


def with_mpi4py():
    import cupy
    from mpi4py import MPI

    array = cupy.empty(data.shape, data.dtype)
    array.set(data + MPI.COMM_WORLD.rank)
    total = MPI.COMM_WORLD.reduce((array * 2).get())
    return total if MPI.COMM_WORLD.rank == 0 else sys.exit()


print(hashlib.sha256(globals()[f"with_{sys.argv[1]}"]().tobytes()).hexdigest())
