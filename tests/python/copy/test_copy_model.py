"""copy and copy_async leave the same bytes as numpy.copyto, whatever the ends are like."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stores import KINDS, NUMBERS, Pair, Placement, dtype_pairs, in_either_order, kinds, pairs

import pykernels as pk

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")

# The route changes with the size.
MEDIUM, LARGE = 300 * 2**10, 5 * 2**20
DIRECTIONS = [("device", "numpy"), ("numpy", "device"), ("device", "device"), ("numpy", "numpy")]
DIRECTIONS += [("device", "pinned"), ("pinned", "device"), ("device", None), ("numpy", None)]


def check(pair, in_background):
    target, source = pair.build()
    dst, src = target.array(pair.dst), source.array(pair.src)
    if in_background:
        pk.copy_async(dst, src).wait()
    else:
        pk.copy(dst, src, casting="unsafe")
    np.copyto(target.modelled(pair.dst), source.modelled(pair.src).copy(), "unsafe")
    target.check()
    source.check()


def check_drawn(data, dst_kind, src_kind, least_bytes=0):
    in_background = data.draw(st.booleans(), "async")
    dtypes = dtype_pairs("same_kind" if in_background else "unsafe")
    check(
        data.draw(pairs(st.just(dst_kind), st.just(src_kind), dtypes, least_bytes)), in_background
    )


@pytest.mark.parametrize("src_kind", [*KINDS, None], ids=lambda kind: kind or "overlapping")
@pytest.mark.parametrize("dst_kind", KINDS)
@settings(max_examples=25)
@given(data=st.data())
def test_small_arrays_between_all_kinds_of_memory(dst_kind, src_kind, data):
    check_drawn(data, dst_kind, src_kind)


@pytest.mark.parametrize("source", NUMBERS, ids=str)
@settings(max_examples=3)
@given(data=st.data())
def test_every_pair_of_numeric_dtypes(source, data):
    for target in NUMBERS:
        dtypes = st.tuples(in_either_order(source), in_either_order(target))
        check(data.draw(pairs(kinds, kinds, dtypes)), in_background=False)


@pytest.mark.parametrize(("dst_kind", "src_kind"), DIRECTIONS)
@settings(max_examples=10)
@given(data=st.data())
def test_arrays_of_hundreds_of_kibibytes(dst_kind, src_kind, data):
    check_drawn(data, dst_kind, src_kind, MEDIUM)


@pytest.mark.parametrize(("dst_kind", "src_kind"), DIRECTIONS[:3])
@settings(max_examples=4)
@given(data=st.data())
def test_arrays_of_several_mebibytes(dst_kind, src_kind, data):
    check_drawn(data, dst_kind, src_kind, LARGE)


# The view of a 2-D array, its dtype, and the dtype of the array in C order at the other end.
COMMON_CASES = {
    "left half": (lambda a: a[:, :515], "f4", "f4"),
    "reversed": (lambda a: a[::-1], "f4", "f4"),
    "every other": (lambda a: a[:, ::2], "f4", "f4"),
    "transposed": (lambda a: a.T, "f4", "f4"),
    "transposed and resized": (lambda a: a.T[::-1], "f8", "f2"),
    "doubles and floats": (lambda a: a, "f8", "f4"),
    "bytes and floats": (lambda a: a, "u1", "f4"),
}


@pytest.mark.parametrize("name", COMMON_CASES)
@pytest.mark.parametrize(("view_kind", "dense_kind"), DIRECTIONS[:3])
def test_common_layouts_of_several_mebibytes_both_ways(view_kind, dense_kind, name):
    select, view_dtype, dense_dtype = COMMON_CASES[name]
    whole = np.empty((1201, 1030), view_dtype)
    chosen = select(whole)
    offset, dense = chosen.ctypes.data - whole.ctypes.data, np.empty(chosen.shape, dense_dtype)
    view_end = view_kind, Placement(chosen.shape, whole.dtype, offset, chosen.strides, whole.nbytes)
    dense_end = dense_kind, Placement(dense.shape, dense.dtype, 0, dense.strides, dense.nbytes)
    check(Pair(*view_end, *dense_end), in_background=False)
    check(Pair(*dense_end, *view_end), in_background=np.can_cast(view_dtype, dense_dtype))
