"""Damage for a parser's input."""

import numpy as np
from hypothesis import strategies as st

NUMBERS = st.integers(-9, 99) | st.sampled_from([2**31, 2**62, 2**63, -(2**63), 2**64, 10**30])

# What a field of the wrong type or size might hold.
ODD_VALUES = st.recursive(
    NUMBERS | st.sampled_from([None, True, 2.0, np.nan, "", "a", "u1", b"", b"ab", np.arange(2)]),
    lambda items: st.lists(items, max_size=3).flatmap(lambda x: st.sampled_from([x, tuple(x)])),
    max_leaves=4,
) | st.sampled_from([{2}, {2: 3}, range(10**12), (1,) * 65, ("a", 2**50), (2**50, [0])])


@st.composite
def mutated(draw, originals, pieces):
    """One of `originals`, text or bytes, with a few stretches replaced by `pieces` or cut out."""
    content = draw(originals)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(content)))
        piece = draw(pieces | st.just(content[:0]))
        content = content[:at] + piece + content[at + draw(st.integers(0, 3)) :]
    return content


def is_one_short_line(error):
    return len(str(error)) < 500 and str(error).isprintable()
