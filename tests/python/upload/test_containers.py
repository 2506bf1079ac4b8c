"""Mappings, sequences and dataclasses as the batches of to_device and prefetch."""

import array
import gc
import sys
from collections import ChainMap, UserDict, UserList, UserString, deque, namedtuple
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from toolchains import require_package

import pykernels as pk

VALUES = np.arange(3)


@pytest.fixture(params=["to_device", "prefetch"])
def upload(request):
    return pk.to_device if request.param == "to_device" else lambda x: next(pk.prefetch([x]))


class Encoding(UserDict):
    """Like what a tokenizer returns."""

    def __init__(self, data=None, offsets=None):
        super().__init__(data)
        self._offsets = offsets

    def __getattr__(self, name):
        try:
            return self.data[name]
        except KeyError:
            raise AttributeError(name) from None

    def __getstate__(self):
        return {"data": self.data, "offsets": self._offsets}


class Reading(Mapping):
    def __getitem__(self, key):
        return self.store[key]

    def __iter__(self):
        return iter(self.store)

    def __len__(self):
        return len(self.store)


class Labelled(Reading, MutableMapping):
    """A shallow copy would share its store."""

    def __init__(self, label, store):
        self.label, self.store = label, store

    def __setitem__(self, key, value):
        self.store[key] = value

    def __delitem__(self, key):
        del self.store[key]


class ByKeywords(Reading):
    def __init__(self, **items):
        self.store = MappingProxyType(items)


class Frames(Sequence):
    __slots__ = ("frames", "rate")

    def __init__(self, rate, *frames):
        self.rate, self.frames = rate, frames

    def __getitem__(self, index):
        return self.frames[index]

    def __len__(self):
        return len(self.frames)


@dataclass
class Sample:
    x: object
    name: str = "first"


@dataclass(frozen=True, slots=True, kw_only=True)
class Sealed:
    x: object
    unset: object = field(init=False, repr=False)


@dataclass
class Derived:
    base: np.ndarray
    x: object = field(init=False)

    def __post_init__(self):
        self.x = self.base - 1
        self.note = "kept"


# Each with a function that checks the rest of it, and returns the array.
CONTAINERS = {
    "UserDict": (UserDict(x=VALUES, n=1), lambda new: new["n"] == 1 and new["x"]),
    "encoding": (Encoding({"x": VALUES}, [5]), lambda new: new._offsets == [5] and new.x),
    "proxy": (MappingProxyType({"x": VALUES}), lambda new: new["x"]),
    "ChainMap": (ChainMap({"n": 1}, {"x": VALUES}), lambda new: new["n"] == 1 and new["x"]),
    "own store": (Labelled("a", {"x": VALUES}), lambda new: new.label == "a" and new["x"]),
    "keywords": (ByKeywords(x=VALUES), lambda new: new["x"]),
    "UserList": (UserList([1, VALUES]), lambda new: new[0] == 1 and new[1]),
    "deque": (deque([VALUES], 4), lambda new: new.maxlen == 4 and new[0]),
    "slots": (Frames(30, VALUES), lambda new: new.rate == 30 and new[0]),
    "dataclass": (Sample(VALUES, "b"), lambda new: new.name == "b" and new.x),
    "frozen": (Sealed(x=VALUES), lambda new: not hasattr(new, "unset") and new.x),
    "init=False": (Derived(VALUES + 1), lambda new: new.note == "kept" and new.x),
    "namespace": (SimpleNamespace(n=1, x=VALUES), lambda new: new.n == 1 and new.x),
    "nested": (Sample([Sealed(x={"a": UserDict(b=VALUES)})]), lambda new: new.x[0].x["a"]["b"]),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_whole_argument_gives_its_own_type_and_is_left_as_it_was(name, upload):
    tree, find = CONTAINERS[name]
    stacks = upload is pk.to_device and isinstance(tree, Sequence)
    result = upload(Sample(tree)).x if stacks else upload(tree)
    assert type(result) is type(tree)
    assert find(result).to_numpy().tolist() == VALUES.tolist()
    assert isinstance(find(tree), np.ndarray)


@pytest.mark.parametrize("name", CONTAINERS)
def test_in_a_list_tuple_or_dict_it_is_uploaded_too(name, upload):
    tree, find = CONTAINERS[name]
    result = upload({"leaf": tree, "deeper": [(tree, VALUES)]})
    for new in result["leaf"], result["deeper"][0][0]:
        assert type(new) is type(tree)
        assert find(new).to_numpy().tolist() == VALUES.tolist()


@pytest.mark.parametrize("kind", [deque, UserList])
def test_to_device_stacks_any_other_sequence_as_numpy_does(kind):
    assert pk.to_device(kind([VALUES, VALUES + 3])).to_numpy().tolist() == [[0, 1, 2], [3, 4, 5]]


def test_what_holds_no_array_is_passed_through(upload):
    leaves = [Sample(1), Sample([object()]), UserDict(), UserString("a"), range(2**40), Sample, {1}]
    result = upload(Sample(UserList([VALUES, *leaves]))).x
    assert all(new is old for new, old in zip(result[1:], leaves, strict=True))
    for whole in (UserDict(ids=[1, 2]), Sample(1)):
        assert upload(whole) is whole


def test_a_mapping_that_cannot_be_made_again_gives_a_dict(upload, tmp_path):
    np.savez(tmp_path / "stored.npz", x=VALUES)
    with np.load(tmp_path / "stored.npz") as stored:
        result = upload(stored)
    assert type(result) is dict
    assert result["x"].to_numpy().tolist() == VALUES.tolist()


@dataclass
class Wrapped:
    values: np.ndarray

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    "numbers",
    [range(3), deque(range(3)), UserList(range(3)), array.array("i", range(3)), Wrapped(VALUES)],
    ids=lambda numbers: type(numbers).__name__,
)
def test_a_sequence_of_numbers_or_an_array_in_its_own_right_is_one_buffer(numbers):
    assert pk.to_device(numbers).to_numpy().tolist() == [0, 1, 2]


