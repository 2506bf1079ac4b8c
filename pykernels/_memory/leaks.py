"""Finding the blocks that a piece of code leaves behind."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .. import _native
from .._errors import Error
from .blocks import BlockInfo, live_blocks

# The driver lets go of a destroyed graph's blocks on a thread of its own, as JAX does of exports.
_GRACE_SECONDS = 0.25
_POLL_SECONDS = 0.005

_MOST_LISTED = 20  # a screenful


class LeakError(Error, AssertionError):
    """Blocks outlived a leak_check.

    Attributes:
        blocks: A BlockInfo for each, largest first.
    """

    blocks: Sequence[BlockInfo] = ()


@contextmanager
def leak_check() -> Iterator[None]:
    """Raise LeakError if blocks allocated inside, by any thread or pool, are live at the end.

    What only garbage cycles or our own copies keep is no leak. If the body raises, nothing is
    checked.
    """
    before = {(block.pointer, block.serial) for block in live_blocks(None)}

    def remaining() -> list[BlockInfo]:
        return [block for block in live_blocks(None) if (block.pointer, block.serial) not in before]

    yield
    if not remaining():
        return
    _native.finish_transfers(False)
    gc.collect()
    gc.collect()  # the end of an export can leave a cycle that the collector could not see before
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(_may_yet_go, leaked := remaining())) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if leaked:
        raise _report(leaked)


def _may_yet_go(block: BlockInfo) -> bool:
    return block.freed and not block.locked


def _report(leaked: list[BlockInfo]) -> LeakError:
    leaked = sorted(leaked, key=lambda block: -block.nbytes)
    count = "1 block" if len(leaked) == 1 else f"{len(leaked):,} blocks"
    lines = [f"{count} of {sum(block.nbytes for block in leaked):,} bytes in all leaked:"]
    lines += map(str, leaked[:_MOST_LISTED])
    if len(leaked) > _MOST_LISTED:
        lines.append(f"and {len(leaked) - _MOST_LISTED:,} more")
    error = LeakError("\n  ".join(lines))
    error.blocks = leaked
    return error
