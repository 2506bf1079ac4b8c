"""What the sweep's tables of calls are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# The shape of the float32 operand `x`. None is a multiple of a warp, a tile or a page.
Shape = tuple[int, int]
SMALL = (23, 89)  # 8 KB
MIDDLING = (601, 523)  # 1.3 MB
LARGE = (2503, 2591)  # 26 MB
# Work within a device must outgrow its L2 cache, which is 50 MB on an H100.
HUGE = (5903, 5939)  # 140 MB
RESNET = (5003, 5107)  # 102 MB, as ResNet-50's weights

ONCE = (SMALL,)
ENDS = (SMALL, LARGE)
EACH = (SMALL, MIDDLING, LARGE)
ON_DEVICE = (SMALL, MIDDLING, HUGE)
# For calls that take each row as an item.
LISTS = ((7, 293), (1000, 1021))
GROWING = ((1000, 2), (100_000, 2))

# Where our statement runs: in Python, as calls from C, or in a process that has our plug-ins.
Route = Literal["python", "c", "plug-in"]


@dataclass(frozen=True)
class Case:
    """Statements over the names of operands.py, all of which give the same result and guarantee.

    A statement's result is the destination that it names, or else the value that it leaves in
    `result`, or else that of its last expression.
    """

    label: str
    ours: str
    peers: Sequence[str]
    want: str | None = None  # the right result, by NumPy; None for a call that gives no data
    shapes: Sequence[Shape] = ONCE
    route: Route = "python"
