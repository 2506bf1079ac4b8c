"""The `suspend` section."""

import contextlib
import importlib.util
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pykernels.cli.bench import servers
from pykernels.cli.bench.plan import GIB
from pykernels.cli.bench.race import Sample, figure_of
from pykernels.cli.bench.report import OURS, Figure, Role, Row, Table
from pykernels.cli.bench.servers import Server
from pykernels.cli.bench.session import Session
from pykernels.cli.common import system, units
from pykernels.cli.common.errors import WrongBytesError

SAVER, BY_HAND = "torch_memory_saver", "pinned by hand"
ROLES: dict[str, Role] = {OURS: "ours", SAVER: "baseline", BY_HAND: "limit"}
# The first round is a warm-up, except for the one that takes many seconds and has nothing to warm.
ROUNDS = {OURS: 4, SAVER: 1, BY_HAND: 4}


def measure(session: Session) -> Iterator[Table]:
    session.release_memory()
    names = [name for name in ROLES if name != SAVER or importlib.util.find_spec(SAVER)]
    if SAVER not in names:
        session.note(f"{SAVER} is not installed, so it is left out.")
    device = session.device.index
    free = min(system.select_device(device).free_bytes, system.available_host_bytes())
    nbytes = min(8 * session.plan.region_bytes, free // 4 // GIB * GIB or GIB // 4)
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with contextlib.ExitStack() as stack:
        worker = "benchmarks.with_torch.sleepers:Sleeper"
        starts = (
            servers.started(name, worker, [name, device, nbytes], os.environ) for name in names
        )
        team = list(map(stack.enter_context, starts))
        servers.together(team, "fill")
        for number in range(max(ROUNDS.values())):
            for server in (server for server in team if number < ROUNDS[server.name]):
                session.progress(server.name)
                measured = _round(server, device, nbytes)
                for case in measured if number or ROUNDS[server.name] == 1 else ():
                    found[case][server.name].append(measured[case])

    def figures(case: str) -> list[Figure]:
        return [figure_of(n, ROLES[n], list(map(Sample, found[case][n]))) for n in names]

    rows = [Row(step, figures(step), nbytes) for step in ("suspend", "resume")]
    yield Table("suspend/time", f"Suspending {units.size(nbytes)} of tensors", "seconds", rows)
    # These shares are at or near zero, so a ratio of two of them would be noise.
    rows = [
        Row(case, [f if f.role == "ours" else replace(f, role="other") for f in figures(case)])
        for case in ("device, suspended", "host, resumed")
    ]
    yield Table("suspend/held", "Memory still held, as a share of that", "ratio", rows)


def _round(server: Server, device: int, nbytes: int) -> dict[str, float]:
    server.ask("fill")
    before = system.select_device(device).free_bytes
    suspend = server.ask("time", "suspend")
    freed = system.select_device(device).free_bytes - before  # as this other process sees it
    resume = server.ask("time", "resume")
    right, grown = server.ask("check")
    if not right:
        raise WrongBytesError(f"Tensors came back with other values under {server.name}.")
    held = {
        "device, suspended": max(1 - freed / nbytes, 0),
        "host, resumed": max(grown / nbytes, 0),
    }
    return {"suspend": suspend, "resume": resume, **held}
