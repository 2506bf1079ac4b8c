"""Making and dropping an array from Python, against the libraries that are installed."""

import contextlib
import functools
import importlib
import sys
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import pykernels as pk
from pykernels.cli.bench import peers
from pykernels.cli.bench.heap import check_blocks
from pykernels.cli.bench.plan import KIB, MIB, Plan
from pykernels.cli.bench.race import Sample, race
from pykernels.cli.bench.report import OURS, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units

SMALL_BYTES, LARGE_BYTES = 4 * KIB, 4 * MIB
CHECKED_BLOCKS = 4
RMM_POOL_BYTES = 2 * CHECKED_BLOCKS * LARGE_BYTES
# Calls between looks at the clock: enough to hide their cost.
MAX_CALLS = 512
# Beside a busy thread, a batch must span several turns at the GIL to get its true share.
BUSY_BATCH_TURNS = 8


@dataclass(frozen=True)
class Maker:
    """An expression for `n` bytes, compiled into the timing loop so that no wrapper is timed."""

    name: str
    version: str
    label: str
    expression: str
    names: dict[str, Any]
    address: Callable[[Any], int]


def _like_numpy(
    name: str, label: str, module: Any, uint8: object, address: Callable[[Any], int]
) -> Maker:
    names = {"empty": module.empty, "uint8": uint8}
    version = getattr(module, "__version__", "")
    return Maker(name, version, label, "empty(n, uint8)", names, address)


def _numpy(numpy: Any, device: int) -> Maker:
    return _like_numpy("NumPy", "np.empty", numpy, numpy.uint8, lambda array: array.ctypes.data)


def _cupy(cupy: Any, device: int) -> Maker:
    cupy.cuda.Device(device).use()
    return _like_numpy("CuPy", "cupy.empty", cupy, cupy.uint8, lambda array: array.data.ptr)


def _torch(torch: Any, device: int) -> Maker:
    names = {"empty": torch.empty, "uint8": torch.uint8, "gpu": torch.device("cuda", device)}
    torch.cuda.set_device(names["gpu"])
    expression = "empty(n, dtype=uint8, device=gpu)"
    return Maker(
        "torch", torch.__version__, "torch.empty", expression, names, torch.Tensor.data_ptr
    )


def _rmm(rmm: Any, device: int) -> Maker:
    pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), initial_pool_size=RMM_POOL_BYTES)
    rmm.mr.set_current_device_resource(pool)
    # On the default stream, every DeviceBuffer would synchronize.
    stream = importlib.import_module("rmm.pylibrmm.stream").Stream()
    names = {"DeviceBuffer": rmm.DeviceBuffer, "stream": stream}
    expression = "DeviceBuffer(size=n, stream=stream)"
    return Maker("RMM", rmm.__version__, "RMM pool", expression, names, lambda buffer: buffer.ptr)


def _batch(maker: Maker, nbytes: int, seconds: float) -> Sample:
    """Bounded by time and not by count: a call that drops the GIL can take milliseconds."""
    names = {**maker.names, "n": nbytes}
    timer = timeit.Timer(maker.expression, globals=names)
    calls, start = 0, time.perf_counter()
    while True:
        count = min(calls + 1, MAX_CALLS)
        timer.timeit(count)
        calls += count
        if (elapsed := time.perf_counter() - start) >= seconds:
            return Sample(elapsed / calls)


def _checked_batch(maker: Maker, nbytes: int, seconds: float) -> Sample:
    sample = _batch(maker, nbytes, seconds)
    live = [eval(maker.expression, {**maker.names, "n": nbytes}) for _ in range(CHECKED_BLOCKS)]
    check_blocks(maker.label, np.array([(maker.address(a), nbytes) for a in live], np.uint64))
    return sample


@contextlib.contextmanager
def _busy_thread() -> Iterator[None]:
    done = threading.Event()

    def spin() -> None:
        while not done.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def empty_and_drop(session: Session) -> Iterator[Table]:
    adapters: dict[str, Callable[[Any, int], Maker]]
    adapters = {"torch": _torch, "cupy": _cupy} if session.gpu else {"numpy": _numpy}
    if session.gpu and session.plan.thorough:
        adapters["rmm"] = _rmm
    ours = _like_numpy(OURS, OURS, pk, np.uint8, lambda buffer: buffer.pointer)
    makers = [ours, *peers.load(session, adapters)]

    def row(
        case: str, nbytes: int, plan: Plan, batch: Callable[[Maker, int, float], Sample]
    ) -> Row:
        session.progress(case)
        trials = {m.label: functools.partial(batch, m, nbytes, plan.batch_seconds) for m in makers}
        return Row(case, race([peers.contender(session, *t) for t in trials.items()], plan))

    rows = [row(units.size(n), n, session.plan, _checked_batch) for n in (SMALL_BYTES, LARGE_BYTES)]
    if session.plan.thorough:
        busy = replace(session.plan, batch_seconds=BUSY_BATCH_TURNS * sys.getswitchinterval())
        with _busy_thread():
            rows.append(row(f"{units.size(SMALL_BYTES)}, busy thread", SMALL_BYTES, busy, _batch))
    yield Table("empty", "pk.empty + drop", "seconds", rows)
