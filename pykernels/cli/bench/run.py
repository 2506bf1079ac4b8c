"""One run of a benchmark: it chooses the sections, measures them, and writes the results."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pykernels as pk
from pykernels.cli.bench import plan, plot
from pykernels.cli.bench.display import Display
from pykernels.cli.bench.report import Report
from pykernels.cli.bench.sections import Section
from pykernels.cli.bench.session import Session
from pykernels.cli.common import images, outputs, system, units
from pykernels.cli.common.errors import (
    CommandError,
    NoGpuError,
    UsageError,
    WrongBytesError,
    expected,
    one_line,
)
from pykernels.cli.common.trace.reader import read_trace


def bench(
    *,
    sections: Sequence[Section],
    device: int,
    quick: bool,
    only: Sequence[str],
    json_file: str | None,
    plot_file: str | None,
    traces: Sequence[Path] = (),
) -> None:
    started = time.monotonic()
    files = [name for name in (json_file, plot_file) if name is not None]
    if len(set(map(os.path.realpath, files))) < len(files):
        raise UsageError("The JSON and the plot cannot go to the same file.")
    for name in files:
        outputs.check_writable(name)
    for path in traces:
        read_trace(path)  # a bad one is refused before anything is measured
    image_format = "" if plot_file is None else images.check_possible(plot_file)

    display = Display(silent=json_file == outputs.STANDARD_OUTPUT)
    wanted = replace(plan.QUICK if quick else plan.FULL, traces=tuple(map(Path, traces)))
    session = Session.open(device, wanted, display.step)
    chosen = _choose(session, sections, quick, only)
    report = Report(_describe(session, quick), notes=session.notes)
    if session.plan.region_bytes < wanted.region_bytes:
        session.note(f"Free memory limits copies to {units.size(session.plan.largest)}.")
    _introduce(display, session, report)
    try:
        _measure(display, session, chosen, report)
    finally:
        display.clear()

    display.text()
    for note in report.notes:
        display.text(note)
    if not report.failures:
        display.text(
            "Every copy and block checked for these figures was right. "
            f"Took {time.monotonic() - started:.0f} s."
        )
    text = report.dumps()
    if json_file and report.tables:
        outputs.write(json_file, text.encode())
    if plot_file and report.tables:
        outputs.write(plot_file, plot.draw(Report.loads(text), image_format))
    if report.failures:
        raise CommandError(" ".join(report.failures))


def _choose(
    session: Session, sections: Sequence[Section], quick: bool, only: Sequence[str]
) -> list[Section]:
    possible = [section for section in sections if session.gpu or not section.gpu]
    if not only:
        asked_for = "traces" if session.plan.traces else None
        return [s for s in possible if s.quick or not quick or s.name == asked_for]
    for name in only:
        if all(section.name != name for section in possible):
            raise NoGpuError(f"Section '{name}' needs a GPU, and the backend is {pk.backend()}.")
    return [section for section in possible if section.name in only]


def _describe(session: Session, quick: bool) -> dict[str, Any]:
    return {
        "backend": pk.backend(),
        "device": session.device.index,
        "device_name": session.device.name,
        "driver_version": session.device.driver_version,
        "cpu": system.cpu_name(),
        "cores": system.core_count(),
        "threads": system.thread_count(),
        "pykernels": pk.__version__,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "quick": quick,
        "region_bytes": session.plan.region_bytes,
    }


def _introduce(display: Display, session: Session, report: Report) -> None:
    display.text(report.headline(), bold=True)
    display.text("Host: {cpu}; cores: {cores}; copy threads: {threads}".format_map(report.machine))
    display.text(
        "The baseline is the driver's own call; a copy's limit is its pinned rate."
        if session.gpu
        else "No GPU is in use: this is host memory, against memcpy, malloc and NumPy."
    )
    display.text(
        f"Medians, on {units.size(session.plan.region_bytes)} of random data. "
        "A ratio above 1x means that pykernels is faster. Cores are CPU time over wall time."
    )


def _measure(display: Display, session: Session, sections: list[Section], report: Report) -> None:
    """Wrong bytes end the run. After any other failure the remaining sections still count."""
    for number, section in enumerate(sections, 1):
        display.stage(f"[{number}/{len(sections)}] {section.name}: {section.summary}")
        if missing := [package for package in section.needs if not find_spec(package)]:
            session.note(f"{missing[0]} is not installed, so '{section.name}' is left out.")
            continue
        try:
            for table in section.measure(session):
                report.tables.append(table)
                display.table(table)
        except (WrongBytesError, BrokenPipeError):
            raise
        except expected() as error:
            report.failures.append(f"Section '{section.name}' failed: {one_line(error)}")
