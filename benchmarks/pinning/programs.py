"""Ordinary code that pins memory. It knows nothing of pykernels, and runs with and without it.

Each method returns its seconds and a checksum of what reached the device. It leaves no cached
block behind, so that every round is a program's first.
"""

import ctypes
import mmap
import time
import zlib
from typing import Any

import cupy
import numpy as np
import torch
from numpy.typing import NDArray

Outcome = tuple[float, int]
SAMPLE_BYTES = 1 << 20


def _bytes_at(pointer: int, size: int) -> NDArray[np.uint8]:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(pointer))


class Worker:
    def __init__(self, device: int) -> None:
        torch.cuda.set_device(device)
        cupy.cuda.Device(device).use()
        self._pattern = np.random.default_rng(0).integers(0, 256, SAMPLE_BYTES, np.uint8)
        torch.ones(1).cuda()
        cupy.asarray(self._pattern)

    def _through_the_device(self, pinned: NDArray[np.uint8]) -> int:
        """New memory must be zero and pinned, and the device must see what is written to it."""
        end = torch.from_numpy(pinned[-SAMPLE_BYTES:])
        if pinned[:: mmap.PAGESIZE * 16].any() or not end.is_pinned():
            raise AssertionError("The memory is not zero, or not pinned.")
        pinned[-SAMPLE_BYTES:] = self._pattern[: len(end)]
        return zlib.crc32(end.cuda().cpu().numpy().tobytes())

    def empty(self, size: int) -> Outcome:
        start = time.perf_counter()
        tensor = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        outcome = time.perf_counter() - start, self._through_the_device(tensor.numpy())
        del tensor
        torch._C._host_emptyCache()
        return outcome

    def pin_memory(self, count: int, size: int) -> Outcome:
        tensors = [torch.full((size,), index % 251, dtype=torch.uint8) for index in range(count)]
        start = time.perf_counter()
        pinned = [tensor.pin_memory() for tensor in tensors]
        seconds = time.perf_counter() - start
        sums = tuple(int(tensor.cuda().sum()) for tensor in pinned)
        del pinned
        torch._C._host_emptyCache()
        return seconds, hash(sums)

    def asarray(self, size: int) -> Outcome:
        values = np.arange(size // 8)
        start = time.perf_counter()
        array = cupy.asarray(values)
        cupy.cuda.runtime.deviceSynchronize()
        seconds = time.perf_counter() - start
        cupy.asarray(self._pattern)  # CuPy lets go of the last upload's block at the next one
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        return seconds, int(torch.from_dlpack(array).sum())

    def allocate_and_free(self, count: int, size: int) -> Outcome:
        runtime = cupy.cuda.runtime
        start = time.perf_counter()
        for _ in range(count):
            pointer = runtime.hostAlloc(size, 0)
            ctypes.memset(pointer, 1, 1)  # the next block must not show this
            runtime.freeHost(pointer)
        seconds = time.perf_counter() - start
        pointer = runtime.hostAlloc(size, 0)
        checksum = self._through_the_device(_bytes_at(pointer, size)) if size >= SAMPLE_BYTES else 0
        runtime.freeHost(pointer)
        return seconds, checksum

    def register(self, size: int) -> Outcome:
        memory = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        start = time.perf_counter()
        cupy.cuda.runtime.hostRegister(memory.ctypes.data, size, 0)
        outcome = time.perf_counter() - start, self._through_the_device(memory)
        cupy.cuda.runtime.hostUnregister(memory.ctypes.data)
        return outcome

    def train(self, steps: int) -> Outcome:
        """Small steps, in which any cost for each call of the driver shows most."""
        torch.manual_seed(0)
        layers = torch.nn.Linear(1024, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1)
        model = torch.nn.Sequential(*layers).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        batch = torch.randn(256, 1024).pin_memory()
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            loss: Any = (model(batch.cuda(non_blocking=True)) - 1).square().mean()
            loss.backward()
            optimizer.step()
            last = loss.item()
        return time.perf_counter() - start, hash(last)
