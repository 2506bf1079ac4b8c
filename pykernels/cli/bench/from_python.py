"""Copies as Python users make them, against the array libraries that are installed."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import pykernels as pk
from pykernels.cli.bench import peers
from pykernels.cli.bench.peers import Library
from pykernels.cli.bench.plan import MIB
from pykernels.cli.bench.race import Sample, race, timed
from pykernels.cli.bench.regions import SLACK_BYTES, Bytes, Region
from pykernels.cli.bench.report import OURS, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units

MIDDLE_SIZE = 16 * MIB

# Makes one checked copy of that many bytes.
Trial = Callable[[int], Sample]


def _uploads(session: Session, library: Library) -> dict[str, Trial]:
    regions = session.regions

    def trial(name: str, nbytes: int) -> Sample:
        _, start = regions.offsets(None, regions.source("pageable"), nbytes)
        array = regions.data[start : start + nbytes]
        result, sample = timed(lambda: library.uploads[name](array), library.synchronize)
        regions.verify(f"{name}, to the device", "device", library.address(result), start, nbytes)
        return sample

    return {name: functools.partial(trial, name) for name in library.uploads}


def _downloads(session: Session, library: Library) -> dict[str, Trial]:
    regions = session.regions

    @functools.cache
    def source() -> tuple[Any, Region]:
        nbytes = session.plan.largest + SLACK_BYTES
        array = library.empty(nbytes)
        return array, regions.load(Region(library.address(array), nbytes, array))

    def trial(name: str, nbytes: int) -> Sample:
        array, region = source()
        _, start = regions.offsets(None, region, nbytes)
        view = array[start : start + nbytes]
        result, sample = timed(lambda: library.downloads[name](view), library.synchronize)
        regions.verify(f"{name}, to a new array", "pageable", result.ctypes.data, start, nbytes)
        return sample

    return {name: functools.partial(trial, name) for name in library.downloads}


def _host_copy(
    session: Session, name: str, copy: Callable[[Bytes, Bytes], object], nbytes: int
) -> Sample:
    regions = session.regions
    to, start = regions.offsets("pageable", regions.source("pageable"), nbytes)
    dst, src = regions.output[to : to + nbytes], regions.data[start : start + nbytes]
    _, sample = timed(lambda: copy(dst, src))
    regions.verify(f"{name}, between arrays", "pageable", dst.ctypes.data, start, nbytes)
    return sample


def _table(session: Session, key: str, title: str, trials: dict[str, Trial]) -> Table:
    rows = []
    for nbytes in sorted({min(MIDDLE_SIZE, session.plan.largest), session.plan.largest}):
        session.progress(f"{key}, {units.size(nbytes)}")
        contenders = [
            peers.contender(session, name, functools.partial(trial, nbytes))
            for name, trial in trials.items()
        ]
        rows.append(Row(units.size(nbytes), race(contenders, session.plan), nbytes))
    return Table(key, title, "seconds", rows)


def arrays(session: Session) -> Iterator[Table]:
    libraries = [peers.ours(), *peers.installed(session)]
    for key, title, make in (
        ("to_device", "pk.to_device(array), allocation included", _uploads),
        ("to_numpy", "buffer.to_numpy() into a new array", _downloads),
    ):
        trials = {name: t for library in libraries for name, t in make(session, library).items()}
        yield _table(session, key, title, trials)
    copiers: dict[str, Callable[[Bytes, Bytes], object]] = {OURS: pk.copy, "np.copyto": np.copyto}
    trials = {name: functools.partial(_host_copy, session, name, c) for name, c in copiers.items()}
    yield _table(session, "copy", "pk.copy between NumPy arrays", trials)
