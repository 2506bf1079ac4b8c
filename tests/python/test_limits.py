"""The limits of docs/limits.md, at each and just past it. A trace's are with the reader's tests."""

import numpy as np
import pytest

import pykernels as pk

ONE = np.ones(1, "u1")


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
    ],
    ids=["shape", "index", "reshape", "length of a size", "size", "tag"],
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
