"""The machine's own copy: the baseline, and the path by which results are read back."""

from pykernels.cli.bench import native
from pykernels.cli.bench.driver import Driver
from pykernels.cli.bench.native import Copier


def plain_memcpy() -> Copier:
    return Copier("memcpy", native.library().pk_bench_memcpy)


def driver_copy(driver: Driver) -> Copier:
    """cuMemcpy, which is what cudaMemcpy calls."""
    # The whole context is awaited, so that no work can hide in a private stream.
    return Copier("driver", driver.function("cuMemcpy"), driver.function("cuCtxSynchronize"))
