"""The `files` section."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import pykernels as pk
from benchmarks.arrays.files import map_afresh
from benchmarks.checkpoints import loaders
from pykernels.cli.bench import native, servers
from pykernels.cli.bench.plan import GIB
from pykernels.cli.bench.race import Sample, figure_of
from pykernels.cli.bench.report import OURS, Figure, Row, Table
from pykernels.cli.bench.servers import Server
from pykernels.cli.bench.session import Session
from pykernels.cli.common import system, units
from pykernels.cli.common.errors import CommandError, WrongBytesError, one_line

# Nine layers of a transformer, in float16: 81 tensors and 3.9 GB.
WIDTH, LAYERS = 4096, 9
SMALL_COUNT, SMALL_SHAPE = 10_000, (128, 256)
SLOW_ROUNDS = 3
TMPFS = "/dev/shm"
# On the device, each loader holds its libraries, both files twice (the right bytes and those
# loaded), and the room to compare a part.
FIXED_BYTES, SCALED_BYTES = GIB, 10 * GIB
SMALLEST_SCALE = 1 / 256


def scale_for(free_bytes: int) -> float:
    """Return the share of the full sizes at which all the loaders fit on the device together."""
    each = free_bytes / len(loaders.LOADERS) - FIXED_BYTES
    return min(max(each / SCALED_BYTES, SMALLEST_SCALE), 1)


def _write(path: str, shapes: Sequence[tuple[int, ...]]) -> int:
    sizes = [int(np.prod(shape)) for shape in shapes]
    noise = np.empty(sum(sizes), np.float16)
    native.fill_random(noise.ctypes.data, noise.nbytes)
    parts = zip(np.split(noise, np.cumsum(sizes)[:-1]), shapes, strict=True)
    pk.save(path, {f"t{i:05}": part.reshape(shape) for i, (part, shape) in enumerate(parts)})
    return noise.nbytes


def _drop_from_cache(path: str) -> None:
    with open(path, "rb") as file:
        map_afresh(file, np.broadcast_to(np.uint8(0), os.path.getsize(path)), cold=True)


def _row(case: str, nbytes: int, answers: dict[str, list[Any]], *others: Figure) -> Row:
    figures = []
    for name, seconds in answers.items():
        if None in seconds:
            raise WrongBytesError(f"'{case}' gave wrong bytes with {name}.")
        samples = list(map(Sample, seconds))
        figures.append(figure_of(name, "ours" if name.startswith(OURS) else "baseline", samples))
    return Row(case, [*figures, *others], nbytes)


def load_and_save(session: Session) -> Iterator[Table]:
    session.release_memory()
    scale = min(1, session.plan.region_bytes / 2**31)
    if session.gpu:
        scale = min(scale, scale_for(system.select_device(session.device.index).free_bytes))
    width = int(WIDTH * scale**0.5) // 8 * 8
    layer = [(width,)] * 2 + [(width, width)] * 4 + [(3 * width, width)] * 3
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="pykernels-"))
        if shutil.disk_usage(folder).free < 12e9 * scale:
            raise CommandError(f"It needs {12 * scale:.1f} GB in {folder}; set TMPDIR.")
        large, small = (os.path.join(folder, f"{name}.safetensors") for name in ("large", "small"))
        session.progress("writing the files")
        nbytes = _write(large, layer * LAYERS)
        small_bytes = _write(small, [SMALL_SHAPE] * int(SMALL_COUNT * scale))
        team = _start(session, stack, large, small)
        rounds, size = session.plan.min_rounds, units.size(nbytes)
        rows = [_row(f"{size}, first", nbytes, _first(session, team, large))]
        rows.append(_row(f"{size}, warm", nbytes, servers.take_turns(team, rounds, "load", large)))
        servers.together(team, "load", small)
        answers = servers.take_turns(team, rounds, "load", small)
        rows.append(_row(f"{int(SMALL_COUNT * scale):,} of 64 KiB", small_bytes, answers))
        yield Table("files/load", "Loading a checkpoint in the page cache", "seconds", rows)
        savers = [server for server in team if server.name in (OURS, "safetensors")]
        rows = [_save(savers, large, folder, "disk", nbytes)]
        if shutil.disk_usage(TMPFS).free > 2 * nbytes:
            in_memory = stack.enter_context(tempfile.TemporaryDirectory(dir=TMPFS))
            rows.append(_save(savers, large, in_memory, "tmpfs", nbytes))
        yield Table("files/save", "Saving it, flushed", "seconds", rows)
        for peer in team[1:]:  # a mapping of theirs would keep the file in the cache
            peer.process.kill()
            peer.process.wait()
        try:
            yield Table(
                "files/cold", "Loading it from disk", "seconds", [_cold(team[0], large, nbytes)]
            )
        except OSError as error:
            session.note(f"Cold loads are left out: {one_line(error)}.")


def _start(session: Session, stack: contextlib.ExitStack, *paths: str) -> list[Server]:
    session.progress("starting the loaders")
    device = f"cuda:{session.device.index}" if session.gpu else "cpu"
    names = list(loaders.LOADERS) if session.gpu else [OURS, "safetensors"]
    starts = (
        servers.started(n, f"{loaders.__name__}:Loader", [n, device], os.environ) for n in names
    )
    team = list(map(stack.enter_context, starts))
    reasons = servers.together(team, "start", *paths)
    for name, reason in reasons.items():
        if reason and name.startswith(OURS):
            raise CommandError(reason)
        if reason:
            session.note(f"{name} is left out: {reason}")
    return [server for server in team if not reasons[server.name]]


def _first(session: Session, team: list[Server], path: str) -> dict[str, list[Any]]:
    """A peer that fails here leaves the team."""
    answers: dict[str, list[Any]] = {}
    for server in list(team):
        try:
            answers |= servers.take_turns([server], 1, "load", path)
        except CommandError as error:
            if server.name.startswith(OURS):
                raise
            session.note(str(error))
            team.remove(server)
    return answers


def _save(savers: list[Server], source: str, folder: str, case: str, nbytes: int) -> Row:
    """The others take several seconds, and so get one round."""
    request = "save", source, os.path.join(folder, "saved.safetensors")
    answers = servers.take_turns(savers[:1], SLOW_ROUNDS, *request)
    return _row(
        case, nbytes, answers | (servers.take_turns(savers[1:], 1, *request) if savers[1:] else {})
    )


def _cold(ours: Server, path: str, nbytes: int) -> Row:
    direct, loads = [], []
    for _ in range(SLOW_ROUNDS):
        direct.append(Sample(loaders.read_directly(path)))
        _drop_from_cache(path)
        loads.append(ours.ask("load", path))
    return _row("cold", nbytes, {OURS: loads}, figure_of("direct reads", "limit", direct))
