"""Making buffers, their attributes, and the end of their lives."""

import gc
import inspect
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from machines import is_live

import pykernels as pk

SPACES = {
    "device": pk.MemorySpace.DEVICE,
    "pinned": pk.MemorySpace.HOST,
    "pageable": pk.MemorySpace.PAGEABLE,
}


@pytest.mark.parametrize("shape", [7, np.int8(7), (), (3, 5), [2, 3], (2, 1, 2, 1, 2, 3)])
def test_empty_has_numpys_layout(shape, space):
    buffer, model = pk.empty(shape, "f4", space=space), np.empty(shape, "f4")
    for name in ("shape", "strides", "dtype", "ndim", "size", "nbytes"):
        assert getattr(buffer, name) == getattr(model, name)
    assert type(buffer) is pk.MemoryBuffer
    assert buffer.memory_space is SPACES[space]
    assert buffer.math_domain is pk.MathDomain.FLOAT
    assert buffer.device == (0 if space == "device" else None)
    assert buffer.pointer % (256 if space == "device" else 64) == 0


def test_a_buffer_without_elements_has_no_memory_but_works(space):
    buffer = pk.zeros((3, 0), int, space=space)
    assert (buffer.pointer, buffer.nbytes) == (0, 0)
    assert buffer.device == (0 if space == "device" else None)
    assert buffer.to_numpy().shape == (3, 0)
    buffer.record_stream(None)


def test_empty_takes_keywords_however_they_were_made():
    options = {"".join(["sp", "ace"]): "".join(["pin", "ned"]), "shape": 3, "dtype": "i2"}
    assert pk.empty(**options).memory_space is pk.MemorySpace.HOST
    assert set(options) < set(inspect.signature(pk.empty).parameters)


def test_many_dtypes_are_never_confused():
    for size in [*range(1, 100)] * 2:
        assert pk.empty(1, f"S{size}", space="pageable").nbytes == size
    fields = [("a", "u1")]
    assert pk.empty(1, fields).nbytes == 1
    fields.append(("b", "u2"))
    assert pk.empty(1, fields).nbytes == 3


@pytest.mark.parametrize("domain", [d for d in pk.MathDomain if d], ids=lambda d: d.name)
def test_the_constructor_speaks_the_structs_terms(domain, space):
    if domain is pk.MathDomain.BFLOAT16:
        pytest.importorskip("ml_dtypes")
    buffer = pk.MemoryBuffer(5, SPACES[space], domain)
    assert (buffer.shape, buffer.memory_space, buffer.math_domain) == ((5,), SPACES[space], domain)
    with pytest.raises(pk.Error):
        pk.MemoryBuffer(5, pk.MemorySpace.NULL, domain)


def test_zeros_full_and_fill_set_every_element(space):
    assert pk.zeros((5, 7), "c8", space=space).to_numpy().tobytes() == bytes(5 * 7 * 8)
    assert pk.full(3, 2.9, "i2", space=space).to_numpy().tolist() == [2, 2, 2]
    assert pk.full(2, 1.5, space=space).dtype == np.float64
    buffer = pk.full((2, 3), [1, 2, 3], ">f4", space=space)
    buffer[:, 1].fill(-7)
    assert buffer.to_numpy().tolist() == [[1, -7, 3], [1, -7, 3]]


