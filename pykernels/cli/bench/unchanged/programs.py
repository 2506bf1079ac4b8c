"""What the programs do: each sends random bytes to the device and back, in its own way."""

import ctypes
import functools
import gc
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint64, c_void_p
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from pykernels.cli.bench import native
from pykernels.cli.bench.driver import Driver
from pykernels.cli.bench.race import timed

ROW_BYTES = 16 << 10
TINY_BYTES, TINY_REPEATS = 4096, 2000
TENSORS = 144
# Each round's source starts a page further on, so what an earlier round left cannot pass its check.
SHIFT_BYTES, SHIFTS = 4096, 64

Array = Any


@dataclass(frozen=True)
class Trip:
    """Both directions include completion. `expected` is what should come back, in pieces."""

    up: Callable[[Array], Any]
    down: Callable[[Any], Any]
    expected: Callable[[Array], list[Array]] = lambda source: [source]
    repeats: int = 1


class _Rows(ctypes.Structure):
    """CUDA_MEMCPY2D, whose every field takes 8 bytes."""

    _END = "x", "y", "type", "host", "device", "array", "pitch"
    _NAMES = *(f"src_{name}" for name in _END), *(f"dst_{name}" for name in _END), "width", "height"
    _fields_ = tuple((name, c_uint64) for name in _NAMES)


def _with_driver(device: int, nbytes: int) -> Trip:
    """The calls behind cudaMemcpy."""
    driver = Driver(device)
    block = c_uint64(driver.create("cuMemAlloc_v2", c_size_t(nbytes)))
    result, size = np.ones(nbytes, np.uint8), c_size_t(nbytes)
    result_address = c_void_p(result.ctypes.data)

    def up(source: Array) -> None:
        driver.call("cuMemcpyHtoD_v2", block, c_void_p(source.ctypes.data), size)
        driver.synchronize()

    def down(_: None) -> Array:
        driver.call("cuMemcpyDtoH_v2", result_address, block, size)
        return result

    return Trip(up, down, repeats=TINY_REPEATS if nbytes <= TINY_BYTES else 1)


def _every_other_row(device: int, nbytes: int) -> Trip:
    host_type, device_type = 1, 2
    driver = Driver(device)
    block = driver.create("cuMemAlloc_v2", c_size_t(nbytes // 2))
    result = np.ones(nbytes // 2, np.uint8)

    def up(source: Array) -> None:
        rows = _Rows(src_type=host_type, src_host=source.ctypes.data, src_pitch=2 * ROW_BYTES)
        rows.dst_type, rows.dst_device, rows.dst_pitch = device_type, block, ROW_BYTES
        rows.width, rows.height = ROW_BYTES, result.size // ROW_BYTES
        driver.call("cuMemcpy2DUnaligned_v2", byref(rows))
        driver.synchronize()

    def down(_: None) -> Array:
        address = c_void_p(result.ctypes.data)
        driver.call("cuMemcpyDtoH_v2", address, c_uint64(block), c_size_t(result.size))
        return result

    return Trip(up, down, lambda source: [source.reshape(-1, ROW_BYTES)[::2].ravel()])


def _with_torch(device: int, nbytes: int, tensors: int = 1) -> Trip:
    import torch

    def up(source: Array) -> list[Any]:
        moved = [torch.from_numpy(piece).cuda(device) for piece in np.array_split(source, tensors)]
        torch.cuda.synchronize(device)
        return moved

    return Trip(
        up,
        lambda moved: [tensor.cpu().numpy() for tensor in moved],
        lambda source: np.array_split(source, tensors),
        repeats=TINY_REPEATS if nbytes <= TINY_BYTES else 1,
    )


def _with_cupy(device: int, nbytes: int) -> Trip:
    import cupy

    cupy.cuda.Device(device).use()
    array = cupy.empty(nbytes, np.uint8)

    def up(source: Array) -> None:
        array.set(source)
        array.device.synchronize()

    return Trip(up, lambda _: array.get())


def _with_numba(device: int, _: int) -> Trip:
    from numba import cuda

    cuda.select_device(device)

    def up(source: Array) -> Any:
        array = cuda.to_device(source)
        cuda.synchronize()
        return array

    return Trip(up, lambda array: array.copy_to_host())


def _with_jax(device: int, _: int) -> Trip:
    import jax

    gpu = jax.devices("cuda")[device]
    return Trip(lambda source: jax.device_put(source, gpu).block_until_ready(), np.asarray)


TRIPS: dict[str, Callable[[int, int], Trip]] = {
    "driver": _with_driver,
    "rows": _every_other_row,
    "torch": _with_torch,
    "state": functools.partial(_with_torch, tensors=TENSORS),
    "cupy": _with_cupy,
    "numba": _with_numba,
    "jax": _with_jax,
}


def _same(a: Array, b: Array) -> bool:
    if a.nbytes != b.nbytes:
        return False
    return native.first_difference(a.ctypes.data, b.ctypes.data, a.nbytes) is None


class Program:
    def __init__(self, device: int, largest: int) -> None:
        self._device = device
        self._noise = np.empty(largest + SHIFTS * SHIFT_BYTES, np.uint8)
        native.fill_random(self._noise.ctypes.data, self._noise.nbytes)
        self._round = 0
        self._trip = functools.cache(lambda name, nbytes: TRIPS[name](device, nbytes))

    def trip(self, name: str, size: int) -> dict[str, Any]:
        """The seconds and CPU seconds of each direction, and whether the bytes came back."""
        try:
            trip = self._trip(name, size)
        except (ImportError, RuntimeError) as error:
            return {"missing": str(error).partition("\n")[0]}
        self._round += 1
        # Small sources rotate through all the noise, so that the cache does not help.
        place = self._round * size % (self._noise.size - SHIFTS * SHIFT_BYTES - size + 1)
        source = self._noise[(place // SHIFT_BYTES + self._round % SHIFTS) * SHIFT_BYTES :][:size]
        gc.collect(0)  # or JAX would free the last round's result in its next call
        moved, up = timed(lambda: trip.up(source), repeats=trip.repeats)
        ctypes.CDLL(None).malloc_trim(0)  # or some rounds' results would get memory that is warm
        back, down = timed(lambda: trip.down(moved), repeats=trip.repeats)
        pieces = zip(back if isinstance(back, list) else [back], trip.expected(source), strict=True)
        right = all(_same(*pair) for pair in pieces)
        return {"up": astuple(up), "down": astuple(down), "right": right}
