"""copy_many, and to_device of containers."""

import collections
import os
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import write_late
from stores import dtype_pairs, kinds, pairs

import pykernels as pk

VALUES = np.arange(6.0).reshape(2, 3)
Point = collections.namedtuple("Point", "x y")


def foreign(array):
    return SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)


def check_batch(batch):
    built = [(pair, *pair.build(seed)) for seed, pair in enumerate(batch)]
    dsts = [target.array(pair.dst) for pair, target, _ in built]
    pk.copy_many(dsts, [source.array(pair.src) for pair, _, source in built])
    for pair, target, source in built:
        np.copyto(target.modelled(pair.dst), source.modelled(pair.src))
        target.check()
        source.check()


@settings(max_examples=50)
@given(st.lists(pairs(kinds, kinds, dtype_pairs("same_kind")), max_size=8))
def test_a_mixed_batch_matches_numpy(batch):
    check_batch(batch)


@pytest.mark.parametrize(("dst_kind", "src_kind"), [("device", "numpy"), ("numpy", "device")])
@settings(max_examples=8)
@given(data=st.data())
def test_small_and_large_pieces_in_one_direction_match_numpy(dst_kind, src_kind, data):
    ends = st.just(dst_kind), st.just(src_kind), dtype_pairs("same_kind")
    sizes = [0, 0, 300_000, 0, 5000, 0, 40_000]
    check_batch([data.draw(pairs(*ends, least_bytes)) for least_bytes in sizes])


def test_thousands_of_pieces_go_up_and_come_down():
    random = np.random.default_rng(0)
    arrays = [random.integers(0, 256, size, "u1") for size in random.integers(0, 4096, 3000)]
    buffers = pk.to_device(arrays)
    results = [np.zeros_like(array) for array in arrays]
    pk.copy_many(results, pk.to_device(buffers))
    assert np.array_equal(np.concatenate(results), np.concatenate(arrays))


def test_a_batch_takes_whatever_copy_takes():
    sources = [VALUES, foreign(VALUES), foreign(pk.to_device(VALUES)), 2, [1, 2, 3], VALUES[0]]
    results = [pk.empty((2, 3), "f4") for _ in sources]
    pk.copy_many(map(foreign, results), iter(sources))
    for result, value in zip(results, [VALUES] * 3 + sources[3:], strict=True):
        assert (result.to_numpy() == value).all()


def test_interleaved_destinations_do_not_overlap(space):
    whole = pk.empty(6, int, space=space)
    pk.copy_many([whole[::2], whole[1::2]], [np.arange(3), np.arange(3, 6)])
    assert whole.to_numpy().tolist() == [0, 3, 1, 4, 2, 5]


def freed():
    with pk.empty(4, "f8") as buffer:
        return buffer


ONES = np.ones(4)
BAD_BATCHES = {
    "lengths": (ValueError, lambda dst: ([dst], [ONES, ONES])),
    "no sequence": (TypeError, lambda dst: ([dst], 1)),
    "no array": (TypeError, lambda dst: ([dst, [0] * 4], [ONES, ONES])),
    "shapes": (ValueError, lambda dst: ([dst, np.ones(3)], [ONES, ONES])),
    "cast": (TypeError, lambda dst: ([dst, np.ones(4, int)], [ONES, ONES])),
    "objects": (TypeError, lambda dst: ([dst, np.ones(4, object)], [ONES, np.ones(4, object)])),
    "read-only": (ValueError, lambda dst: ([dst, np.broadcast_to(1.0, 4)], [ONES, ONES])),
    "freed": (ValueError, lambda dst: ([dst, np.ones(4)], [ONES, freed()])),
    "destinations overlap": (ValueError, lambda dst: ([dst[:3], dst[2:]], [ONES[:3], ONES[2:]])),
    "a source is written": (ValueError, lambda dst: ([dst, np.ones(4)], [ONES, dst])),
}


@pytest.mark.parametrize("name", BAD_BATCHES)
def test_a_bad_batch_raises_and_changes_nothing(name):
    builtin, make = BAD_BATCHES[name]
    buffer = pk.full(4, 7.0)
    with pytest.raises(builtin) as caught:
        pk.copy_many(*make(buffer))
    assert isinstance(caught.value, pk.Error)
    assert buffer.to_numpy().tolist() == [7] * 4


