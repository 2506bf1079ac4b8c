"""A contender in a process of its own, which answers each line of JSON with another."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from pykernels.cli.bench.isolated import MARK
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
            if MARK in line:
                return json.loads(line.partition(MARK)[2])
        status = self.process.wait()
        self.log.seek(0)
        last_words = " ".join(self.log.read().strip().splitlines()[-5:])
        raise CommandError(f"The '{self.name}' run ended with status {status}. {last_words}")


@contextlib.contextmanager
def started(
    name: str, module: str, arguments: Sequence[object], environment: Mapping[str, str]
) -> Iterator[Server]:
    """It returns at once, so that the imports of several overlap."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env={**environment, "PYTHONPATH": path},
            text=True,
            errors="replace",
        ) as process,
    ):
        try:
            yield Server(name, process, log)
        finally:
            process.kill()


def take_turns(team: Sequence[Server], rounds: int, *request: object) -> dict[str, list[Any]]:
    """Each one's answers. No two work at once, and each is first in turn."""
    answers: dict[str, list[Any]] = {server.name: [] for server in team}
    for number in range(rounds):
        for server in [*team[number % len(team) :], *team[: number % len(team)]]:
            server.send(*request)
            answers[server.name].append(server.receive())
    return answers


def together(team: Sequence[Server], *request: object) -> dict[str, Any]:
    """Each one's answer to a request that all work on at once."""
    for server in team:
        server.send(*request)
    return {server.name: server.receive() for server in team}


def serve(answer: Callable[..., object]) -> None:
    for line in sys.stdin:
        print(MARK + json.dumps(answer(*json.loads(line))), flush=True)
