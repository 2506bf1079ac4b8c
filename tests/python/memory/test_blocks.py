"""Tags, locks, the list of blocks, and leak_check."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest
from machines import is_live

import pykernels as pk


def test_blocks_are_listed_with_their_tags(space):
    pool = pk.Pool(space)
    buffer = pk.empty(25, "f4", pool=pool)
    assert buffer.tag is pool.blocks()[0].tag is None
    buffer[1:].tag = "größe"
    (block,) = pool.blocks()
    assert (block.pointer, block.nbytes, block.space) == (buffer.pointer, 100, space)
    assert (block.device, block.locked, block.freed) == (buffer.device, False, False)
    assert buffer.tag == block.tag == "größe"
    buffer.tag = None
    assert buffer.tag is pool.blocks()[0].tag is None


def test_a_tag_is_not_inherited_with_the_address():
    pool = pk.Pool()
    pk.empty(8, "u1", pool=pool).tag = "old"
    buffer = pk.empty(8, "u1", pool=pool)
    assert buffer.tag is pool.blocks()[0].tag is None


@pytest.mark.parametrize("bad", [3, b"bytes", "a\0b", "\ud800", "x" * 2000], ids=range(5))
def test_a_bad_tag_leaves_the_old_one(bad):
    pool = pk.Pool("pageable")
    buffer = pk.empty(8, "u1", pool=pool)
    buffer.tag = "old"
    with pytest.raises(pk.Error, match="tag"):
        buffer.tag = bad
    assert buffer.tag == pool.blocks()[0].tag == "old"


@pytest.mark.parametrize("use", [pk.MemoryBuffer.lock, lambda b: setattr(b, "tag", "x")])
def test_only_our_own_unfreed_memory_takes_locks_and_tags(use):
    with pytest.raises(ValueError, match="another library"):
        use(pk.as_buffer(np.ones(3)))
    with pk.empty(0, "u1") as buffer:
        use(buffer)
    with pytest.raises(ValueError, match="freed"):
        use(buffer)


def test_a_locked_block_outlives_free_until_it_is_unlocked(space):
    pool, result = pk.Pool(space), np.zeros(8, "u1")
    with pk.full(8, 7, "u1", pool=pool) as buffer:
        pointer = buffer.pointer
        buffer[2:].lock()
        buffer[4:].lock()
    pool.trim()
    assert [(block.locked, block.freed) for block in pool.blocks()] == [(True, True)]
    with pk.zeros(8, "u1", pool=pool):
        source = pk.ffi.cast("void*", pointer)
        assert pk.lib.pk_memcpy(pk.ffi.from_buffer(result), source, 8, pk.ffi.NULL) == 0
    assert result.tolist() == [7] * 8
    buffer.unlock()
    assert pool.stats().used == 0


def test_a_second_unlock_leaves_the_next_owner_of_the_address_locked():
    pool = pk.Pool("pageable")
    with pk.empty(8, "u1", pool=pool) as old:
        pointer = old.pointer
        old.lock()
    old.unlock()
    new = pk.empty(8, "u1", pool=pool)
    new.lock()
    old.unlock()
    assert [(block.pointer, block.locked) for block in pool.blocks()] == [(pointer, True)]
    new[1:].unlock()
    new.free()
    assert pool.blocks() == []


def test_a_dropped_buffer_is_unlocked_by_its_pointer():
    buffer = pk.empty(8, "u1")
    pointer = buffer.pointer
    buffer.lock()
    del buffer
    for bad in (pointer + 2**64, float(pointer), 0):
        with pytest.raises(pk.Error):
            pk.unlock(bad)
    assert is_live(pointer)
    pk.unlock(pointer)
    assert not is_live(pointer)


def test_leak_check_lists_what_was_allocated_inside_and_still_lives():
    earlier = pk.empty(1, "u1")
    with pytest.raises(AssertionError) as caught, pk.leak_check():
        earlier.free()
        kept = pk.empty(1, "u1")  # perhaps at the same address
        with pk.Pool("pinned") as pool:
            exported = np.asarray(pk.empty(5000, "u1", pool=pool))
        kept.tag = "weights"
        pk.empty(77, "u1")
    assert isinstance(caught.value, pk.LeakError)
    assert [block.pointer for block in caught.value.blocks] == [exported.ctypes.data, kept.pointer]
    caught.match("2 blocks of 5,001 bytes")
    caught.match("5,000 bytes in pinned memory")
    caught.match(f"on device 0 at {kept.pointer:#x}, tagged 'weights'")


def test_leak_check_finds_a_forgotten_lock():
    with pytest.raises(pk.LeakError, match="locked") as caught, pk.leak_check():
        pk.empty(8, "u1").lock()
    pk.unlock(caught.value.blocks[0].pointer)


def test_a_long_report_is_cut_short():
    with pytest.raises(pk.LeakError, match="and 80 more") as caught, pk.leak_check():
        buffers = [pk.empty(8, "u1") for _ in range(100)]
    assert len(caught.value.blocks) == len(buffers)


def test_garbage_and_our_own_copies_are_no_leaks():
    stream, target = pk.Stream(), pk.empty(8, "u1")
    gc.disable()
    try:
        with pk.leak_check():
            cycle, source = [pk.empty(8, "u1")], pk.full(8, 7, "u1")
            cycle.append(cycle)
            pointers = cycle[0].pointer, source.pointer
            foreign = SimpleNamespace(
                __dlpack__=source.__dlpack__, __dlpack_device__=source.__dlpack_device__
            )
            pk.copy(target, foreign, stream=stream)
            del cycle, source, foreign
    finally:
        gc.enable()
    assert not any(map(is_live, pointers))


def test_leak_check_does_not_hide_the_bodys_error():
    with pytest.raises(KeyError), pk.leak_check():
        buffer = pk.empty(8, "u1")
        raise KeyError(buffer)


def test_leak_checks_nest():
    with pk.leak_check(), pk.empty(1, "u1"):
        with pytest.raises(pk.LeakError) as caught, pk.leak_check():
            inner = pk.empty(2, "u1")
        inner.free()
    assert [block.nbytes for block in caught.value.blocks] == [2]
