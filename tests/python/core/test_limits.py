"""The limits of docs/reference/limits.md, at each and just past it. A trace's are elsewhere."""

import itertools
from functools import reduce

import numpy as np
import pytest

import pykernels as pk
from pykernels._copy.operands import take_arrays

ONE = np.ones(1, "u1")


def nested(depth):
    return reduce(lambda inner, _: {"key": inner}, range(depth), ONE)


def tag(length):
    pk.empty(1, "u1").tag = "x" * length


@pytest.mark.parametrize(
    ("use", "most", "mention"),
    [
        (lambda n: pk.empty((1,) * n, "u1").fill(0), 64, "64 dimensions"),
        (lambda n: pk.empty((), "u1")[(None,) * n], 64, "64 dimensions"),
        (lambda n: pk.empty(1, "u1").reshape((1,) * n), 64, "64 dimensions"),
        (lambda n: pk.Pool("pageable", limit="0" * n), 256, "256 bytes"),
        (lambda n: pk.Pool("pageable", limit=str(n)), 2**56, "64 PiB"),
        (tag, 1024, "1024 bytes"),
        (lambda n: pk.Pool("pageable", limit=n), 2**56, "64 PiB"),
        (lambda n: pk.to_device(nested(n)), 100, "100 deep"),
        (lambda n: list(pk.prefetch([nested(n)])), 100, "100 deep"),
    ],
    ids=[
        "shape",
        "index",
        "reshape",
        "length of a size",
        "size",
        "tag",
        "bytes",
        "depth",
        "prefetch",
    ],
)
def test_a_limit_can_be_reached_and_not_passed(use, most, mention):
    use(most)
    with pytest.raises(pk.Error, match=mention) as caught:
        use(most + 1)
    assert isinstance(caught.value, ValueError)


def test_a_gather_of_too_many_rows_is_refused_before_any_is_read():
    rows = np.broadcast_to(0, 2**36 + 1)
    target = np.lib.stride_tricks.as_strided(ONE.copy(), rows.shape, (0,))
    with pytest.raises(ValueError, match=f"up to {2**36} rows"):
        pk.gather(target, ONE, rows)


@pytest.mark.parametrize(
    ("use", "mention"),
    [
        (lambda many: pk.empty(many, "u1"), "64 dimensions"),
        (lambda many: pk.empty(1, "u1").reshape(many), "64 dimensions"),
        (lambda many: pk.Pool(device=many), "64 entries"),
        (lambda many: pk.copy_many(many, many), "16777216 arrays"),
    ],
    ids=["shape", "reshape", "devices", "batch"],
)
def test_a_sequence_too_long_to_read_is_refused(use, mention):
    with pytest.raises(ValueError, match=mention):
        use(range(10**15))


@pytest.mark.parametrize(("count", "mention"), [(64, "twice"), (65, "64 entries")])
def test_a_device_list_is_read_up_to_64_entries(count, mention):
    with pytest.raises(ValueError, match=mention):
        pk.Pool(device=[0] * count)


@pytest.mark.backend("cpu")  # it takes 128 MiB, and no backend has a part in it
def test_a_batch_is_read_up_to_its_limit_and_no_further():
    with pytest.raises(ValueError, match="16777216 destinations but 0 sources"):
        pk.copy_many(itertools.repeat(ONE, 2**24), [])
    with pytest.raises(ValueError, match="up to 16777216 arrays"):
        pk.copy_many(itertools.repeat(ONE), [])
    full = [[ONE] * 2**12] * 2**12
    assert len(take_arrays(full, None)[0]) == 2**24
    with pytest.raises(ValueError, match="up to 16777216 arrays"):
        pk.to_device([*full, ONE])


def test_a_container_may_appear_twice_but_not_within_itself():
    inner = [ONE, "a name"]
    assert len(pk.to_device([inner, inner])) == 2
    inner.append({"outer": inner})
    with pytest.raises(ValueError, match="holds itself"):
        pk.to_device(inner)