BAD_CALLS = {
    "negative extent": (ValueError, lambda: pk.empty((2, -1), "f4")),
    "huge extent": (ValueError, lambda: pk.empty(2**64, "u1")),
    "overflowing size": (ValueError, lambda: pk.empty((2**31, 2**31), "f8")),
    "too many dimensions": (ValueError, lambda: pk.empty((1,) * 65, "f4")),
    "float extent": (TypeError, lambda: pk.empty((2.0,), "f4")),
    "no shape": (TypeError, lambda: pk.empty(None, "f4")),
    "only a dtype": (TypeError, lambda: pk.empty(dtype="f4")),
    "unknown dtype": (TypeError, lambda: pk.empty(3, "float33")),
    "object dtype": (TypeError, lambda: pk.empty(3, [("a", object)])),
    "unsized dtype": (TypeError, lambda: pk.empty(3, "S")),
    "space by position": (TypeError, lambda: pk.empty(3, "f4", "pinned")),
    "unknown keyword": (TypeError, lambda: pk.empty(3, "f4", like=None)),
    "repeated argument": (TypeError, lambda: pk.empty(3, "f4", shape=3)),
    "unknown space": (ValueError, lambda: pk.empty(3, "f4", space="gpu")),
    "absent device": (ValueError, lambda: pk.empty(3, "f4", device=999)),
    "negative device": (ValueError, lambda: pk.empty(3, "f4", device=-2)),
    "named device": (ValueError, lambda: pk.empty(3, "f4", device="mps")),
    "null domain": (ValueError, lambda: pk.MemoryBuffer(1, 2, pk.MathDomain.NULL)),
    "value out of range": (OverflowError, lambda: pk.full(3, 2**64, "u1")),
    "value of no number": (ValueError, lambda: pk.full(3, "many", "f4")),
    "synchronize an absent device": (ValueError, lambda: pk.synchronize(999)),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_arguments_raise_our_error_and_the_builtin(name):
    builtin, call = BAD_CALLS[name]
    with pytest.raises(builtin) as caught:
        call()
    assert isinstance(caught.value, pk.Error)


def test_running_out_of_memory_is_a_memory_error_and_passes():
    with pytest.raises(MemoryError) as caught:
        pk.empty(2**60, "u1")
    assert isinstance(caught.value, pk.OutOfMemoryError)
    assert caught.value.status == 2
    assert pk.full(1, 3).to_numpy() == 3


USES = {
    "pointer": lambda b: b.pointer,
    "struct": lambda b: b.struct,
    "to_numpy": lambda b: b.to_numpy(),
    "fill": lambda b: b.fill(0),
    "view": lambda b: b[1:],
    "record_stream": lambda b: b.record_stream(None),
    "source": lambda b: pk.to_device(b),
    "asarray": np.asarray,
    "memoryview": memoryview,
    "dlpack": lambda b: b.__dlpack__(),
    "with": lambda b: b.__enter__(),
}


@pytest.mark.parametrize("use", USES)
def test_a_freed_buffer_and_its_views_raise_on_use(use, space):
    with pk.zeros(8, "f4", space=space) as buffer:
        view, pointer = buffer[2:][1:], buffer.pointer
    assert not is_live(pointer)
    buffer.free()
    for freed in (buffer, view):
        with pytest.raises(ValueError, match="freed"):
            USES[use](freed)


def test_a_view_keeps_the_block_until_it_is_dropped(space):
    view = pk.full(8, 5, space=space)[4:]
    pointer = view.pointer
    assert view.to_numpy().tolist() == [5] * 4
    del view
    assert not is_live(pointer)


def test_freeing_a_view_ends_only_that_view():
    buffer = pk.full(4, 5)
    with buffer[1:] as view:
        pass
    with pytest.raises(ValueError, match="freed"):
        view.to_numpy()
    assert buffer.to_numpy().tolist() == [5] * 4


def test_a_cycle_through_a_wrapped_object_is_collected():
    class Holder(np.ndarray):
        pass

    holder = Holder(8)
    holder.buffer = pk.as_buffer(holder)[1:]
    alive = weakref.ref(holder)
    del holder
    gc.collect()
    assert alive() is None


def test_common_calls_leak_no_references():
    array, stream = np.zeros(4, np.dtype([("a", "f4")])), pk.Stream()
    watched = array, array.dtype, stream, pk.MemoryBuffer

    def exercise():
        pk.to_device(array, stream=stream)[1:].to_numpy(stream=stream, pinned=True)
        memoryview(pk.as_buffer(array))
        pk.as_buffer(array).view("f4").__dlpack__()
        return [sys.getrefcount(each) for each in watched]

    gc.collect()
    exercise()
    assert exercise() == exercise()


def test_repr_says_what_and_where():
    buffer = pk.empty((2, 3), "f4")
    facts = "<pykernels.MemoryBuffer shape=(2, 3) dtype=float32"
    assert repr(buffer) == f"{facts}, device 0 at {buffer.pointer:#x}>"
    assert "strides=(4, 12)" in repr(buffer.T)
    assert "pinned at" in repr(pk.empty(1, "u1", space="pinned"))
    assert repr(pk.as_buffer(b"abc")).endswith("read-only>")
    buffer.free()
    assert repr(buffer) == f"{facts}, freed>"


def test_the_struct_works_in_flat_calls_and_keeps_its_buffer():
    values = np.arange(6, dtype="f8")
    struct = pk.empty(8, "f8")[2:].struct
    gc.collect()
    assert (struct.memorySpace, struct.mathDomain, struct.size) == (2, 3, 6)
    result = np.zeros_like(values)
    assert pk.lib._AutoCopy(struct, pk.as_buffer(values).struct) == 0
    assert pk.lib._AutoCopy(pk.as_buffer(result).struct, struct) == 0
    assert result.tolist() == values.tolist()
    pointer = struct.pointer
    del struct
    assert not is_live(pointer)


def test_the_struct_refuses_what_it_cannot_describe():
    too_long = np.empty(2**32, "u1")  # never touched
    for array in (np.empty((4, 4)).T, np.empty(4, ">f4"), np.empty(4, "S3"), too_long):
        with pytest.raises(ValueError, match="struct"):
            _ = pk.as_buffer(array).struct


def test_library_path_names_the_library_in_the_process():
    assert pk.library_path() in Path("/proc/self/maps").read_text()
