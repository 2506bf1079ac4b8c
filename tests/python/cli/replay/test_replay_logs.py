"""`pykernels replay` on PyTorch's snapshots and RMM's logs."""

import gzip
import json
import os
import pickle

import pytest

from pykernels.cli import main

pytestmark = pytest.mark.backend("cpu")

MIB = 1 << 20


def entry(action, address, size):
    return {"action": action, "addr": address, "size": size * MIB, "stream": 0}


def block(address, size, state="active_allocated"):
    return {
        "address": address,
        "size": size * MIB + 512,
        "requested_size": size * MIB,
        "state": state,
    }


def snapshot(without=()):
    """Blocks of 1 and 2 MiB are there at the start. The free of the last one is still pending."""
    history = [
        entry("segment_map", 0, 40),
        entry("alloc", 30, 4),
        *(entry(free, 10, 1) for free in ("free_requested", "free_completed")),
        entry("free_requested", 30, 4),
        entry("alloc", 10, 8),
        entry("free_completed", 30, 4),
        {"action": "oom", "size": 99 * MIB},
        entry("segment_unmap", 0, 30),
        entry("free_requested", 10, 8),
    ]
    blocks = [block(10, 8, "active_pending_free"), block(20, 2), block(30, 4, "inactive")]
    segment = {"device": 1, "address": 10, "total_size": 20 * MIB, "blocks": blocks}
    history = [step for step in history if step["action"] not in without]
    return {"segments": [segment], "device_traces": [[], history]}


@pytest.fixture
def replay(tmp_path, capsys):
    def run(contents, *options, name="log", status=0):
        (tmp_path / name).write_bytes(contents)
        assert main(["replay", str(tmp_path / name), *options]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in options else out + err

    return run


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("without", "peak"), [((), 14), (["free_completed"], 10)])
def test_a_snapshot_counts_earlier_blocks_and_torchs_peak(replay, pack, without, peak):
    report = replay(pack(pickle.dumps(snapshot(without))), "--json", "-")
    facts = (
        "device",
        "allocations",
        "earlier_blocks",
        "earlier_bytes",
        "peak_live",
        "torch_reserved",
    )
    assert [report["trace"][fact] for fact in facts] == [1, 2, 2, 3 * MIB, peak * MIB, 50 * MIB]
    assert f"asked for {99 * MIB:,} bytes, with {10 * MIB:,} live" in report["notes"][0]


def test_it_says_whether_the_job_fits(replay):
    contents = pickle.dumps(snapshot())
    fitting = " ".join(replay(contents, "--limit", "16 MiB").split())
    assert "torch had reserved 50 MiB" in fitting and "fits yes" in fitting
    assert "does not fit, at entry 6" in replay(contents, "--limit", "12 MiB", status=6)


def test_an_old_snapshot_is_a_list_of_segments(replay):
    blocks = [{"size": 1024, "state": "active_allocated", "history": [{"real_size": 1000}]}] * 2
    old = [{"device": 0, "address": 0, "total_size": 4096, "blocks": blocks}]
    report = replay(pickle.dumps(old), "--json", "-")
    assert (report["peak_live"], "no history" in report["notes"][0]) == (2000, True)


def test_a_pickle_runs_no_code(replay, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert "mkdir" in replay(pickle.dumps(Maker()), status=2)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (pickle.dumps(snapshot())[:-9], "cut off"),
        (pickle.dumps({"weights": 1}), "lacks 'segments'"),
        (pickle.dumps(7), "another form"),
        (
            pickle.dumps({"segments": [], "device_traces": [[entry("alloc", 1, -1)]]}),
            "another form",
        ),
    ],
)
def test_other_pickles_are_refused(replay, contents, cause):
    assert cause in replay(contents, status=2)


RMM = """Thread,Time,Action,Pointer,Size,Stream
7,10:00:00.1,free,0x10,100,0
7,10:00:00.2,allocate,0x20,1000,0x5f00
8,10:00:00.3,allocate,(nil),0,0
8,10:00:00.4,allocate failure,(nil),9999,0
7,10:00:00.5,allocate,0x10,50,0x0
8,10:00:00.6,free,0x20,1000,0
7,10:00:00.7,allo"""


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: "\n".join(line.partition(",")[2] for line in text.split("\n")).encode(),
    ],
)
def test_an_rmm_log(replay, save):
    report = replay(save(RMM), "--json", "-", name="log.dev3.csv")
    facts = "device", "allocations", "earlier_bytes", "peak_live", "torch_reserved"
    assert [report["trace"][fact] for fact in facts] == [3, 2, 100, 1050, None]
    assert ["cut off" in report["notes"][0], "9,999 bytes" in report["notes"][1]] == [True, True]


@pytest.mark.parametrize(
    ("old", "new"), [("free,0x10", "fly,0x10"), ("0x10,100", "1.6E+01,100"), (",100,", ",,")]
)
def test_a_bad_row_of_it_is_named(replay, old, new):
    assert "line 2" in replay(RMM.replace(old, new, 1).encode(), status=2).lower()


@pytest.mark.parametrize("column", ["Action", "Pointer", "Size"])
def test_a_column_that_it_lacks_is_named(replay, column):
    said = replay(RMM.replace(column, "Other").encode(), status=2)
    assert f"line 1: the header has no '{column.lower()}' column; an RMM log needs" in said
