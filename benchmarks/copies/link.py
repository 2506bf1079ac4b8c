"""The `link` section: copies as programs make them, as a share of the pinned rate.

Unlike in `pageable`, the pinned copies of a row are all made first. One between our downloads
changes their rate, and a program makes none.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from benchmarks.installations import PINNED, THIS, Installation
from pykernels.cli.bench import copies, servers
from pykernels.cli.bench.plan import GIB, MIB
from pykernels.cli.bench.race import Sample, figure_of, race
from pykernels.cli.bench.report import Figure, Role, Row, Table
from pykernels.cli.bench.servers import Server
from pykernels.cli.bench.session import Session
from pykernels.cli.common import system, units
from pykernels.cli.common.errors import WrongBytesError

COPIER = "benchmarks.copies.copiers:Copier"
ROUNDS = 3
DOWNLOAD_PASSES = 3
NEW_MAPPINGS = 4  # in a round, if that many fit in the span
STATE_BYTES, TENSOR_MIB = 4 * 10**9, (8, 16, 24, 32)
HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage/enabled"


@dataclass(frozen=True)
class Case:
    label: str
    pinned: copies.Route
    nbytes: int
    request: tuple[object, ...]


def _cases(span: int) -> Iterator[Case]:
    """The sizes are those for a span of 1 GiB, and shrink with it."""

    def sizes(*mib: int) -> list[int]:
        return [n * MIB * span // GIB for n in mib]

    down, up = copies.PINNED_DOWNLOAD, copies.PINNED_UPLOAD
    for n in sizes(64, 80, 256, 1024):
        yield Case("down, back to back", down, n, ("download", n, DOWNLOAD_PASSES))
    for n in sizes(2, 4, 16, 64):
        yield Case("up, each waited for", up, n, ("upload", n, span // 2 // n, True))
    for n in sizes(2, 4, 16):
        yield Case("up, in a run", up, n, ("upload", n, span // 2 // n, False))
    for n in sizes(64, 1024):
        request = "download_to_new", n, min(NEW_MAPPINGS, span // n)
        yield Case("down to new pages", down, n, request)


def _samples(what: str, answers: Sequence[Any]) -> list[Sample]:
    if not all(right for *_, right in answers):
        raise WrongBytesError(f"WRONG BYTES from {what}.")
    return [Sample(seconds, cpu_seconds) for seconds, cpu_seconds, _ in answers]


def _pinned(session: Session, route: copies.Route, nbytes: int) -> Figure:
    copier = replace(session.reference, name=PINNED)
    contender = copies.contender(session, copier, "limit", route, nbytes)
    plan = replace(session.plan, row_seconds=0)
    return race([contender], plan, max(1, plan.region_bytes // 8 // nbytes))[0]


def _figures(team: dict[Server, Role], label: str, *request: object) -> list[Figure]:
    answers = servers.take_turns(list(team), ROUNDS, *request)
    return [
        figure_of(s.name, role, _samples(f"{s.name}, {label}", answers[s.name]))
        for s, role in team.items()
    ]


def _state_table(session: Session, team: dict[Server, Role], span: int) -> Table:
    session.progress("making the state")
    cycle = [n * MIB * span // GIB for n in TENSOR_MIB]
    sizes = cycle * round(STATE_BYTES / MIB / sum(TENSOR_MIB))
    device = f"cuda:{session.device.index}" if session.gpu else "cpu"
    able = servers.together(list(team), "make_state", device, sizes)
    for name in (name for name in able if not able[name]):
        session.note(f"{name} has no pykernels.torch.")
    label = f"{units.size(sum(sizes))} in {len(sizes)} tensors"
    figures = _figures(
        {s: role for s, role in team.items() if able[s.name]}, label, "state_to_host"
    )
    pinned = _pinned(session, copies.PINNED_DOWNLOAD, max(sizes))
    limit = Figure(pinned.name, pinned.role, pinned.value * sum(sizes) / max(sizes))
    row = Row(label, [*figures, limit], sum(sizes))
    return Table("link/state", 'pkt.to(state, "cpu")', "seconds", [row])


def as_programs_copy(session: Session, beside: Sequence[Installation] = ()) -> Iterator[Table]:
    span = session.plan.largest
    with contextlib.ExitStack() as stack:
        team: dict[Server, Role] = {}
        for one in THIS, *beside:
            arguments = session.device.index, span
            start = servers.started(one.name, COPIER, arguments, os.environ, first=one.folder)
            team[stack.enter_context(start)] = one.role
        for name, library in servers.together(list(team), "ready").items():
            session.note(f"In `link`, {name} is {library}.")
        setting = system.read_field(HUGE_PAGES, r"\[(\w+)\]") or "unknown"
        session.note(f"The host's setting for transparent huge pages is '{setting}'.")
        rows = []
        for case in _cases(span):
            session.progress(label := f"{case.label}, {units.size(case.nbytes)}")
            pinned = _pinned(session, case.pinned, case.nbytes)
            rows.append(Row(label, [*_figures(team, label, *case.request), pinned], case.nbytes))
        yield Table("link", "Copies as programs make them", "seconds", rows)
        if find_spec("torch"):
            yield _state_table(session, team, span)
        else:
            session.note("torch is not installed, so it is left out.")
