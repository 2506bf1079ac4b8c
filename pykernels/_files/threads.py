"""Threads for calls that drop the GIL, as NumPy's, zlib's and the library's do."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from .._cffi import ffi, lib
from .._runtime import check

T = TypeVar("T")

_BYTES_FOR_A_THREAD = 4 << 20


def meanwhile(job: Callable[[], T], own: Callable[[], None]) -> T:
    """Return the job's answer, from another thread if one starts. This thread does `own`."""
    answer = Future[T]()

    def work() -> None:
        try:
            answer.set_result(job())
        except BaseException as error:
            answer.set_exception(error)

    helper = threading.Thread(target=work)
    try:
        helper.start()
    except RuntimeError:
        work()
    try:
        own()
    finally:
        answer.exception()  # waits
    return answer.result()


def in_threads(jobs: Sequence[Callable[[], T]], nbytes: int, most: int | None = None) -> list[T]:
    """Return the answers of jobs that scan `nbytes` in all."""
    if nbytes < 2 * _BYTES_FOR_A_THREAD:
        return [job() for job in jobs]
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
