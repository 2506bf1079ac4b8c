"""`pykernels check`: do this machine's GPUs copy correctly, and fast enough?"""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace

import pykernels as pk
from pykernels.cli.bench import copies, plan
from pykernels.cli.bench.display import Display
from pykernels.cli.bench.race import race
from pykernels.cli.bench.session import Session
from pykernels.cli.check.link import Link, read_link
from pykernels.cli.common import outputs, system, units
from pykernels.cli.common.errors import ExitCode, NoGpuError, UsageError, expected, one_line

FORMAT = "pykernels-check"
VERSION = 1
PLAN = replace(plan.QUICK, min_rounds=7)
ROUTES = (copies.UPLOAD, copies.DOWNLOAD, copies.PINNED_UPLOAD, copies.PINNED_DOWNLOAD)
# With several devices, the first of these that any has is the exit code.
BY_SEVERITY = (ExitCode.WRONG_BYTES, ExitCode.FAILED, ExitCode.TOO_SLOW, ExitCode.OK)


@dataclass
class Verdict:
    device: int
    name: str | None = None
    pci_bus_id: str | None = None
    link: Link = field(default_factory=lambda: Link(None, None, None, None))
    copy_bytes: int | None = None
    gbps: dict[str, float] = field(default_factory=dict)
    exit_code: ExitCode = ExitCode.OK
    problem: str | None = None


def check(*, device: int | None, min_gbps: float | None, json_file: str | None) -> ExitCode:
    """Checks one device, or all if `device` is None."""
    if json_file is not None:
        outputs.check_writable(json_file)
    if (backend := pk.backend()) != "cuda":
        raise NoGpuError(f"This check needs an NVIDIA GPU, and the backend is {backend}.")
    display = Display(silent=json_file == outputs.STANDARD_OUTPUT)
    verdicts = []
    for index in range(system.device_count()) if device is None else [device]:
        verdicts.append(_judge(index, min_gbps, display))
        _show(display, backend, verdicts[-1])
    exit_code = min((verdict.exit_code for verdict in verdicts), key=BY_SEVERITY.index)
    if json_file:
        document = {
            "format": FORMAT,
            "version": VERSION,
            "backend": backend,
            "min_gbps": min_gbps,
            "passed": exit_code == ExitCode.OK,
            "exit_code": exit_code,
            "devices": [asdict(verdict) for verdict in verdicts],
        }
        outputs.write(json_file, (json.dumps(document, indent=1) + "\n").encode())
    return exit_code


def _judge(index: int, min_gbps: float | None, display: Display) -> Verdict:
    """One bad card does not keep the others from being checked."""
    verdict = Verdict(index)
    try:
        _measure(Session.open(index, PLAN, display.step), display, verdict)
    except UsageError:
        raise
    except expected() as error:
        verdict.exit_code = getattr(error, "exit_code", ExitCode.FAILED)
        verdict.problem = one_line(error)
        return verdict
    if slow := [key for key, rate in verdict.gbps.items() if rate < (min_gbps or 0)]:
        verdict.exit_code = ExitCode.TOO_SLOW
        verdict.problem = f"Below {min_gbps:g} GB/s: {', '.join(slow)}."
    return verdict


def _measure(session: Session, display: Display, verdict: Verdict) -> None:
    display.stage(f"Checking {session.device}")
    nbytes = verdict.copy_bytes = session.plan.largest
    verdict.name, verdict.pci_bus_id = session.device.name, session.device.pci_bus_id
    for route in ROUTES:
        session.progress(route.key)
        (ours,) = race(
            [copies.contender(session, session.ours, "ours", route, nbytes)], session.plan
        )
        verdict.gbps[route.key] = nbytes / ours.value / 1e9
    verdict.link = _link_under_load(session)
    session.release_memory()


def _link_under_load(session: Session) -> Link:
    src, dst = session.regions.source("pinned"), session.regions.destination("device")
    with ThreadPoolExecutor(1) as executor:
        link = executor.submit(read_link, session.device.pci_bus_id)
        while not link.done():
            session.reference.run(dst.address, src.address, src.nbytes)
    return link.result()


def _show(display: Display, backend: str, verdict: Verdict) -> None:
    card = f": {verdict.name} ({verdict.pci_bus_id})" if verdict.name else ""
    display.text(f"Backend {backend}, device {verdict.device}{card}", bold=True)
    display.text(f"PCIe link: {verdict.link}")
    if verdict.link.degraded:
        display.text("Warning: the link runs below its maximum.")
    if rows := [
        [r.title, units.number(verdict.gbps[r.key])] for r in ROUTES if r.key in verdict.gbps
    ]:
        display.grid([f"Copies of {units.size(verdict.copy_bytes or 0)}", "GB/s"], rows)
    passed = "PASS: every copy had the right bytes."
    display.text(f"FAIL: {verdict.problem}" if verdict.problem else passed, bold=True)
