"""Every pair of dtypes converts bit for bit as NumPy and ml_dtypes do, on every route."""

import functools
import itertools
import math

import numpy as np
import pytest

import pykernels as pk

BFLOAT16 = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype("f2"), BFLOAT16, np.dtype("f4"), np.dtype("f8")]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS, np.dtype("c8"), np.dtype("c16")]
FRACTION_BITS = (7, 10, 23, 52)

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")


def host_to_host(source, dtype):
    result = np.empty(source.shape, dtype)
    pk.copy(result, source, casting="unsafe")
    return result


def strided(source, dtype):
    result = np.empty(2 * source.size, dtype)[::2]
    pk.copy(result, source[::-1], casting="unsafe")
    return result[::-1]


def upload(source, dtype):
    return pk.to_device(source, dtype).to_numpy()


def download(source, dtype):
    return pk.to_device(source).to_numpy(dtype)


def device_to_device(source, dtype):
    result = pk.empty(source.shape, dtype)
    pk.copy(result, pk.to_device(source), casting="unsafe")
    return result.to_numpy()


every_route = pytest.mark.parametrize(
    "route", [host_to_host, strided, upload, download, device_to_device]
)


def part_bits(array):
    """The bits of each real number in `array`, as native unsigned integers."""
    size = array.itemsize // (2 if array.dtype.kind == "c" else 1)
    bits = np.frombuffer(array.tobytes(), f"u{size}")
    return bits if array.dtype.isnative else bits.byteswap()


def in_both_orders(array):
    yield array
    if array.itemsize > 1:
        yield part_bits(array).byteswap().view(array.dtype.newbyteorder())


def assert_same_bits(result, expected, source):
    __tracebackhide__ = True
    assert result.dtype.name == expected.dtype.name
    got, wanted = (part_bits(array).reshape(source.size, -1) for array in (result, expected))
    wrong = np.flatnonzero((got != wanted).any(axis=1))
    if wrong.size:
        given = part_bits(source).reshape(source.size, -1)
        shown = [[hex(part) for part in bits[wrong[0]]] for bits in (given, got, wanted)]
        pytest.fail(
            f"{source.dtype!r} to {result.dtype!r}: {wrong.size} of {source.size} differ; "
            "{} gave {}, not {}".format(*shown)
        )


def edge_integers():
    """Powers of two, the ties of every float format above them, and the neighbours of both."""
    powers = [1 << exponent for exponent in range(65)]
    ties = [p + (odd * p >> bits + 1) for p in powers for bits in FRACTION_BITS for odd in (1, 3)]
    centres = {0, 65504, 65520, *powers, *ties}
    return sorted({sign * (c + step) for c in centres for step in (-1, 0, 1) for sign in (1, -1)})


def edge_floats(dtype):
    """Both signs of the places where rounding or range changes, with their neighbours."""
    exponents = [*range(-152, -123), *range(-27, -12), *range(-2, 66), 127, 128]
    fractions = [1, 1.5, 1.25, 1.75]
    fractions += [1 + odd * 0.5 ** (bits + 1) for bits in FRACTION_BITS[:3] for odd in (1, 3)]
    fractions += [2 - 0.5 ** (bits + 1) for bits in FRACTION_BITS[:3]]
    centres = [math.ldexp(fraction, exponent) for exponent in exponents for fraction in fractions]
    with np.errstate(all="ignore"):
        bits = part_bits(np.array([*centres, 0, math.inf, math.nan], "f8").astype(dtype))
    bits = np.concatenate([bits - 1, bits, bits + 1])
    return np.concatenate([bits, bits ^ (1 << 8 * dtype.itemsize - 1)]).view(dtype)


