"""Runs a section in a fresh process."""

import os
import pkgutil
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from pykernels.cli.bench import servers
from pykernels.cli.bench.plan import Plan
from pykernels.cli.bench.report import Table
from pykernels.cli.bench.sections import Measure
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import WrongBytesError


def in_fresh_process(function: str, *, one_core: bool = False) -> Measure:
    """`function` is "module:name", and only that process imports it."""

    def run(session: Session) -> Iterator[Table]:
        session.release_memory()
        plan = asdict(replace(session.plan, traces=()))  # no such section replays any
        start = function, f"{__name__}:Worker", (), os.environ
        with servers.started(*start, one_core=one_core) as server:
            answer = server.ask("measure", function, session.device.index, plan)
        if "wrong" in answer:
            raise WrongBytesError(answer["wrong"])
        for note in answer["notes"]:
            session.note(note)
        yield from map(Table.from_dict, answer["tables"])

    return run


class Worker:
    def measure(self, function: str, device: int, plan: dict[str, Any]) -> dict[str, Any]:
        session = Session.open(device, Plan(**plan), lambda _: None)
        try:
            tables = [table.to_dict() for table in pkgutil.resolve_name(function)(session)]
        except WrongBytesError as error:
            return {"wrong": str(error)}
        return {"tables": tables, "notes": session.notes}
