"""What each release stored still opens, with the same values. Some samples are in tests/data."""

import csv
import json
import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from adapters import attempt, run
from places import DATA
from reports import fields
from toolchains import require_package

import pykernels as pk

HERE = Path(__file__).resolve().parent
FIRST, SECOND, THIRD = HERE / "0.1.0", HERE / "0.2.0", HERE / "0.3.0"
RECORDING = DATA / "recording-v1.csv"
MIB = 1 << 20

MATRIX = np.arange(6, dtype="f4").reshape(2, 3)
STEPS = np.array([0.5, 1, 2, 4])
FLOATS = "float16", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"
# What pk.save and pkt.save were each given, with metadata; they wrote the same file. "tied" was the
# same object as "matrix".
SAVED = {
    "matrix": MATRIX,
    "tied": MATRIX,
    "transposed": MATRIX.T,
    "0-d": np.array(-3, "i8"),
    "empty": np.zeros((0, 3), "u1"),
    'größe "1"': np.array([1, 65535], "u2"),
    "bool": np.array([True, False, True]),
    "complex64": np.array([1 + 2j], "c8"),
    **{name: STEPS.astype(getattr(ml_dtypes, name, name)) for name in FLOATS},
}
SAVED_ALONE = {
    "transposed.npy": MATRIX.T,
    "big-endian.npy": np.array([1, -2], ">i2"),
    "records.npy": np.array([(1, 2.5, b"ab")], [("id", "u1"), ("x", ">f8"), ("name", "S3")]),
    "dates.npy": np.array("2020-02-29", "M8[D]"),
    "tensor.npy": STEPS.astype("f2"),
}


def described(array):
    return array.dtype, array.shape, array.tobytes()


def unpickled(path):
    return pickle.loads(path.read_bytes())


def report_of(*arguments, exit_code=0):
    command = sys.executable, "-P", "-m", "pykernels", *arguments, "--json", "-"
    result = attempt(*command, PYKERNELS_BACKEND="cpu")  # measuring a GPU takes long
    assert result.returncode == exit_code, result.stderr
    return json.loads(result.stdout)


def test_buffers_load_and_are_pickled_under_the_same_name():
    buffer = unpickled(DATA / "buffers-v1.pickle")["fortran"]
    assert described(buffer.to_numpy()) == described(MATRIX.T)
    assert pickle.dumps(buffer, 0).startswith(b"cpykernels._pickling\nload_buffer\n")


def test_enums_records_and_errors_load():
    stored = unpickled(FIRST / "objects.pickle")
    assert stored["space"] is pk.MemorySpace.DEVICE and stored["domain"] is pk.MathDomain.HALF
    pool, workspace, block = stored["pool"], stored["workspace"], stored["block"]
    assert type(pool) is pk.PoolStats and (pool.requested, pool.page_bytes) == (100, 16 * MIB)
    assert type(workspace) is pk.WorkspaceStats
    assert (workspace.device_capacity, workspace.pinned_capacity) == (4096, 2048)
    assert type(block) is pk.BlockInfo and (block.nbytes, block.tag) == (100, "weights")
    assert len(stored["errors"]) == 10
    for built_in, error in stored["errors"]:
        assert isinstance(error, pk.Error) and isinstance(error, built_in)
        assert (str(error), error.status) == ("stored", 1)

    pool = unpickled(SECOND / "pool-stats.pickle")
    assert type(pool) is pk.PoolStats and (pool.requested, pool.total_used) == (100, 256)


def test_a_share_handle_is_understood_and_found_stale():
    handle = pk.ffi.new("pk_share_handle*", [(DATA / "share-handle-v1.bin").read_bytes()])
    status = pk.lib.pk_open_shared(handle, pk.ffi.NULL, pk.ffi.new("void**"))
    assert status == pk.lib.PK_ERROR_INVALID_VALUE
    # A damaged handle has the same status.
    assert b"stale" in pk.ffi.string(pk.lib.pk_last_error())
    with pytest.raises(ValueError, match="stale"):
        unpickled(FIRST / "objects.pickle")["handle"].open()


def test_dask_s_frames_and_plug_in_load_in_a_process_that_has_only_their_names():
    require_package("distributed")
    source = """if True:
        import pickle, sys
        from distributed.protocol import dask_deserialize
        stored = pickle.load(open(sys.argv[1], "rb"))
        buffer = dask_deserialize.dispatch(stored["class"])(stored["header"], stored["frames"])
        print(buffer.dtype, buffer.to_numpy().tolist())
        import pykernels as pk
        stored["plugin"].setup(worker=None)
        print(*(pk.default_pool(space).limit >> 20 for space in ("device", "pinned", "pageable")))
    """
    output = run(sys.executable, "-P", "-c", source, FIRST / "dask.pickle")
    assert output.splitlines() == ["int16 [[0, 1, 2], [3, 4, 5]]", "64 32 16"]


