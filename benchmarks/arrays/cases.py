"""The kinds of copy: what each library is given, and what must come of it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import pykernels as pk
from benchmarks.arrays.contest import Case, Contest, Entry
from benchmarks.arrays.library import (
    WHOLE,
    Found,
    Key,
    Library,
    Ours,
    Way,
    describe_numpy,
    our_way,
)
from benchmarks.arrays.stock import Array
from pykernels.cli.common.errors import WrongBytesError

Check = Callable[[str, list[Any]], None]

# Back to back, so that the time to launch a kernel is hidden as it is in a program.
DEVICE_BATCH = 4


@dataclass(frozen=True)
class Layout:
    """The view `key` of a dense matrix."""

    name: str
    rows: int
    columns: int
    dtype: DTypeLike
    key: Key
    batch: int = 1  # above 1, copies are so short that the row shows their time

    def case(self, view: Array, enter: Callable[[Library], list[Entry]]) -> Case:
        return Case(view.nbytes if self.batch == 1 else None, enter, self.batch)


def _address(what: str, found: Found, expected: Array) -> int:
    if found[1:] != (expected.shape, expected.dtype.name, True):
        order = "in" if found.c_order else "not in"
        raise WrongBytesError(
            f"WRONG BYTES from {what}: the result is {found.dtype} {found.shape}, {order} C order, "
            f"and should be {expected.dtype} {expected.shape}."
        )
    return found.address


def _on_device(contest: Contest, library: Library, expected: Array) -> Check:
    def check(what: str, results: list[Any]) -> None:
        for result in results:
            address = _address(what, library.describe(result), expected)
            contest.stock.check_device(what, address, expected)

    return check


def upload(
    contest: Contest, view: Array, dtype: DTypeLike, source: Callable[[], Array] | None = None
) -> Case:
    """`source` makes each call's own array, with the contents of `view`."""
    expected, make = contest.stock.expect(view, dtype), source or (lambda: view)

    def enter(library: Library) -> list[Entry]:
        ways = library.uploads(make(), np.dtype(dtype))
        return [Entry(ways, lambda: (make(),), _on_device(contest, library, expected))]

    return Case(expected.nbytes, enter)


def upload_view(contest: Contest, layout: Layout, rows: int) -> Case:
    view = contest.stock.source((rows, layout.columns), layout.dtype)[layout.key]
    expected, finish = contest.stock.expect(view, view.dtype), contest.finish

    def awaited(call: Callable[[Array], Any], array: Array) -> Any:
        result = call(array)
        finish()
        return result

    def enter(library: Library) -> list[Entry]:
        ways = library.uploads(view, view.dtype)
        each_awaited = [replace(way, call=functools.partial(awaited, way.call)) for way in ways]
        return [Entry(each_awaited, lambda: (view,), _on_device(contest, library, expected))]

    return layout.case(view, enter)


def download_view(contest: Contest, layout: Layout, rows: int) -> Case:
    """From that view of a device array, to a new array."""
    stock, key = contest.stock, layout.key
    whole = stock.source((rows, layout.columns), layout.dtype)
    expected = stock.expect(whole[key], whole.dtype)

    def check(what: str, results: list[Any]) -> None:
        for result in results:
            stock.check_host(what, _address(what, describe_numpy(result), expected), expected)

    def enter(library: Library) -> list[Entry]:
        held = library.hold(stock, whole)
        return [Entry(library.downloads(expected, key), lambda: (library.view(held, key),), check)]

    return layout.case(expected, enter)


def download_into_view(contest: Contest, layout: Layout, rows: int) -> Case:
    """From a dense device array, to that view of a host array. Its other bytes are checked too."""
    stock = contest.stock
    like = stock.source((rows, layout.columns), layout.dtype)
    view = stock.destination(like)[layout.key]
    values = stock.source(view.shape, view.dtype)
    expected = stock.expect_written(like, layout.key, values)

    def enter(library: Library) -> list[Entry]:
        held = library.hold(stock, values)

        def arguments() -> tuple[Array, Any]:
            stock.destination(like)
            return view, library.view(held, WHOLE)

        def check(what: str, _: list[Any]) -> None:
            stock.check_destination(what, expected)

        return [Entry(library.downloads_into(view), arguments, check)]

    return layout.case(view, enter)


def upload_list(contest: Contest, nbytes: int, count: int) -> Case:
    expected = contest.stock.source((count, nbytes // 4), np.float32)
    arrays = [row.copy() for row in expected]
    first = 0

    def arguments() -> tuple[list[Array]]:
        # Spoiling so many results would be slow. Instead each place gets another array each time.
        nonlocal first
        first = (first + 1) % count
        return (arrays[first:] + arrays[:first],)

    def enter(library: Library) -> list[Entry]:
        def check(what: str, results: list[Any]) -> None:
            (result,), like = results, arrays[0]
            if len(result) != count:
                raise WrongBytesError(f"WRONG BYTES from {what}: {len(result)} of {count} arrays.")
            addresses = [_address(what, library.describe(array), like) for array in result]
            contest.stock.check_pieces(what, addresses[-first:] + addresses[:-first], expected)

        return [Entry(library.list_uploads(), arguments, check)]

    return Case(expected.nbytes, enter)


def gather(contest: Contest, table: Array, count: int) -> Case:
    rows = np.random.default_rng(0).integers(len(table), size=count)
    expected = contest.stock.expect_rows(table, rows)

    def enter(library: Library) -> list[Entry]:
        check = _on_device(contest, library, expected)
        return [Entry(library.gathers(), lambda: (table, rows), check)]

    return Case(expected.nbytes, enter)


def device_transpose(contest: Contest, columns: int, dtype: DTypeLike, rows: int) -> Case:
    stock = contest.stock
    source = stock.source((rows, columns), dtype)
    expected = stock.expect(source.T, dtype)
    unawaited = replace(contest.reference, finish=None)

    def enter(library: Library) -> list[Entry]:
        src, dst = library.hold(stock, source), library.empty(expected.shape, expected.dtype)
        to, start = library.describe(dst).address, library.describe(src).address

        def holds(contents: Array) -> Check:
            return lambda what, _: stock.check_device(what, to, contents)

        entries = [Entry(library.device_copies(), lambda: (dst, src.T), holds(expected))]
        if isinstance(library, Ours):
            plain = Way("plain copy", unawaited.name, unawaited.run, role="limit")
            entries.append(Entry([plain], lambda: (to, start, source.nbytes), holds(source)))
        return entries

    return Case(expected.nbytes, enter, DEVICE_BATCH)


def both_directions(contest: Contest, streams: tuple[pk.Stream, pk.Stream], nbytes: int) -> Case:
    stock = contest.stock
    source = stock.source((nbytes,), np.uint8)

    def enter(library: Library) -> list[Entry]:
        held, uploaded = library.hold(stock, source), library.empty(source.shape, source.dtype)
        downloaded = stock.destination(source)
        up = functools.partial(pk.copy_async, uploaded, source, stream=streams[0])
        down = functools.partial(pk.copy_async, downloaded, held, stream=streams[1])

        def together() -> None:
            for transfer in (up(), down()):
                transfer.wait()

        def in_turn() -> None:
            up().wait()
            down().wait()

        def check(what: str, _: list[Any]) -> None:
            stock.check_device(what, uploaded.pointer, source)
            stock.check_host(what, downloaded.ctypes.data, source)

        serial = Way("serial", "copy_async, in turn", in_turn, primed=True)
        return [Entry([our_way("copy_async, together", together), serial], tuple, check)]

    return Case(2 * nbytes, enter)
