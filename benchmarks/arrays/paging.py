"""The `scatter` section: pages of a cache, from random device rows to random host rows."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import pykernels as pk
from pykernels.cli.bench import native
from pykernels.cli.bench.plan import KIB
from pykernels.cli.bench.race import Contender, Sample, race, timed
from pykernels.cli.bench.report import OURS, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units
from pykernels.cli.common.errors import WrongBytesError

PAGE_BYTES = 64 * KIB
SHARE = 4  # one page in this many moves
TORCH_LINGERS_SECONDS = 0.02  # its threads spin that long after their work


def swap_out(session: Session) -> Iterator[Table]:
    import torch

    session.release_memory()
    place = torch.device("cuda", session.device.index) if session.gpu else torch.device("cpu")
    pages = max(SHARE, session.plan.largest // PAGE_BYTES)
    count, random = pages // SHARE, np.random.default_rng(0)
    contents = torch.empty(pages, PAGE_BYTES // 8, dtype=torch.int64)
    native.fill_random(contents.data_ptr(), contents.nbytes)
    cache, host = contents.to(place), torch.from_numpy(np.ones(contents.shape, np.int64))
    pinned = torch.empty_like(contents[:count], pin_memory=session.gpu)

    def by_torch(rows: Any, sources: Any) -> None:
        pinned.copy_(cache[sources.to(place)])
        host.index_copy_(0, rows, pinned)

    def contender(name: str, move: Callable[[Any, Any], None]) -> Contender:
        def run(_: int) -> Sample:
            rows, sources = (torch.from_numpy(random.permutation(pages)[:count]) for _ in range(2))
            time.sleep(TORCH_LINGERS_SECONDS if name == OURS else 0)
            sample = timed(lambda: move(rows, sources))[1]
            if not torch.equal(host[rows], contents[sources]):
                raise WrongBytesError(f"The scatter by {name} gave wrong bytes.")
            return sample

        return Contender(name, "ours" if name == OURS else "baseline", run)

    contenders = [
        contender(OURS, lambda rows, sources: pk.scatter(host, cache, rows, source_rows=sources)),
        contender("torch through pinned", by_torch),
    ]
    case = f"{count:,} of {units.size(PAGE_BYTES)}"
    row = Row(case, race(contenders, session.plan), count * PAGE_BYTES)
    yield Table("scatter", "Random device rows to random host rows", "seconds", [row])
