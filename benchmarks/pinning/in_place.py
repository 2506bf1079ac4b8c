"""An array under pk.pin, against a pinned buffer. It runs in a process that has one core."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import pykernels as pk
from pykernels.cli.bench.race import Sample, figure_of
from pykernels.cli.bench.report import OURS, Role, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import WrongBytesError

ROUNDS = 7


def _timed_copy(dst: object, src: object) -> Sample:
    start = time.perf_counter()
    pk.copy(dst, src)
    pk.synchronize()
    return Sample(time.perf_counter() - start)


def on_one_core(session: Session) -> Iterator[Table]:
    size = session.plan.largest // 4
    values = np.arange(size // 8)
    device, array = pk.empty_like(values, space="device"), values.copy()
    hosts: dict[tuple[str, Role], Any] = {
        (OURS, "ours"): array,
        ("not pinned", "baseline"): values.copy(),
        ("pinned", "limit"): np.asarray(pk.empty(values.shape, values.dtype, space="pinned")),
    }
    samples = {way: {who: list[Sample]() for who in hosts} for way in ("up", "down")}
    with pk.pin(array):
        for number in range(ROUNDS):
            for who, host in hosts.items():
                np.add(values, number, out=host)
                device[:] = 0
                pk.synchronize()
                samples["up"][who].append(_timed_copy(device, host))
                host[:] = 0
                samples["down"][who].append(_timed_copy(host, device))
                if not np.array_equal(host, values + number):
                    raise WrongBytesError(f"WRONG BYTES from the copies of '{who[0]}' memory.")
    rows = [
        Row(way, [figure_of(*who, taken) for who, taken in each.items()], values.nbytes)
        for way, each in samples.items()
    ]
    yield Table("pinning/in-place", "An array under pk.pin, on one core", "seconds", rows)
