"""Every kind of copy, with the arrays of torch, CuPy, JAX and Numba and memory maps as its ends."""

from types import SimpleNamespace

import numpy as np
import pytest

import pykernels as pk

VALUES = np.arange(48 * 40, dtype="f4").reshape(48, 40)
ROWS = [47, 0, -2, 0]


# Each moves arrays only with plain copies, since a kernel of theirs can take seconds to compile.
def torch_arrays(place):
    torch = pytest.importorskip("torch")
    if place != "cpu" and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    move = {"cpu": torch.clone, "pinned": torch.Tensor.pin_memory, "cuda": torch.Tensor.cuda}[place]
    return lambda a: move(torch.from_numpy(a.copy())), lambda tensor: tensor.cpu().numpy()


def cupy_arrays():
    cupy = pytest.importorskip("cupy")
    return cupy.asarray, cupy.asnumpy


def numba_arrays():
    cuda = pytest.importorskip("numba.cuda")
    if not cuda.is_available():
        pytest.skip("Numba cannot use CUDA here")
    return cuda.to_device, lambda array: array.copy_to_host()


def memory_maps(folder):
    def make(array):
        path = folder / f"{len(list(folder.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r+")

    return make, lambda mapped: np.load(mapped.filename)


ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "pinned", "cupy", "numba")]


@pytest.fixture(params=["memmap", "cpu", *ON_GPU])
def library(request, tmp_path):
    """`make` turns a NumPy array into one of the library's, and `read` turns it back."""
    others = {"cupy": cupy_arrays, "numba": numba_arrays, "memmap": lambda: memory_maps(tmp_path)}
    make, read = others.get(request.param, lambda: torch_arrays(request.param))()
    return SimpleNamespace(make=make, read=read)


def check_as_source(source):
    spaced, widened = pk.zeros((40, 96), "f4"), np.zeros(VALUES.shape)
    chosen = pk.empty((len(ROWS), 40), "f2")
    pk.copy(spaced[:, ::2].T, source)
    assert np.array_equal(spaced.to_numpy()[:, ::2], VALUES.T)
    pk.copy_async(widened[::-1], source, stream=pk.Stream()).wait()
    assert np.array_equal(widened[::-1], VALUES)
    pk.gather(chosen, source, ROWS)
    assert np.array_equal(chosen.to_numpy(), VALUES[ROWS])
    for tree in (pk.to_device({"x": [source, VALUES]}), *pk.prefetch([{"x": [source]}] * 3)):
        assert np.array_equal(tree["x"][0].to_numpy(), VALUES)


def test_as_a_source(library):
    check_as_source(library.make(VALUES))


@pytest.mark.backend("cpu", "cuda")
def test_jax_as_a_source():
    jax = pytest.importorskip("jax")
    if jax.default_backend() == "gpu" and pk.backend() != "cuda":
        pytest.skip("JAX runs on the GPU here")
    check_as_source(jax.device_put(VALUES))


@pytest.mark.parametrize("place", [np.asarray, pk.to_device], ids=["host", "device"])
def test_as_a_destination(library, place):
    source = place(VALUES)
    first, second, third = (library.make(np.zeros((40, 48))) for _ in range(3))
    pk.copy(first[:, ::2], source[:24].T)
    assert np.array_equal(library.read(first)[:, ::2], VALUES[:24].T)
    assert not library.read(first)[:, 1::2].any()
    pk.copy_many([first, second], [source.T, source.T[::-1]])
    pk.copy_async(third, second, stream=pk.Stream()).wait()
    assert np.array_equal(library.read(first), VALUES.T)
    assert np.array_equal(library.read(third), VALUES.T[::-1])


def test_as_the_rows_and_the_destination_of_a_gather(library):
    result = library.make(np.zeros((len(ROWS), 40), "f4"))
    pk.gather(result, pk.to_device(VALUES), library.make(np.array(ROWS)))
    assert np.array_equal(library.read(result), VALUES[ROWS])
