"""Runs a section in a fresh process, which reports back in lines of JSON."""

import importlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

from pykernels.cli.bench.plan import Plan
from pykernels.cli.bench.processes import python_process
from pykernels.cli.bench.report import Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import EXPECTED, CommandError, WrongBytesError, one_line

Measure = Callable[[Session], Iterator[Table]]

# Sets our lines apart from whatever a driver or a library prints.
MARK = "pykernels-bench "


def in_fresh_process(measure: Measure, *, one_core: bool = False) -> Measure:
    """`measure` must be a function at the top level of its module."""

    def run(session: Session) -> Iterator[Table]:
        session.release_memory()
        fields = asdict(replace(session.plan, traces=()))  # no such section replays any
        request = [measure.__module__, measure.__name__, session.device.index, fields]
        cores = os.sched_getaffinity(0)
        # The first core tends to serve the interrupts.
        cores = {max(cores)} if one_core else cores
        with (
            tempfile.TemporaryFile("w+", errors="replace") as log,
            python_process(["-m", __name__, json.dumps(request)], cores, log) as child,
        ):
            assert child.stdout
            for line in child.stdout:
                if MARK in line:
                    yield from _receive(session, *json.loads(line.partition(MARK)[2]))
            if status := child.wait():
                log.seek(0)
                last_words = log.read().strip().rpartition("\n")[2]
                raise CommandError(f"Its process ended with status {status}. {last_words}")

    return run


def _receive(session: Session, kind: str, text: str) -> Iterator[Table]:
    if kind == "table":
        yield Table.from_dict(json.loads(text))
    elif kind == "progress":
        session.progress(text)
    elif kind == "note":
        session.note(text)
    else:
        raise (WrongBytesError if kind == WrongBytesError.__name__ else CommandError)(text)


def _send(kind: str, text: str) -> None:
    # If the parent has died, this raises, and so ends the child.
    print(MARK + json.dumps([kind, text]), flush=True)


def _serve(module: str, function: str, device: int, plan: Plan) -> None:
    try:
        session = Session.open(device, plan, lambda text: _send("progress", text))
        for table in getattr(importlib.import_module(module), function)(session):
            _send("table", json.dumps(table.to_dict()))
        for note in session.notes:
            _send("note", note)
    except EXPECTED as error:
        _send(type(error).__name__, one_line(error))


if __name__ == "__main__":
    module_name, function_name, device_index, fields = json.loads(sys.argv[1])
    _serve(module_name, function_name, device_index, Plan(**fields))