def assert_uploaded_as_it_is_alone(upload, leaf):
    batch = upload({"leaf": leaf, "list": [leaf]})
    for buffer in upload(leaf), batch["leaf"], batch["list"][0]:
        assert isinstance(buffer, pk.MemoryBuffer)
        assert buffer.to_numpy().tolist() == np.asarray(leaf).tolist()


def test_a_leaf_that_converts_to_an_array_is_uploaded(upload):
    assert_uploaded_as_it_is_alone(upload, Wrapped(VALUES))


def test_a_series_and_a_frame_are_uploaded_unless_they_hold_objects(upload):
    require_package("pandas")
    import pandas as pd

    assert_uploaded_as_it_is_alone(upload, pd.Series(VALUES, index=[7, 8, 9]))
    assert_uploaded_as_it_is_alone(upload, pd.DataFrame({"a": VALUES, "b": VALUES / 2}))
    with pytest.raises(pk.Error, match="object"):
        upload({"names": pd.Series(["a", "b"])})


def test_an_hdf5_dataset_is_uploaded_and_so_is_a_group(upload, tmp_path):
    require_package("h5py")
    import h5py

    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["group/x"] = VALUES
        assert_uploaded_as_it_is_alone(upload, file["group/x"])
        assert upload([file])[0]["group"]["x"].to_numpy().tolist() == VALUES.tolist()


class Opaque:
    def __init__(self, held):
        self.held = held


@pytest.mark.parametrize("held", [VALUES, [1, VALUES], {"x": Wrapped(VALUES)}])
def test_an_object_whose_arrays_would_be_left_behind_is_refused(upload, held):
    with pytest.raises(pk.Error, match="Opaque has array data in `held`"):
        upload({"x": VALUES, "other": Opaque(held)})


def test_an_object_with_no_arrays_is_passed_through(upload):
    leaves = [Opaque(np.float32(1)), Opaque([1, 2]), np, np.float32]
    assert upload({"x": VALUES, "leaves": leaves})["leaves"] == leaves


KEYS_AS_VALUES = {
    "copy": pk.copy,
    "copy_many": lambda dst, mapping: pk.copy_many([dst], mapping),
    "rows": lambda dst, mapping: pk.gather(dst, VALUES, mapping),
    "fill": pk.MemoryBuffer.fill,
    "full": lambda dst, mapping: pk.full(1, mapping),
    "in a sequence": lambda dst, mapping: pk.to_device(deque([mapping])),
}


@pytest.mark.parametrize("use", KEYS_AS_VALUES)
def test_a_mappings_keys_are_never_taken_for_values(use):
    buffer = pk.zeros(1, int)
    with pytest.raises(pk.Error, match="is a mapping"):
        KEYS_AS_VALUES[use](buffer, UserDict({1: VALUES}))
    assert buffer.to_numpy() == 0


def test_a_dataclass_that_holds_itself_is_refused(upload):
    endless = Sample(VALUES)
    endless.name = endless
    with pytest.raises(pk.Error, match="holds itself"):
        upload(endless)


def python_calls(function):
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(events)


LONG = {
    "pairs of numbers": lambda n: [(i, np.float32(i)) for i in range(n)],
    "named pairs of numbers": lambda n: [namedtuple("Point", "x y")(1, 2.0)] * n,
    "pairs of arrays": lambda n: [(VALUES, VALUES)] * n,
    "records": lambda n: [{"x": VALUES, "id": i, "tags": ["a"]} for i in range(n)],
    "inside another container": lambda n: Sample([[VALUES, i] for i in range(n)]),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_plain_list_costs_no_python_call_for_each_item(name):
    batch = LONG[name](500)
    pk.to_device(batch)
    assert python_calls(lambda: pk.to_device(batch)) < 500


def test_the_collector_is_left_only_the_tuples_that_could_be_in_a_cycle():
    tuples = pk.to_device([(VALUES, 1), (VALUES, []), (VALUES, {}), ()])
    assert list(map(gc.is_tracked, tuples)) == [False, True, True, False]


def test_plain_and_other_containers_mix_at_any_depth(upload):
    tree = [{"a": (VALUES, 1)}, Sample([VALUES + 1, None]), [], {(1, 2): [Sample(2), VALUES + 2]}]
    first, second, third, fourth = upload(tree)
    arrays = first["a"][0], second.x[0], fourth[1, 2][1]
    assert [array[0].item() for array in arrays] == [0, 1, 2]
    assert (first["a"][1:], second.x[1:], third, fourth[1, 2][0]) == ((1,), [None], [], Sample(2))
