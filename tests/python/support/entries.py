"""Every call that reads or writes an array, so that a test of an odd array can try them all.

Each of READS takes a source and a plain array like it, and returns the values that arrived. Each of
WRITES takes a destination and a plain source.
"""

import numpy as np
import pytest

import pykernels as pk


def into_buffer(copy):
    def read(source, model):
        buffer = pk.zeros(model.shape, model.dtype)
        try:
            copy(buffer, source)
        except pk.Error:
            assert not any(buffer.to_numpy().tobytes())
            raise
        return buffer.to_numpy()

    return read


def after_a_good_pair(dst, src):
    first = np.zeros(1)
    try:
        pk.copy_many([first, dst], [np.ones(1), src])
    except pk.Error:
        assert first[0] == 0
        raise
    assert first[0] == 1


def by_index(copy, *, both_ends=False):
    def write(dst, src):
        rows = range(len(dst if isinstance(dst, np.ndarray | pk.MemoryBuffer) else src))
        transfer = copy(dst, src, rows, **({"source_rows": rows} if both_ends else {}))
        if transfer:
            transfer.wait()

    return write


WRITES = {
    "copy": pk.copy,
    "copy on a stream": lambda dst, src: pk.copy(dst, src, stream=pk.Stream()),
    "copy_many": after_a_good_pair,
    "copy_many alone": lambda dst, src: pk.copy_many([dst], [src]),
    "copy_async": lambda dst, src: pk.copy_async(dst, src, stream=pk.Stream()).wait(),
    "copy_many_async": lambda dst, src: pk.copy_many_async([dst], [src]).wait(),
    "gather": by_index(pk.gather),
    "gather_async": by_index(pk.gather_async),
    "scatter": by_index(pk.scatter),
    "scatter_async": by_index(pk.scatter_async, both_ends=True),
}
READS = {name: into_buffer(copy) for name, copy in WRITES.items()} | {
    "fill": into_buffer(pk.MemoryBuffer.fill),
    "in a list": into_buffer(lambda dst, src: pk.copy(dst[None, None], [(src,)])),
    "full": lambda source, model: pk.full(model.shape, source).to_numpy(),
    "to_device": lambda source, _: pk.to_device(source).to_numpy(),
    "batch": lambda source, model: pk.to_device({"x": [model, source]})["x"][1].to_numpy(),
    "prefetch": lambda source, _: next(pk.prefetch([source])).to_numpy(),
}

each_read = pytest.mark.parametrize("read", READS.values(), ids=list(READS))
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=list(WRITES))
