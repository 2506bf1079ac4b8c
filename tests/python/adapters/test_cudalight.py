"""libpykernels_cudalight.so: the flat ABI for CudaLight's 32-byte object."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint

import numpy as np
import pytest
from adapters import adapter_path, attempt, build, flags, run
from machines import is_live, returns_only_after_drain, write_late

import pykernels as pk

HOST, DEVICE = 1, 2
NULL_DOMAIN, DOUBLE, BYTE = 0, 3, 4
VTABLE, ROWS = 0x1122334455667788, 0xABCDEF01
COPIES = ["HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Auto"]


class Object(ctypes.Structure):
    _fields_ = (
        ("vtable", c_size_t),
        ("pointer", c_size_t),
        ("space", c_int),
        ("domain", c_int),
        ("size", c_uint),
        ("rows", c_uint),
    )


def make(pointer=0, size=64, space=DEVICE, domain=BYTE):
    return Object(VTABLE, pointer, space, domain, size, ROWS)


def around(array):
    return make(array.ctypes.data, array.nbytes, HOST)


@pytest.fixture(scope="module")
def adapter():
    return ctypes.CDLL(adapter_path("cudalight"))


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    library = tmp_path_factory.mktemp("kernels") / "libCudaLightKernels.so"
    return build("c++", "cudalight_kernels.cpp", library, "-shared", "-fPIC")


@pytest.mark.parametrize(("suffix", "space"), [("", "device"), ("Host", "pinned")])
def test_an_allocation_writes_only_the_pointer(adapter, suffix, space):
    made = make(size=100, domain=DOUBLE)
    assert adapter[f"_Alloc{suffix}"](byref(made)) == 0
    assert bytes(made) == bytes(make(made.pointer, size=100, domain=DOUBLE))
    (block,) = (each for each in pk.default_pool(space).blocks() if each.pointer == made.pointer)
    assert block.nbytes == 800
    assert adapter[f"_Free{suffix}"](byref(made)) == 0
    assert not is_live(made.pointer)


@pytest.mark.parametrize("name", COPIES)
def test_each_copy_goes_up_as_an_object_and_down_raw(adapter, name):
    sent, received = np.arange(64, dtype="u1"), np.zeros(64, "u1")
    with pk.empty(64, "u1") as block:
        assert adapter[f"_{name}Copy"](byref(make(block.pointer)), byref(around(sent))) == 0
        ends = c_size_t(received.ctypes.data), c_size_t(block.pointer)
        assert adapter[f"_{name}CopyRaw"](*ends, 8, HOST, DOUBLE) == 0
    assert (received == sent).all()


@pytest.mark.parametrize(("suffix", "space"), [("", "device"), ("Host", "pinned")])
def test_raw_forms_allocate_and_free(adapter, suffix, space):
    pointer = c_size_t()
    assert adapter[f"_Alloc{suffix}Raw"](byref(pointer), 5, DEVICE, DOUBLE) == 0
    assert (pointer.value, 40) in [(b.pointer, b.nbytes) for b in pk.default_pool(space).blocks()]
    assert adapter[f"_Free{suffix}Raw"](pointer, 5, DEVICE, DOUBLE) == 0
    assert not is_live(pointer.value)


def test_device_functions_share_the_librarys_current_device(adapter):
    count, device, ours = c_int(), c_int(), pk.ffi.new("int*")
    assert adapter._GetDeviceCount(byref(count)) == 0
    assert adapter._SetDevice(count.value - 1) == 0
    assert adapter._GetDevice(byref(device)) == pk.lib.pk_get_device(ours) == 0
    assert device.value == ours[0] == count.value - 1
    assert adapter._SetDevice(count) == pk.lib.PK_ERROR_INVALID_DEVICE


def test_bad_input_gets_the_flat_codes_and_changes_nothing(adapter):
    def refused(status, mention):
        return status == 1 and mention in pk.ffi.string(pk.lib.pk_last_error()).decode()

    dest, short = np.zeros(64, "u1"), np.ones(8, "u1")
    assert refused(adapter._Alloc(None), "buffer")
    assert refused(adapter._AutoCopy(None, byref(around(short))), "dest")
    assert refused(adapter._AutoCopy(byref(around(dest)), None), "source")
    assert refused(adapter._AutoCopy(byref(around(dest)), byref(around(short))), "only 8")
    assert refused(adapter._Alloc(byref(make(domain=NULL_DOMAIN))), "Null")
    assert refused(adapter._Free(None), "buffer")
    assert not dest.any()


def test_size_zero_succeeds_before_any_other_check(adapter):
    empty = make(pointer=123, size=0, domain=NULL_DOMAIN)
    assert adapter._AutoCopy(byref(empty), None) == 0
    assert (adapter._Alloc(byref(empty)), empty.pointer) == (0, 0)
    assert adapter._Free(byref(empty)) == 0


def test_a_copy_follows_the_default_stream(adapter, machine):
    received = np.zeros(64, "u1")
    with pk.zeros(64, "u1") as block:
        write_late(machine, block.pointer, 7, 64, 0)
        assert adapter._AutoCopy(byref(around(received)), byref(make(block.pointer))) == 0
    assert (received == 7).all()


@pytest.mark.parametrize("name", ["_Free", "_ThreadSynchronize"])
def test_a_free_and_a_synchronize_wait_for_the_device(adapter, machine, name):
    made = make()
    assert adapter._Alloc(byref(made)) == 0
    arguments = [byref(made)] if name == "_Free" else []
    machine.stall(machine.stream())
    assert returns_only_after_drain(machine, lambda: adapter[name](*arguments)) == 0
    if not arguments:
        assert adapter._Free(byref(made)) == 0


def test_a_program_linked_with_the_adapter_first_uses_it(kernels, tmp_path):
    client = build("c++", "cudalight_client.cpp", tmp_path / "a", *flags("cudalight"), kernels)
    assert run(client) == "ok\n"


def test_preloading_takes_over_a_finished_program(kernels, tmp_path):
    client = build("c++", "cudalight_client.cpp", tmp_path / "a", kernels)
    assert "_Alloc" in attempt(client).stderr
    trace = tmp_path / "trace.csv"
    settings = {"LD_DEBUG": "bindings", "PYKERNELS_TRACE": str(trace)}
    result = attempt(client, LD_PRELOAD=adapter_path("cudalight"), **settings)
    assert (result.returncode, result.stdout) == (0, "ok\n")
    # The two documented ways of seeing who served a call.
    bindings = [line for line in result.stderr.splitlines() if f"file {client} " in line]
    assert any("libpykernels_cudalight.so" in line and "`_Alloc'" in line for line in bindings)
    assert trace.read_text().count("alloc,") == 4


def test_an_import_by_library_name_reaches_an_adapter_that_the_library_links(tmp_path):
    """As C# finds its functions."""
    options = "-shared", "-fPIC", "-DWITHOUT_MEMORY_MANAGER", "-Wl,--no-as-needed"
    path = build("c++", "cudalight_kernels.cpp", tmp_path / "k.so", *options, *flags("cudalight"))
    library, pointer = ctypes.CDLL(path), c_size_t()
    assert library._AllocRaw(byref(pointer), 5, DEVICE, DOUBLE) == 0
    assert is_live(pointer.value)
    assert library._FreeRaw(pointer, 5, DEVICE, DOUBLE) == library._GetDeviceStatus() == 0


