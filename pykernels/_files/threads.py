"""Scans of host memory on several threads, for calls that drop the GIL as NumPy's and zlib's do."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from .._cffi import ffi, lib
from .._runtime import check

T = TypeVar("T")

_BYTES_FOR_A_THREAD = 4 << 20


def in_threads(jobs: Sequence[Callable[[], T]], nbytes: int, most: int | None = None) -> list[T]:
    """Return the answers of jobs that scan `nbytes` in all."""
    answers, left = dict[int, T](), enumerate(jobs)

    def work() -> None:
        for number, job in left:
            answers[number] = job()

    allowed = ffi.new("int*")
    check(lib.pk_thread_count(allowed))
    wanted = min(allowed[0], most or allowed[0], nbytes // _BYTES_FOR_A_THREAD)
    # Unlike an executor's, plain threads mostly still start once the main thread has returned.
    helpers = [threading.Thread(target=work) for _ in range(wanted - 1)]
    try:
        with suppress(RuntimeError):
            for helper in helpers:
                helper.start()
        work()
    finally:  # the caller may free what they scan
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    return [answers[number] for number in range(len(jobs))]
