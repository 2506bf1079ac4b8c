"""Arrays of any layout in any kind of memory, each with a NumPy model of the bytes around it."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import strategies as st

import pykernels as pk

ml_dtypes = pytest.importorskip("ml_dtypes")

KINDS = ["numpy", "pageable", "pinned", "device"]
NUMBERS = [np.dtype(name) for name in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()]  # noqa: SIM905
NUMBERS.append(np.dtype(ml_dtypes.bfloat16))
RECORD = np.dtype([("a", "u1"), ("b", ">f8"), ("c", "i2", (3,))])
PLAIN_BYTES = [RECORD, *map(np.dtype, ["M8[ms]", ">m8[s]", "S3", "V40", ml_dtypes.float8_e5m2])]
# From the first to the second, which only NumPy can do.
NUMPY_CASTS = [(np.dtype("M8[s]"), np.dtype(">M8[ms]")), (RECORD, RECORD.newbyteorder())]

kinds = st.sampled_from(KINDS)
small_shapes = st.lists(st.sampled_from([3, 2, 1, 5, 4, 7, 2, 3, 0]), max_size=4) | st.lists(
    st.integers(1, 70), min_size=1, max_size=2
)


@dataclass(frozen=True)
class Placement:
    """An array within `nbytes` of memory."""

    shape: tuple
    dtype: np.dtype
    offset: int
    strides: tuple
    nbytes: int


class Store:
    """Random bytes. Change the model, then `commit` it to the memory."""

    def __init__(self, kind, nbytes, seed):
        self.kind, self.random = kind, np.random.default_rng(seed)
        self.model = np.frombuffer(bytearray(self.random.bytes(nbytes)), "u1")

    def modelled(self, place):
        return np.ndarray(place.shape, place.dtype, self.model, place.offset, place.strides)

    def put_numbers(self, place, target_dtype):
        """Give a source values whose cast is defined everywhere. test_casts has the others."""
        if place.dtype == target_dtype and place.dtype.kind != "b":
            return
        values = self.random.integers(0, 400, place.shape, "i2")
        if place.dtype.kind in "fc":
            values = values / 4 + (1j * values if place.dtype.kind == "c" else 0)
        elif place.dtype.kind == "b":
            values = values % 2
        else:
            values = values // 4
        self.modelled(place)[...] = np.asarray(values).astype(place.dtype)

    def commit(self):
        if self.kind == "numpy":
            self.memory = self.model.copy()
        else:
            self.memory = pk.empty(self.model.size, "u1", space=self.kind)
            pk.copy(self.memory, self.model)

    def array(self, place):
        if self.kind == "numpy":
            return np.ndarray(place.shape, place.dtype, self.memory, place.offset, place.strides)
        return self.memory._view(place.offset, place.shape, place.strides, place.dtype)

    def check(self):
        """Compare every byte, those between the elements too."""
        actual = self.memory if self.kind == "numpy" else self.memory.to_numpy()
        wrong = np.flatnonzero(actual != self.model)
        assert wrong.size == 0, f"{wrong.size} of {actual.size} bytes differ, from {wrong[0]} on"


@st.composite
def placements(draw, shape, dtype, repeats=False):
    """Axes in any order and direction, with gaps. With `repeats`, some have the stride 0."""
    axes = range(len(shape))
    unit = draw(st.sampled_from([dtype.itemsize, dtype.itemsize, 1]))
    strides, span, offset = [0] * len(shape), dtype.itemsize, unit * draw(st.integers(0, 5))
    nbytes = offset
    for axis in draw(st.just(axes[::-1]) | st.permutations(axes)):
        how = draw(st.sampled_from(["dense", "dense", "padded", "reversed", "both", "repeated"]))
        if how == "repeated" and repeats:
            continue
        step = span + (unit * draw(st.integers(1, 3)) if how in ("padded", "both") else 0)
        strides[axis] = -step if how in ("reversed", "both") else step
        offset += max(shape[axis] - 1, 0) * max(-strides[axis], 0)
        span = step * max(shape[axis], 1)
    return Placement(tuple(shape), dtype, offset, tuple(strides), nbytes + span + 8)


@st.composite
def in_either_order(draw, dtype):
    swappable = dtype.kind != "V"  # NumPy cannot cast a swapped bfloat16
    return dtype.newbyteorder() if swappable and draw(st.integers(0, 3)) == 3 else dtype


@st.composite
def dtype_pairs(draw, casting):
    """A source's dtype and a destination's."""
    how = draw(st.sampled_from(["same", "cast", "cast", "cast", "bytes", "same", "by NumPy"]))
    if how == "by NumPy":
        return draw(st.sampled_from(NUMPY_CASTS))
    source = draw(st.sampled_from(PLAIN_BYTES if how == "bytes" else NUMBERS))
    if how == "bytes":
        return source, source
    allowed = [dtype for dtype in NUMBERS if np.can_cast(source, dtype, casting)]
    target = source if how == "same" else draw(st.sampled_from(allowed))
    return draw(in_either_order(source)), draw(in_either_order(target))


@st.composite
def large_shapes(draw, count):
    """Up to three dimensions, with at least `count` elements and at most a few more rows."""
    widths = st.sampled_from([64, 3, 1, 17, 100, 256, 1000, 4099])
    shape = draw(st.lists(widths, max_size=2).filter(lambda known: math.prod(known) <= count))
    shape.insert(draw(st.integers(0, len(shape))), count // math.prod(shape) + 1)
    return shape


@st.composite
def broadcast_from(draw, shape):
    """Mostly `shape` itself, else one that broadcasts to it."""
    if draw(st.integers(0, 3)) < 3:
        return shape
    return [draw(st.sampled_from([extent, 1])) for extent in shape[draw(st.integers(0, 2)) :]]


@dataclass(frozen=True)
class Pair:
    """The ends of a copy. Without a `src_kind`, they lie in the same memory."""

    dst_kind: str
    dst: Placement
    src_kind: str | None
    src: Placement

    def build(self, seed=0):
        """Return the destination's store and the source's."""
        if self.src_kind is None:
            target = source = Store(self.dst_kind, max(self.dst.nbytes, self.src.nbytes), seed)
        else:
            target = Store(self.dst_kind, self.dst.nbytes, [seed, 0])
            source = Store(self.src_kind, self.src.nbytes, [seed, 1])
        source.put_numbers(self.src, self.dst.dtype)
        for store in dict.fromkeys([target, source]):
            store.commit()
        return target, source


@st.composite
def pairs(draw, dst_kinds, src_kinds, dtypes, least_bytes=0):
    source, target = draw(dtypes)
    count = least_bytes // min(source.itemsize, target.itemsize)
    count = min(count, 4 * least_bytes // max(source.itemsize, target.itemsize))
    shape = draw(large_shapes(count) if least_bytes else small_shapes)
    dst = draw(placements(shape, target))
    src = draw(placements(draw(broadcast_from(shape)), source, repeats=True))
    return Pair(draw(dst_kinds), dst, draw(src_kinds), src)
