"""A contender in a process of its own, which holds one object.

A request is a line of JSON that names a method and its arguments, and the answer is another.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from pykernels.cli.bench import serving
from pykernels.cli.common.errors import CommandError


@dataclass(frozen=True)
class Server:
    name: str
    process: "subprocess.Popen[str]"
    log: IO[str]

    def send(self, *request: object) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # receive says why
            os.write(self.process.stdin.fileno(), f"{json.dumps(request)}\n".encode())

    def receive(self) -> Any:
        assert self.process.stdout
        for line in self.process.stdout:
            if serving.MARK in line:
                return json.loads(line.partition(serving.MARK)[2])
        status = self.process.wait()
        self.log.seek(0)
        last_words = " ".join(self.log.read().strip().splitlines()[-5:])
        raise CommandError(f"The '{self.name}' run ended with status {status}. {last_words}")

    def ask(self, *request: object) -> Any:
        self.send(*request)
        return self.receive()


@contextlib.contextmanager
def started(
    name: str,
    worker: str,
    arguments: Sequence[object],
    environment: Mapping[str, str],
    *,
    one_core: bool = False,
    first: Path | None = None,
    launcher: Sequence[str] = (),
) -> Iterator[Server]:
    """Returns at once, so that the imports of several overlap.

    `worker` is "module:Class". `first` goes ahead of our own path, and `launcher` is a command that
    becomes the one that follows it.
    """
    path = os.pathsep.join(map(os.path.abspath, [str(first), *sys.path] if first else sys.path))
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [*launcher, sys.executable, "-P", serving.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env={**environment, "PYTHONPATH": path},
            text=True,
            errors="replace",
        ) as process,
    ):
        try:
            if one_core:  # not the first, which tends to serve the interrupts
                os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})
            server = Server(name, process, log)
            server.send(worker, *arguments)  # it imports nothing and starts no thread before this
            yield server
        finally:
            process.kill()


def take_turns(team: Sequence[Server], rounds: int, *request: object) -> dict[str, list[Any]]:
    """Each one's answers. No two work at once, and each is first in turn."""
    answers: dict[str, list[Any]] = {server.name: [] for server in team}
    for number in range(rounds):
        for server in [*team[number % len(team) :], *team[: number % len(team)]]:
            answers[server.name].append(server.ask(*request))
    return answers


def together(team: Sequence[Server], *request: object) -> dict[str, Any]:
    """Each one's answer to a request that all work on at once."""
    for server in team:
        server.send(*request)
    return {server.name: server.receive() for server in team}
