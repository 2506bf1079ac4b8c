"""Reuse, page moves and trims while kernels still use the memory."""

import numpy as np
import pytest

import pykernels as pk

MIB = 2**20
PIECE = 8 * MIB


def holds_only(buffer, value):
    return (buffer.to_numpy() == value).all()


def overlap(pointer, nbytes, buffer):
    return pointer < buffer.pointer + buffer.nbytes and buffer.pointer < pointer + nbytes


class Fragmented:
    """A nearly full pool, in which a block of two pieces fits only if pages move."""

    def __init__(self, machine):
        self.machine, self.stream = machine, pk.Stream()
        self.pool = pk.Pool(limit=4 * PIECE + 4 * MIB)
        self.pieces = [
            pk.full(PIECE, value, "u1", pool=self.pool, stream=self.stream) for value in range(1, 5)
        ]
        self.witnesses = [pk.zeros(PIECE, "u1") for _ in range(2)]
        pk.synchronize()

    def read_and_free_every_other_piece(self):
        for witness, piece in zip(self.witnesses, self.pieces[::2], strict=True):
            self.machine.kernel_copy(witness.pointer, piece.pointer, PIECE, self.stream.handle)
            self.machine.kernel_fill(piece.pointer, 0xEE, PIECE, self.stream.handle)
            piece.free()

    def take_their_pages(self, stream):
        large = pk.empty(2 * PIECE, "u1", pool=self.pool, stream=stream)
        self.machine.kernel_fill(large.pointer, 9, large.nbytes, stream.handle)
        return large

    def check(self):
        self.machine.drain()
        for buffer, value in zip(self.witnesses + self.pieces[1::2], (1, 3, 2, 4), strict=True):
            assert holds_only(buffer, value)


@pytest.fixture
def fragmented(machine):
    return Fragmented(machine)


def test_pages_move_under_a_kernel_that_still_uses_their_old_addresses(machine, fragmented):
    machine.stall(fragmented.stream.handle)
    fragmented.read_and_free_every_other_piece()
    large = fragmented.take_their_pages(fragmented.stream)
    assert fragmented.pool.stats().pages_moved > 0
    fragmented.check()
    assert holds_only(large, 9)


@pytest.mark.gpu
def test_a_page_move_does_not_wait_for_the_gpu(machine, fragmented):
    machine.stall(fragmented.stream.handle)
    for piece in fragmented.pieces[::2]:
        piece.free()
    pk.empty(2 * PIECE, "u1", pool=fragmented.pool, stream=fragmented.stream)
    assert fragmented.pool.stats().pages_moved > 0
    status = machine.runtime.cudaStreamQuery(fragmented.stream.handle)[0]
    assert int(status) == pk.lib.PK_ERROR_NOT_READY


def test_pages_move_to_another_stream_only_after_their_work(machine, fragmented):
    other = pk.Stream()
    machine.slow_kernel(fragmented.stream.handle)
    fragmented.read_and_free_every_other_piece()
    large = fragmented.take_their_pages(other)
    other.synchronize()
    fragmented.check()
    assert holds_only(large, 9)
    assert fragmented.pool.stats().peak_reserved <= fragmented.pool.limit


@pytest.mark.parametrize("moved", [False, True])
def test_a_trim_waits_for_the_work_on_freed_blocks(moved, machine, fragmented):
    machine.slow_kernel(fragmented.stream.handle)
    fragmented.read_and_free_every_other_piece()
    if moved:
        fragmented.take_their_pages(fragmented.stream).free()
    fragmented.pool.trim()
    assert fragmented.pool.stats().reserved == 2 * PIECE
    assert holds_only(fragmented.witnesses[1], 3)  # with no wait but the trim's
    fragmented.check()


def test_closing_a_pool_leaves_queued_work_its_memory(machine, fragmented):
    machine.slow_kernel(fragmented.stream.handle)
    fragmented.read_and_free_every_other_piece()
    fragmented.pool.close()
    fragmented.check()


@pytest.mark.parametrize("nbytes", [4096, PIECE])
@pytest.mark.parametrize("use", ["home", "foreign home", "recorded"])
def test_a_block_reaches_another_stream_only_after_its_work(use, nbytes, machine):
    pool, busy, other = pk.Pool(), pk.Stream(), pk.Stream()
    if use == "foreign home":
        busy = type("Stream", (), {"handle": machine.stream()})()
    old = pk.empty(nbytes, "u1", pool=pool, stream=other if use == "recorded" else busy)
    if use == "recorded":
        old.record_stream(busy)
    pointer = old.pointer
    machine.stall(busy.handle)
    machine.kernel_fill(pointer, 7, nbytes, busy.handle)
    old.free()
    new = pk.empty(nbytes, "u1", pool=pool, stream=other)
    assert not overlap(pointer, nbytes, new)
    machine.kernel_fill(new.pointer, 9, nbytes, other.handle)
    machine.drain()
    assert holds_only(new, 9)

    # Its work is over, so the pool now reuses it before it grows.
    reserved = pool.stats().reserved
    rest = [pk.empty(nbytes, "u1", pool=pool, stream=other) for _ in range(reserved // nbytes - 1)]
    assert any(overlap(pointer, nbytes, buffer) for buffer in rest)
    assert pool.stats().reserved == reserved


@pytest.mark.parametrize("ours", [True, False])
def test_a_block_is_reused_at_once_on_its_own_stream(ours, machine):
    pool = pk.Pool()
    stream = pk.Stream() if ours else type("Stream", (), {"handle": machine.stream()})()
    with pk.empty(PIECE, "u1", pool=pool, stream=stream) as old:
        pointer = old.pointer
        machine.stall(stream.handle)
    assert pk.empty(PIECE, "u1", pool=pool, stream=stream).pointer == pointer


def test_the_host_never_gets_pinned_memory_that_a_kernel_still_reads(machine):
    pool, stream, witness = pk.Pool("pinned"), pk.Stream(), pk.zeros(4096, "u1")
    with pk.full(4096, 7, "u1", pool=pool, stream=stream) as old:
        pk.synchronize()
        machine.slow_kernel(stream.handle)
        machine.kernel_copy(witness.pointer, old.pointer, 4096, stream.handle)
    new = pk.empty(4096, "u1", pool=pool, stream=stream)
    pk.ffi.memmove(pk.ffi.cast("void*", new.pointer), np.zeros(4096, "u1"), 4096)
    machine.drain()
    assert holds_only(witness, 7)