def test_a_checkpoint_loads():
    state = pk.load(SECOND / "tensors.safetensors")
    loaded = {key: described(found.to_numpy()) for key, found in state.items()}
    assert loaded == {key: described(array) for key, array in SAVED.items()}


@pytest.mark.parametrize("name", SAVED_ALONE)
def test_an_array_loads(name):
    found, saved = pk.load(SECOND / name).to_numpy(), SAVED_ALONE[name]
    assert (found.dtype.name, found.tolist()) == (saved.dtype.name, saved.tolist())


def test_checkpoints_load_as_tensors_and_into_a_module_with_ties():
    require_package("torch")
    import torch

    import pykernels.torch as pkt

    state = pkt.load(SECOND / "tensors.safetensors")
    assert state.keys() == SAVED.keys()
    for name, array in SAVED.items():
        assert (str(state[name].dtype), state[name].tolist()) == (
            f"torch.{array.dtype}",
            array.tolist(),
        )

    model = torch.nn.Sequential(torch.nn.Embedding(2, 3), torch.nn.Linear(3, 2, bias=False))
    model[1].weight = model[0].weight
    pkt.load(SECOND / "module.safetensors", out=model)
    assert model[1].weight is model[0].weight and model[0].weight.tolist() == MATRIX.tolist()


def test_a_tie_that_was_written_once_loads_under_both_names():
    state = pk.load(THIRD / "tied.safetensors")
    found = {name: buffer.to_numpy().tolist() for name, buffer in state.items()}
    assert found == {"0.weight": MATRIX.tolist(), "1.weight": MATRIX.tolist()}


def test_shards_load():
    state = pk.load(THIRD / "shards")
    loaded = {key: described(found.to_numpy()) for key, found in state.items()}
    assert loaded == {"matrix": described(MATRIX), "steps": described(STEPS)}


def test_a_training_state_loads_with_its_views():
    require_package("torch")
    import pykernels.torch as pkt

    state = pkt.load(THIRD / "state.pt")
    matrix, row = state["model"]["matrix"], state["model"]["row"]
    assert (matrix.tolist(), state["step"], state["betas"]) == (MATRIX.tolist(), 7, (0.5, 0.75))
    assert row.data_ptr() == matrix[1].data_ptr() and row.tolist() == MATRIX[1].tolist()
    assert pk.inspect(THIRD / "state.pt").metadata == {"run": "sample"}


@pytest.mark.parametrize(
    ("choice", "peak"),
    [
        ("--device=0", 96 * MIB + 300),
        ("--device=1", 1000),
        ("--space=pinned", 4096),
        ("--space=pageable", 65536),
    ],
)
def test_each_memory_of_a_trace_replays(choice, peak):
    report = report_of("replay", RECORDING, choice, "--passes=2")
    assert (report["peak_live"], report["passes"], report["failure"]) == (peak, 2, None)


def test_a_new_trace_has_the_columns_of_the_stored_one(tmp_path):
    source = "import pykernels as pk; pk.empty(4096, 'u1', space='pinned').free()"
    run(sys.executable, "-P", "-c", source, PYKERNELS_TRACE=tmp_path / "trace.csv")
    with RECORDING.open() as stored, (tmp_path / "trace.csv").open() as written:
        row, allocated = next(csv.DictReader(stored)), next(csv.DictReader(written))
    assert (allocated | {"id": row["id"]}).items() >= row.items()


@pytest.mark.parametrize("path", [DATA / "replay-report-v1.json", SECOND / "replay-report.json"])
def test_a_replay_report_has_the_fields_of_a_stored_one(path):
    stored = json.loads(path.read_text())
    report = report_of("replay", RECORDING, "--limit=90 MiB", exit_code=6)
    assert fields(stored) <= fields(report)
    for key in "line", "in_pass", "nbytes":
        assert report["failure"][key] == stored["failure"][key]
    assert report["series"]["live"] == stored["series"]["live"]


def test_a_benchmark_report_has_the_fields_of_the_stored_one():
    stored = json.loads((DATA / "bench-report-v1.json").read_text())
    report = report_of("bench", "--quick", "--device=0", "--only=host")
    assert fields(stored) <= fields(report)
    assert report["tables"][0]["key"] == stored["tables"][0]["key"]