def test_both_layouts_work_in_one_process_under_preloading(run_python):
    source = """
        import ctypes, struct, numpy, pykernels as pk
        def as_object(pointer):
            return ctypes.create_string_buffer(struct.pack("PPiiII", 1, pointer, 2, 1, 4, 9), 32)
        by_name = ctypes.CDLL(None)
        sent, received = numpy.arange(4, dtype="i4"), numpy.zeros(4, "i4")

        theirs = as_object(0)
        assert by_name._Alloc(theirs) == 0
        assert by_name._AutoCopy(theirs, as_object(sent.ctypes.data)) == 0
        pointer = struct.unpack_from("PP", theirs)[1]

        first = pk.ffi.new("MemoryBuffer*", [pointer, 2, 1, 4])
        second = pk.ffi.new("MemoryBuffer*", [0, 2, 1, 4])
        assert pk.lib._Alloc(second) == pk.lib._AutoCopy(second, first) == pk.lib._Free(first) == 0

        theirs = as_object(second.pointer)
        assert by_name._AutoCopy(as_object(received.ctypes.data), theirs) == 0
        assert by_name._Free(theirs) == 0
        print(received, pk.default_pool().stats().live_blocks)
    """
    assert run_python(source, LD_PRELOAD=adapter_path("cudalight")) == "[0 1 2 3] 0\n"
