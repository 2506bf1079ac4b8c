"""A large device buffer is compared with a number by a kernel, which gives NumPy's answers."""

import operator
import warnings

import numpy as np
import pytest

import pykernels as pk
from pykernels._buffer import comparing

RELATIONS = [getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "contains")]
DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", ">i4"]
INTEGERS = [0, 1, -1, 2, 127, 128, -129, 255, 256, 2049, 70000, 2**24 + 1, 2**31, 2**53 + 1]
INTEGERS += [2**63 - 1, 2**63, -(2**63), 2**64 - 1, 2**64, -(2**70), 10**400]
FLOATS = [0.0, -0.0, 0.1, 0.5, -0.5, 1.0, -1.5, 127.5, 65520.0, 1e-45, 5e-324, 2.0**53, 2.0**63]
FLOATS += [1e300, -1e300, np.inf, -np.inf, np.nan]
TYPED = [np.float64(0.1), np.float32(0.1), np.float16(0.1), np.float64(1e300), np.int8(-1)]
TYPED += [np.uint64(2**63), np.int64(2049), np.True_, np.array(0.1), np.timedelta64(1, "ns")]
OTHERS = [*INTEGERS, *FLOATS, *TYPED, True, 1j, 1 + 0j, None, "1"]


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(comparing, "_WORTH_A_KERNEL", 0)


@pytest.fixture
def no_download(monkeypatch):
    if pk.backend() == "cpu":
        pytest.skip("needs kernels; the backend is cpu")
    monkeypatch.delattr(comparing, "fetch")


def edge_values(dtype):
    """The numbers above in this dtype, each with the bit patterns on either side of it."""
    with np.errstate(all="ignore"):
        integers = np.array([value % 2**64 for value in INTEGERS], "u8").view("i8")
        values = np.concatenate([integers.astype(dtype), np.array(FLOATS).astype(dtype)])
    bits = values.view(f"u{values.itemsize}")
    return np.concatenate([bits, bits + 1, bits - 1]).view(dtype)


def outcome(relation, array, other):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            answer = relation(array, other)
        except (TypeError, OverflowError) as error:
            return isinstance(error, TypeError)
    return type(answer), np.shape(answer), np.asarray(answer).tolist()


@pytest.mark.parametrize("dtype", [*DTYPES, "bfloat16"])
def test_every_relation_to_every_number_is_numpys(dtype, at_any_size):
    if dtype == "bfloat16":
        dtype = pytest.importorskip("ml_dtypes").bfloat16
    values = edge_values(dtype)
    buffer = pk.to_device(values)
    for other in OTHERS:
        for relation in RELATIONS:
            wanted = outcome(relation, values, other)
            assert outcome(relation, buffer, other) == wanted, (relation, other)


@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a.T, lambda a: a[::-1, 1::2], lambda a: a[3:, :-1], lambda a: a[None]],
)
def test_a_large_view_is_compared_without_a_download(view, no_download):
    values = np.arange(301 * 131, dtype="f8").reshape(301, 131)
    buffer, values = view(pk.to_device(values)), view(values)
    assert np.array_equal(buffer < 20000.5, values < 20000.5)
    for number in (0, 1, 2, 301 * 131 - 2, 301 * 131 - 1, 301 * 131):
        assert (number in buffer) is (number in values)


@pytest.mark.parametrize("dtype", ["g", "float8_e5m2", ">f4"])
def test_floats_that_no_kernel_reads_are_compared_on_the_host(dtype, at_any_size):
    if dtype.startswith("float8"):
        dtype = getattr(pytest.importorskip("ml_dtypes"), dtype)
    values = np.arange(5).astype(dtype)
    assert np.array_equal(pk.to_device(values) == 1, values == 1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_answers_are_numpys_while_denormals_are_flushed(dtype, at_any_size):
    torch = pytest.importorskip("torch")
    values = edge_values(dtype)
    buffer = pk.to_device(values)
    torch.set_flush_denormal(True)
    try:
        for other in [*FLOATS, 0, float(np.finfo(dtype).tiny)]:
            for relation in RELATIONS:
                wanted = outcome(relation, values, other)
                assert outcome(relation, buffer, other) == wanted, (relation, other)
    finally:
        torch.set_flush_denormal(False)


def test_a_comparison_follows_the_buffers_pending_work(machine, no_download):
    stream = pk.Stream()
    buffer = pk.zeros(2**15, "i4", stream=stream)
    assert 7 not in buffer
    machine.delay(stream.handle)
    buffer.fill(7, stream=stream)
    assert 7 in buffer


def test_an_empty_or_freed_buffer_is_compared_as_a_small_one_is(at_any_size):
    buffer = pk.zeros((0, 3), "f4")
    assert 0 not in buffer and (buffer == 0).shape == (0, 3)
    buffer = pk.zeros(3, "f4")
    buffer.free()
    with pytest.raises(pk.Error, match="freed"):
        _ = 0 in buffer