@functools.cache
def samples(dtype):
    random = np.random.default_rng(dtype.itemsize)
    if dtype.kind == "b":
        return random.integers(0, 2, 1001).astype(bool)
    if dtype.kind == "c":
        parts = samples(np.dtype(f"f{dtype.itemsize // 2}"))
        pairs = np.stack([parts, random.permutation(parts)], axis=1).view(dtype).ravel()
        return np.concatenate([pairs, np.array([0, 1, 1j, complex(-0.0, -0.0)], dtype)])
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    noise = np.frombuffer(random.bytes(4001 * dtype.itemsize), dtype)
    if dtype.kind == "f":
        moderate = np.ldexp(random.normal(size=2000), random.integers(-30, 66, 2000))
        return np.concatenate([edge_floats(dtype), noise, moderate.astype(dtype)])
    limits = np.iinfo(dtype)
    edges = [value for value in edge_integers() if limits.min <= value <= limits.max]
    shifts = random.integers(0, limits.bits, noise.size).astype(dtype)
    return np.concatenate([np.array(edges, dtype), noise, noise >> shifts])


def rounded_once_to_bfloat16(source):
    """Older ml_dtypes round twice, through float32, so break its false ties by the exact value."""
    nearest = source.astype("f4")
    for i in np.flatnonzero((nearest.view("u4") & 0xFFFF == 0x8000) & np.isfinite(nearest)):
        exact, tie = source[i].item(), nearest[i].item()
        if exact != tie:
            nearest[i] = np.nextafter(nearest[i], np.float32(np.inf if exact > tie else -np.inf))
    return nearest.astype(BFLOAT16)


def defined_casts(source_dtype, dtype):
    """The samples whose cast does not depend on the CPU, and what they become."""
    source = samples(source_dtype)
    is_complex = source_dtype.kind == "c"
    with np.errstate(all="ignore"):
        if dtype in INTEGERS and (is_complex or source_dtype in FLOATS):
            whole = np.trunc((source.real if is_complex else source).astype("f8"))
            limits = np.iinfo(dtype)
            source = source[(whole >= float(limits.min)) & (whole < float(limits.max + 1))]
        if dtype == BFLOAT16 and source.itemsize >= 4:
            return source, rounded_once_to_bfloat16(source.real)
        return source, source.astype(dtype)


@every_route
@pytest.mark.parametrize("source_dtype", DTYPES, ids=str)
def test_casts_match_numpy_in_either_byte_order(source_dtype, route):
    for dtype in DTYPES:
        native, expected = defined_casts(source_dtype, dtype)
        assert_same_bits(route(native, dtype), expected, native)

        # Byte order does not depend on the values, so a few hundred of them are enough.
        few = slice(None, None, max(native.size // 600, 1))
        pairs = itertools.product(in_both_orders(native[few]), in_both_orders(expected[few]))
        for source, wanted in itertools.islice(pairs, 1, None):
            assert_same_bits(route(source, wanted.dtype), wanted, source)


def documented_integer(value, dtype):
    bits = max(8 * dtype.itemsize, 32)
    top = 1 << bits - 1
    if dtype.kind == "u" and dtype.itemsize >= 4 and value >= top:
        return int(value) if value < 2 * top else 0
    return (int(value) if abs(value) < top else -top) % 256**dtype.itemsize


@every_route
@pytest.mark.parametrize("source_dtype", FLOATS, ids=str)
def test_nan_and_out_of_range_floats_become_the_documented_integers(source_dtype, route):
    sizes = [1.5, 200, 300, 4e4, 7e4, 2.0**31, 3e9, 2.0**32, 5e9, 2.0**63, 1e19, 2.0**64, 1e30]
    values = [sign * size for size in [*sizes, math.inf, math.nan] for sign in (1, -1)]
    with np.errstate(all="ignore"):
        source = np.array(values * 3).astype(source_dtype)  # long enough for a vector loop
    for dtype in INTEGERS:
        bits = [documented_integer(value, dtype) for value in source.astype("f8").tolist()]
        expected = np.array(bits, f"u{dtype.itemsize}").view(dtype)
        assert_same_bits(route(source, dtype), expected, source)


@every_route
def test_any_nonzero_bool_byte_converts_as_true(route):
    source = np.arange(256, dtype="u1").view(bool)
    for dtype in DTYPES[1:]:
        expected = np.minimum(np.arange(256), 1).astype(dtype)
        assert_same_bits(route(source, dtype), expected, source)
