"""The driver's pinning finds its pages there, and is otherwise left as it is."""

import ctypes

import pytest
from preloading import once, run_calls

# Without that advice, which came with Linux 6.1, only blocks much larger than these are sped up.
MADV_COLLAPSE = 25
collapses = ctypes.CDLL(None).madvise(None, ctypes.c_size_t(0), MADV_COLLAPSE) == 0
pytestmark = [once, pytest.mark.skipif(not collapses, reason="the kernel lacks MADV_COLLAPSE")]

QUICK, PLAIN = "pinning, sped up", "pinning, passed on"


@pytest.mark.parametrize(
    ("function", "flags"),
    [
        ("'cuMemHostAlloc'", "0"),
        ("'cuMemAllocHost_v2'", ""),
        ("look_up('cuMemHostAlloc', 13000)", "3"),
        ("look_up('cuMemAllocHost', 13000)", ""),
    ],
)
def test_a_large_block_is_the_drivers_own_and_has_its_pages(function, flags):
    outcome = run_calls(f"""
        for _ in range(2):
            block = allocate({function}, 8 * MIB, {flags})
            assert resident(block, 8 * MIB) == 1
            assert ctypes.string_at(block, 8 * MIB) == bytes(8 * MIB)
            assert in_child(lambda: ctypes.memset(block, 7, 1) and 0) == 0
            assert ctypes.string_at(block, 1) == bytes([7])
            assert call("cuMemFreeHost", block) == 0
        assert "/dev/zero" not in open("/proc/self/maps").read()
    """)
    assert outcome.calls == {QUICK: 2, "unpinning, with its waits": 2}
    assert "took nothing" not in outcome.report


def test_it_needs_neither_a_report_nor_a_second_thread():
    source = "assert resident(allocate('cuMemHostAlloc', 8 * MIB, 0), 8 * MIB) == 1"
    assert run_calls(source, PYKERNELS_REPORT=None, PYKERNELS_THREADS=1).report == ""


@pytest.mark.parametrize("sharing", ["MAP_PRIVATE", "MAP_SHARED"])
def test_untouched_memory_gets_its_pages_before_it_is_registered_and_keeps_its_bytes(sharing):
    outcome = run_calls(f"""
        memory = mapping(48 * MIB, mmap.{sharing})
        ctypes.memset(memory + 9 * MIB, 7, 1)
        assert call("cuMemHostRegister_v2", memory + 4 * MIB + 5, 40 * MIB - 9, 1) == 0
        assert resident(memory + 4 * MIB, 40 * MIB) == 1
        assert resident(memory, 2 * MIB) == resident(memory + 46 * MIB, 2 * MIB) == 0
        assert ctypes.string_at(memory, 48 * MIB).rstrip(bytes(1)) == bytes(9 * MIB) + bytes([7])
    """)
    assert outcome.calls == {QUICK: 1}


@pytest.mark.parametrize(
    ("before", "size", "flags", "settings"),
    [
        ("", "MIB", 0, {}),
        ("", "8 * MIB", 4, {}),  # write-combined, or I/O memory
        ("", "8 * MIB", 8, {}),  # read-only
        ("", "8 * MIB", 0, {"PYKERNELS_OBSERVE": 1}),
        ("cu.stand_in_integrate()", "8 * MIB", 0, {}),
    ],
)
def test_other_calls_do_not_even_load_the_library(before, size, flags, settings):
    source = f"""
        {before}
        block, memory = allocate("cuMemHostAlloc", {size}, {flags}), mapping({size})
        assert call("cuMemHostRegister_v2", memory, {size}, {flags}) == 0
        assert resident(block, {size}) == resident(memory, {size}) == 0 and not has_library()
    """
    assert run_calls(source, **settings).calls == {PLAIN: 2}


@pytest.mark.parametrize(
    "before",
    [
        "libc.mprotect(c_void_p(memory + 4 * MIB), MIB, mmap.PROT_READ)",
        "libc.munmap(c_void_p(memory + 4 * MIB), 4096)",
        "call('cuMemHostRegister_v2', memory, MIB, 0)",
        "call('cuMemHostRegister_v2', memory + 7 * MIB, MIB, 0)",
        "f = open(path, 'w+b'); f.truncate(8 * MIB); memory = mapping(8 * MIB, 2, f.fileno())",
    ],
    ids=["read-only", "a hole", "pinned head", "pinned tail", "a file"],
)
def test_a_range_that_the_driver_may_refuse_is_not_touched(before, tmp_path):
    outcome = run_calls(f"""
        memory, path = mapping(8 * MIB), {str(tmp_path / "file")!r}
        {before}
        call("cuMemHostRegister_v2", memory, 8 * MIB, 0)
        assert resident(memory, 4 * MIB) == 0
    """)
    assert list(outcome.calls) == [PLAIN]


def test_errors_are_the_drivers_and_the_programs_own_mappings_are_left_alone():
    outcome = run_calls("""
        allocate("cuMemHostAlloc", 8 * MIB, 0)
        assert call("cuMemHostAlloc", 0, 8 * MIB, 0) == 1
        assert call("cuMemHostAlloc", byref(c_void_p()), 1 << 60, 0) == 2
        assert call("cuMemHostRegister_v2", 0, 8 * MIB, 0) == 1
        assert in_child(lambda: call("cuMemHostAlloc", byref(c_void_p()), 8 * MIB, 0)) == 3
        assert resident(mapping(8 * MIB, mmap.MAP_SHARED), 8 * MIB) == 0
    """)
    assert outcome.calls == {QUICK: 1, PLAIN: 3}


def test_if_the_library_cannot_start_the_driver_pins_alone():
    outcome = run_calls("allocate('cuMemHostAlloc', 8 * MIB, 0)", PYKERNELS_THREADS="many")
    assert (outcome.calls, "PYKERNELS_THREADS" in outcome.report) == ({PLAIN: 1}, True)


def test_threads_may_pin_at_once():
    outcome = run_calls("""
        from concurrent.futures import ThreadPoolExecutor
        allocate("cuMemHostAlloc", 4 * MIB, 0)
        with ThreadPoolExecutor(4) as threads:
            blocks = threads.map(lambda _: allocate("cuMemHostAlloc", 4 * MIB, 0), range(12))
        assert [resident(block, 4 * MIB) for block in blocks] == [1] * 12
    """)
    assert outcome.calls == {QUICK: 13}
