"""The `jobs` section. Each column has one process for all its jobs, and the columns take turns."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.installations import PLAIN, THIS, Installation
from pykernels.cli.bench import servers
from pykernels.cli.bench.race import Sample, figure_of
from pykernels.cli.bench.report import Role, Row, Table, with_mean
from pykernels.cli.bench.session import Session
from pykernels.cli.common import preload
from pykernels.cli.common.errors import CommandError, WrongBytesError, one_line

WORKER = "benchmarks.jobs.worker:Worker"
# The label of each function in `programs`. The epoch is first: if other work has left a large hole
# in the C heap, its batches reuse that, and it takes a sixth less whatever copies them.
PYTHON_JOBS = {
    "a training epoch": "epoch",
    "from_pretrained": "load",
    "save_pretrained": "save",
    "torch.save and resume": "resume",
    "offloaded generation": "offload",
    "embeddings to NumPy": "embed",
    "a CuPy pipeline": "frames",
}
FIRST_WITH_MODEL = "load"
SOLVER = "a C++ loop"
# A host's speed swings from one moment to the next, so a median needs many rounds. A job stops
# early once it has taken this long for each column, or a slow disk would stretch it without end.
MAX_ROUNDS, ENOUGH_SECONDS = 12, 10.0
SETTINGS = {"HF_HUB_OFFLINE": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}  # for results that repeat


class _Column:
    """A worker that is started again if it has died. With no installation it runs plain."""

    def __init__(
        self, stack: contextlib.ExitStack, under: Installation | None, arguments: Sequence[str]
    ) -> None:
        self.name = under.name if under else PLAIN
        self.role: Role = under.role if under else "baseline"
        self._stack, self._under, self._arguments = stack, under, arguments
        self._server = self._start()

    def _start(self) -> servers.Server:
        under, environment = self._under, preload.without_us(os.environ) | SETTINGS
        start = servers.started(
            self.name,
            WORKER,
            self._arguments,
            environment,
            first=under.folder if under else None,
            launcher=[sys.executable, "-P", "-m", "pykernels", "run", "--"] if under else [],
        )
        return self._stack.enter_context(start)

    def send(self, *request: object) -> None:
        if self._server.process.returncode is not None:
            self._server = self._start()
        self._server.send(*request)

    def receive(self) -> Any:
        return self._server.receive()

    def outcome(self) -> dict[str, Any]:
        try:
            return dict(self.receive())
        except CommandError as error:
            return {"error": one_line(error)}


def _compile_solver(session: Session, folder: str, failures: list[str]) -> dict[str, str]:
    if not (session.gpu and shutil.which("nvcc")):
        session.note(f"Without nvcc and a GPU, {SOLVER} is left out.")
        return {}
    program, source = os.path.join(folder, "solver"), Path(__file__).with_name("solver.cu")
    command = ["nvcc", "-O2", "-std=c++17", "-arch=native", str(source), "-o", program]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        failures.append(f"nvcc failed: {done.stderr.strip()}")
        return {}
    return {SOLVER: program}


def _started(session: Session, columns: list[_Column]) -> list[_Column]:
    """Another installation may have no `run`. It is then left out."""
    able = []
    for column in columns:
        try:
            column.send("preload")
            session.note(f"In `jobs`, {column.name} preloads {column.receive() or 'nothing'}.")
            able.append(column)
        except CommandError as error:
            if column.role != "other":
                raise
            session.note(one_line(error))
    return able


def _outcomes(columns: list[_Column], job: str) -> dict[_Column, list[dict[str, Any]]]:
    """The first of each column's is a warm-up, which all make at once. A failure is its last."""
    for column in columns:
        column.send("run", job)
    found = {column: [column.outcome()] for column in columns}
    start = time.monotonic()
    for number in range(MAX_ROUNDS):
        if number and time.monotonic() - start > ENOUGH_SECONDS * len(columns):
            break
        first = number % len(columns)
        for column in columns[first:] + columns[:first]:
            if "cost" in found[column][-1]:
                column.send("run", job)
                found[column].append(column.outcome())
    return found


def with_and_without(session: Session, beside: Sequence[Installation] = ()) -> Iterator[Table]:
    """A job that fails or differs is left out of the table, and is an error after it."""
    session.release_memory()
    device = f"cuda:{session.device.index}" if session.gpu else "cpu"
    rows, failures, wrong = [], list[str](), []
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="pykernels-"))
        session.progress("starting")
        columns = [_Column(stack, under, [device, folder]) for under in (None, THIS, *beside)]
        jobs = PYTHON_JOBS | _compile_solver(session, folder, failures)
        columns = _started(session, columns)
        for label, job in jobs.items():
            session.progress(label)
            if job == FIRST_WITH_MODEL:
                columns[0].send("make_model")
                if reason := columns[0].receive():
                    failures.append(f"The model could not be made: {reason}.")
            outcomes = _outcomes(columns, job)
            if package := outcomes[columns[0]][0].get("missing"):
                session.note(f"{package} is not installed, so {label} is left out.")
                continue
            digests, figures = {}, []
            for column, found in outcomes.items():
                if "cost" in found[-1]:
                    digests[column.name] = {outcome["digest"] for outcome in found}
                    samples = [Sample(*outcome["cost"]) for outcome in found[1:]]
                    figures.append(figure_of(column.name, column.role, samples))
                else:
                    (reason,) = found[-1].values()
                    failures.append(f"{label} failed in the column '{column.name}': {reason}.")
            expected = digests.get(PLAIN, set())
            if len(expected) > 1:
                failures.append(f"{label} is unchecked, since its plain runs differ.")
            elif expected and (names := [n for n in digests if digests[n] != expected]):
                wrong.append(f"WRONG RESULTS from {label} under {' and '.join(names)}.")
                continue
            if expected:
                rows.append(Row(label, figures))
    if rows:
        yield Table(
            "jobs", "Whole jobs, plain and under `pykernels run`", "seconds", with_mean(rows)
        )
    if wrong or failures:
        raise (WrongBytesError if wrong else CommandError)(" ".join(wrong + failures))