def test_a_batch_follows_the_pending_work_of_each_end(machine):
    streams = [pk.Stream(), pk.Stream()]
    sources = [pk.zeros(64, "u1", stream=stream) for stream in streams]
    for source, stream in zip(sources, streams, strict=True):
        write_late(machine, source.pointer, 7, 64, stream.handle)
    copies = pk.to_device([sources[0], foreign(sources[1])], stream=pk.Stream())
    assert [copy.to_numpy().tolist() for copy in copies] == [[7] * 64] * 2


def test_nested_containers_keep_their_structure_and_other_leaves():
    leaves = [1, 2.5, np.float32(3), "text", b"bytes", None, object(), np.ndarray, {3}]
    tree = {"pair": (VALUES.T, [bytearray(b"ab"), {}]), "leaves": leaves, 0: Point(VALUES, (3, 4))}
    result = pk.to_device(tree)
    assert list(result) == list(tree)
    transposed, (text, nothing) = result["pair"]
    assert (transposed.strides, transposed.to_numpy().tolist()) == ((16, 8), VALUES.T.tolist())
    assert (text.to_numpy().tobytes(), nothing) == (b"ab", {})
    assert all(new is old for new, old in zip(result["leaves"], leaves, strict=True))
    assert (result[0].x.to_numpy().tolist(), result[0].y) == (VALUES.tolist(), (3, 4))
    assert tree[0].x is VALUES


class Named(list):
    def __init__(self, name, items):
        super().__init__(items)
        self.name = name


class Couple(tuple):
    def __new__(cls, first, second):
        return super().__new__(cls, (first, second))


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Frozen(dict):
    def __setitem__(self, key, value):
        raise TypeError("frozen")


SUBCLASSES = [
    (collections.OrderedDict(b=1, a=VALUES), lambda new: list(new) == ["b", "a"] and new["a"]),
    (collections.defaultdict(list, a=VALUES), lambda new: new["other"] == [] and new["a"]),
    (Attributes(a=VALUES), lambda new: new.a),
    (Frozen(a=VALUES), lambda new: new["a"]),
    (Named("name", [VALUES]), lambda new: new.name == "name" and new[0]),
    (Couple(1, VALUES), lambda new: new[1]),
    (os.terminal_size((VALUES, 1)), lambda new: new.columns),
]


@pytest.mark.parametrize(("tree", "find"), SUBCLASSES)
def test_a_subclass_gives_its_own_type(tree, find):
    result = pk.to_device(tree)
    assert type(result) is type(tree)
    assert find(result).to_numpy().tolist() == VALUES.tolist()
    assert find(tree) is VALUES


@pytest.mark.parametrize("tree", [[], (), {}, {"numbers": [1, 2]}])
def test_a_container_with_nothing_to_upload_stays_as_it_is(tree):
    assert pk.to_device(tree) == tree


def test_a_sequence_of_numbers_is_one_array():
    assert pk.to_device(([1, np.int8(2)], (3, 4))).to_numpy().tolist() == [[1, 2], [3, 4]]


def test_each_array_gets_a_block_of_its_own():
    pool = pk.Pool()
    first, second = pk.to_device([VALUES, VALUES], pool=pool)
    assert pool.stats().live_blocks == 2
    first.free()
    assert [block.pointer for block in pool.blocks()] == [second.pointer]


def test_dtypes_are_as_for_single_arrays():
    arrays = [VALUES.astype(name) for name in (">f4", ">f4", "i2", ">m8[s]", "f8", "g")]
    arrays += [pickle.loads(pickle.dumps(array)) for array in arrays]
    for dtype in (None, "i4"):
        for buffer, array in zip(pk.to_device(arrays, dtype), arrays, strict=True):
            single = pk.to_device(array, dtype)
            assert buffer.dtype == single.dtype
            assert buffer.to_numpy().tolist() == single.to_numpy().tolist()


def test_a_failed_upload_leaves_no_block():
    pool, endless = pk.Pool(limit="8 MiB"), [VALUES]
    endless.append(endless)
    bad = [np.ones(2, object), np.broadcast_to(1.0, 2**22), endless]
    for builtin, leaf in zip((TypeError, MemoryError, ValueError), bad, strict=True):
        with pytest.raises(builtin) as caught:
            pk.to_device([VALUES, leaf], pool=pool)
        assert isinstance(caught.value, pk.Error)
        assert pool.blocks() == []
