"""Pickles and share handles, as this release wrote them."""

import pickle
from pathlib import Path

import pykernels as pk

HERE = Path(__file__).resolve().parent
DATA = HERE.parents[1] / "data"
HANDLE = (DATA / "share-handle-v1.bin").read_bytes()
OBJECTS = HERE / "objects.pickle"


def fnv_1a(data):
    total = 0xCBF29CE484222325
    for byte in data:
        total = (total ^ byte) * 0x100000001B3 % 2**64
    return total


def open_shared(data):
    handle, out = pk.ffi.new("pk_share_handle*", [data]), pk.ffi.new("void**")
    status = pk.lib.pk_open_shared(handle, pk.ffi.NULL, out)
    return status, pk.ffi.string(pk.lib.pk_last_error()).decode()


def check_stored_buffers_load_and_are_stored_under_the_same_name():
    with (DATA / "buffers-v1.pickle").open("rb") as file:
        buffer = pickle.load(file)["fortran"]
    assert type(buffer) is pk.MemoryBuffer
    assert buffer.to_numpy().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert pickle.dumps(buffer, 0).startswith(b"cpykernels._pickling\nload_buffer\n")


def check_stored_enums_and_records_load():
    stored = pickle.loads(OBJECTS.read_bytes())
    assert stored["space"] is pk.MemorySpace.DEVICE and stored["domain"] is pk.MathDomain.HALF
    pool, workspace, block = stored["pool"], stored["workspace"], stored["block"]
    assert type(pool) is pk.PoolStats and (pool.requested, pool.page_bytes) == (100, 16 << 20)
    assert type(workspace) is pk.WorkspaceStats
    assert (workspace.device_capacity, workspace.pinned_capacity) == (4096, 2048)
    assert type(block) is pk.BlockInfo and (block.nbytes, block.tag) == (100, "weights")


def check_stored_errors_load_as_their_built_in_kinds():
    """Dask and multiprocessing pickle what a worker raises, by the name of its class."""
    errors = pickle.loads(OBJECTS.read_bytes())["errors"]
    assert len(errors) == 10
    for built_in, error in errors:
        assert isinstance(error, pk.Error) and isinstance(error, built_in)
        assert (str(error), error.status) == ("stored", 1)


def check_a_stored_handle_is_understood_and_found_stale():
    status, message = open_shared(HANDLE)
    assert status == pk.lib.PK_ERROR_INVALID_VALUE and "stale" in message, message

    handle = pickle.loads(OBJECTS.read_bytes())["handle"]
    assert type(handle) is pk.SharedHandle
    try:
        handle.open()
    except ValueError as error:
        assert "stale" in str(error), error
    else:
        raise AssertionError("It opened.")


def check_a_new_handle_has_the_layout_of_the_stored_one():
    """A mark and a version, two random names, 16 unused bytes, and a checksum of those."""
    buffer, new = pk.empty(1, "u1", shareable=True), pk.ffi.new("pk_share_handle*")
    assert pk.lib.pk_share(pk.ffi.cast("void*", buffer.pointer), new) == 0
    for handle in HANDLE, bytes(pk.ffi.buffer(new)):
        assert handle[:8] == b"PKSHARE\x01"
        assert any(handle[8:24]) and any(handle[24:40]) and not any(handle[40:56])
        assert handle[56:] == fnv_1a(handle[:56]).to_bytes(8, "little")
