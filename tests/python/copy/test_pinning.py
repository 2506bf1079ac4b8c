"""pk.pin: the caller's arrays, pinned where they are."""

import copy
import weakref

import numpy as np
import pytest

import pykernels as pk
from pykernels._runtime import pointer_info


def assert_pinned(array, expected=True):
    space = pointer_info(array.ctypes.data).space
    assert (space == pk.lib.PK_PINNED) == (expected and pk.backend() != "cpu")


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1], np.s_[3:900:7]])
def test_an_array_is_pinned_inside_the_block_and_copies_both_ways(view):
    array = np.arange(1 << 20)[view]
    expected = array.copy()
    with pk.pin(array):
        assert_pinned(array)
        assert_pinned(array[-1:])
        on_device = pk.to_device(array)
        array[:] = 0
        pk.copy_async(array, on_device)  # only the end of the block waits for it
    assert np.array_equal(array, expected)
    assert_pinned(array, False)


def test_the_handle_keeps_the_array_until_it_is_closed_or_dropped():
    array = np.ones(1000)
    first, second, alive = pk.pin(array), pk.pin(array[10:]), weakref.ref(array)
    del array
    first.close()
    first.close()
    assert_pinned(alive())
    del second
    assert alive() is None


def test_neighbours_on_one_page_are_pinned_apart():
    array = np.arange(200)
    with pk.pin(array[:100]), pk.pin(array[100:]):
        assert np.array_equal(pk.to_device(array).to_numpy(), array)
        with pytest.raises(ValueError, match="only in part"):
            pk.pin(array)


@pytest.mark.parametrize("mode", ["r", "c", "r+"])
def test_a_mapped_file_is_pinned_or_refused_and_is_copied_either_way(mode, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(1 << 20))
    array = np.load(tmp_path / "a.npy", mmap_mode=mode)
    handle = status = None
    try:
        handle = pk.pin(array)
    except RuntimeError as error:
        status = error.status
    assert status is None or (status, pk.backend()) == (pk.lib.PK_ERROR_NOT_SUPPORTED, "cuda")
    assert_pinned(array, handle is not None)
    assert np.array_equal(pk.to_device(array).to_numpy(), np.arange(1 << 20))


def test_what_cannot_be_pinned_is_refused_and_nothing_is_fine():
    with pytest.raises(ValueError, match="on a device"):
        pk.pin(pk.zeros(3))
    with pytest.raises(TypeError, match="no memory"):
        pk.pin([1, 2])
    with pk.pin(np.empty((0, 3))) as handle, pytest.raises(TypeError, match="copied"):
        copy.copy(handle)


def test_pinned_memory_cannot_be_resized_from_under_the_driver():
    torch = pytest.importorskip("torch")
    tensor, raw = torch.ones(1000, dtype=torch.bfloat16, requires_grad=True), bytearray(1000)
    with pk.pin(tensor), pk.pin(raw):
        with pytest.raises(RuntimeError, match="not resizable"):
            tensor.untyped_storage().resize_(0)
        with pytest.raises(BufferError):
            raw.clear()


def test_a_forked_child_reads_the_array_and_closes_its_handle(run_python):
    source = """
        import os, numpy as np, pykernels as pk
        array = np.arange(1 << 20)
        with pk.pin(array) as handle:
            if os.fork() == 0:
                handle.close()
                os._exit(int(array[1 << 19] != 1 << 19))
            status = os.wait()[1]
            array[5] = -1
            print(status, pk.to_device(array).to_numpy()[5])
    """
    assert run_python(source) == "0 -1\n"
