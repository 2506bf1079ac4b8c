"""The sections. Sizes are those of a full run, and shrink with the plan's region."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

import pykernels as pk
from benchmarks.arrays import cases, files
from benchmarks.arrays.by_hand import ByHand
from benchmarks.arrays.cases import Layout
from benchmarks.arrays.contest import GPU_PEERS, Case, Contest
from benchmarks.arrays.library import REVERSED, WHOLE
from benchmarks.arrays.stock import Stock
from pykernels.cli.bench.plan import KIB, MIB
from pykernels.cli.bench.report import Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common import units
from pykernels.cli.common.errors import one_line

CASTS = (("float64", "float32"), ("float32", "float16"), ("uint8", "float32"))
WIDTHS = (1, 8, 100, 4 * KIB, 64 * KIB, MIB)
SMALL_ARRAY_BYTES = 4 * KIB
SMALL_BATCH = 64
LIST_LENGTH = 10_000
GATHERED_ROW_BYTES = 512
DIRECTIONS = (
    ("upload", "Upload of a view", cases.upload_view),
    ("download-into", "Download into a view of a host array", cases.download_into_view),
    ("download", "Download of a device view to a new array", cases.download_view),
)


def _result_bytes(session: Session) -> int:
    """256 MiB."""
    share = session.plan.region_bytes // 8
    return share if session.gpu else min(share, 32 * MIB)  # NumPy would take minutes


def _matrix(nbytes: int, dtype: str) -> tuple[int, int]:
    """The shape nearest to a square, for a size that is a power of two."""
    elements = nbytes // np.dtype(dtype).itemsize
    rows = 1 << (int(math.log2(elements)) // 2)
    return rows, elements // rows


def _columns(stop: int | None, step: int | None = None) -> tuple[slice, slice]:
    return slice(None), slice(None, stop, step)


def _each_direction(
    contest: Contest, key: str, subject: str, views: Sequence[Layout]
) -> Iterator[Table]:
    for direction, title, build in DIRECTIONS:
        rows = [contest.row(view.name, partial(build, contest, view), view.rows) for view in views]
        yield Table(f"{key}/{direction}", f"{title}, {subject}", "seconds", rows)


def layouts(session: Session) -> Iterator[Table]:
    contest, nbytes = Contest(session), _result_bytes(session)
    rows, columns = _matrix(nbytes, "float32")
    views = (
        Layout("a[:, :half]", rows, 2 * columns, np.float32, _columns(columns)),
        Layout("a[::-1]", rows, columns, np.float32, REVERSED),
        Layout("a[:, ::2]", rows, 2 * columns, np.float32, _columns(None, 2)),
    )
    subject = f"{units.size(nbytes)} of float32"
    yield from _each_direction(contest, "layouts", subject, views)

    def transposed(rows: int) -> Case:
        return cases.upload(contest, contest.stock.source((rows, columns), "float32").T, "float32")

    row = contest.row("a.T", transposed, rows)
    yield Table("layouts/transposed", f"Upload to C order, {subject}", "seconds", [row])


def casts(session: Session) -> Iterator[Table]:
    contest, nbytes = Contest(session), _result_bytes(session)

    def row(source: str, result: str) -> Row:
        rows, columns = _matrix(nbytes, result)

        def build(rows: int) -> Case:
            return cases.upload(contest, contest.stock.source((rows, columns), source), result)

        return contest.row(f"{source} to {result}", build, rows)

    title = f"Upload with a cast, {units.size(nbytes)} of result"
    yield Table("casts", title, "seconds", [row(*pair) for pair in CASTS])


def batches(session: Session) -> Iterator[Table]:
    contest, nbytes = Contest(session), _result_bytes(session)
    count = min(LIST_LENGTH, nbytes // SMALL_ARRAY_BYTES)
    label = f"{count:,} of {units.size(SMALL_ARRAY_BYTES)}"
    row = contest.row(label, partial(cases.upload_list, contest, SMALL_ARRAY_BYTES), count)
    yield Table("batches/list", "Upload of a list of arrays", "seconds", [row])

    count = nbytes // 2 // GATHERED_ROW_BYTES
    table = contest.stock.source((8 * count, GATHERED_ROW_BYTES // 4), np.float32)
    label = f"{count:,} of {units.size(GATHERED_ROW_BYTES)}"
    row = contest.row(label, partial(cases.gather, contest, table), count)
    title = f"Upload of random rows from a table of {units.size(table.nbytes)}"
    yield Table("batches/rows", title, "seconds", [row])


def transpose(session: Session) -> Iterator[Table]:
    contest, nbytes = Contest(session), _result_bytes(session)
    rows, columns = _matrix(nbytes, "float32")
    shapes = [
        ("float32", *_matrix(4 * nbytes, "float32")),
        ("float32", rows * 5 // 8 | 1, columns * 8 // 5 | 1),
        *((dtype, *_matrix(nbytes, dtype)) for dtype in ("float64", "float16", "uint8")),
    ]
    measured = [
        contest.row(f"{dtype} {m}x{n}", partial(cases.device_transpose, contest, n, dtype), m)
        for dtype, m, n in shapes
    ]
    yield Table("transpose", "Transpose on the device", "seconds", measured)


def widths(session: Session) -> Iterator[Table]:
    contest, nbytes = Contest(session), _result_bytes(session) // 8
    views = [
        Layout(
            f"rows of {units.size(width)}", nbytes // width, 2 * width, np.uint8, _columns(width)
        )
        for width in WIDTHS
        if width < nbytes // 2
    ]
    views.append(Layout("2 rows, a[:, :-1]", 2, nbytes // 2, np.uint8, _columns(-1)))
    yield from _each_direction(contest, "widths", f"{units.size(nbytes)} of uint8", views)

    rows, columns = _matrix(SMALL_ARRAY_BYTES, "float32")
    views = [
        Layout("a[:, :half]", rows, 2 * columns, np.float32, _columns(columns), SMALL_BATCH),
        Layout("dense", rows, columns, np.float32, WHOLE, SMALL_BATCH),
    ]
    yield from _each_direction(contest, "small", units.size(SMALL_ARRAY_BYTES), views)


def overlap(session: Session) -> Iterator[Table]:
    contest, nbytes = Contest(session, ()), 4 * _result_bytes(session)
    with pk.Stream() as up, pk.Stream() as down:
        build = partial(cases.both_directions, contest, (up, down))
        row = contest.row(f"{units.size(nbytes)} each way", build, nbytes)
    title = "Asynchronous pageable upload and download, together and in turn"
    yield Table("overlap", title, "seconds", [row])


def _mapped_row(session: Session, nbytes: int, *, cold: bool) -> Iterator[Row]:
    label = f"{units.size(nbytes)}, {'cold' if cold else 'warm'}"
    contents = session.data(Stock).source((nbytes // 4,), np.float32)
    try:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(files.holding(contents))
            by_hand = ByHand(stack, session.driver, file.fileno())
            # Each contender of a cold row costs seconds on a slow disk.
            contest = Contest(session, () if cold else tuple(GPU_PEERS), [by_hand])

            def build(elements: int) -> Case:
                mapped = partial(files.map_afresh, file, contents[:elements], cold=cold)
                return cases.upload(contest, contents[:elements], np.float32, mapped)

            row = contest.row(label, build, len(contents))
    except OSError as error:
        session.note(
            f"memmap leaves out '{label}', which needs a temporary file "
            f"(TMPDIR says where): {one_line(error)}."
        )
    else:
        yield row


def memmap(session: Session) -> Iterator[Table]:
    nbytes = session.plan.region_bytes
    warm = _mapped_row(session, nbytes, cold=False)
    if rows := [*warm, *_mapped_row(session, nbytes // 8, cold=True)]:
        title = "Upload of a newly mapped file, in the page cache and out of it"
        yield Table("memmap", title, "seconds", rows)
