"""The `sweep` section: what it covers, and what it does with rows that go wrong."""

import ast
import re
from dataclasses import replace

import pytest
from benching import SMALL
from places import ROOT

import pykernels as pk
from benchmarks.sweep import tables
from benchmarks.sweep.case import Case
from benchmarks.sweep.from_c import FUNCTION
from pykernels.cli.bench.plan import KIB
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import CommandError, WrongBytesError

# Public calls that have no row, by the reason. Each word is a regular expression.
NO_ROW = {
    "It reads or changes a setting, or says what is installed.": """
        backend library_path set_default_pool Pool.allow_peer pk_abi_version pk_backend
        pk_thread_count pk_available_host_memory pk_parse_size pk_set_default_pool
        pk_set_interrupt_check pk_pool_[gs]et_options pk_pool_allow_peer pk_pool_is_suspended
        pk_last_error.* pk_(pause|resume)_fences pk_stream_(un)?register pk_pool_(begin|end)_use
        PoolLimits.*
    """,
    "A process calls it once, and the rows that follow show its effect.": """
        integrations.install warm_up pk_warm_up offload_mempool_(clear|stats_.*)
    """,
    "Neither the driver, torch nor CuPy has locks, holds, tags or a list of leaks.": """
        MemoryBuffer.(un)?lock unlock leak_check pk_(un)?lock pk_hold pk_export pk_release
        pk_fence_reuse pk_set_tag pk_list_blocks
    """,
    "They have no workspaces either. Allocating in one has rows, as has making one from C.": """
        footprints\\..* Workspace(.(attached|detached|current|clone|expand|close))? pk_footprint_.*
        pk_workspace_(attach|detach|current|get_stats)
    """,
    "It is all the work of a call that has a row.": """
        pk_open_shared pk_compare load_buffer Pin PoolMemoryResource(.deallocate)? Pool.close
    """,
}
# The class of each receiver in the rows' statements, by its source.
RECEIVERS = {
    r"\w+_(pk|pin)(\[.*\]|\.T)?|pk\.empty\(.*": "MemoryBuffer",
    r"pool|sleeper|pk\.(Pool|default_pool)\(\)": "Pool",
    r"stream|pk\.Stream\(\)": "Stream",
    "workspace": "Workspace",
    r"pk\.\w+_async\(.*": "Transfer",
    r"pk\.pin\(.*": "Pin",
    "handle": "SharedHandle",
    "resource": "PoolMemoryResource",
}
# The special methods that a function calls on its first argument.
PROTOCOLS = {
    **{name: f"__{name}__" for name in ("len", "bool", "int", "float", "complex", "format", "str")},
    **{"list": "__iter__", "operator.index": "__index__", "np.asarray": "__array__"},
    **{"copy.copy": "__copy__", "copy.deepcopy": "__deepcopy__", "pickle.dumps": "__reduce_ex__"},
    "torch.from_dlpack": "__dlpack__",
}


def public_calls():
    listing = (ROOT / "tests/data/abi.txt").read_text()
    in_python = re.findall(r"^([\w.]+): (?:function|\w*method|class)\(", listing, re.MULTILINE)
    in_c = re.findall(r"^export (\w+)", listing, re.MULTILINE)
    source = (ROOT / "pykernels/torch/__init__.py").read_text()
    in_torch = ast.literal_eval(source.partition("__all__ = ")[2])
    calls = {*in_python, *in_c, *(f"pkt.{name}" for name in in_torch)}
    return {call for call in calls if not call.endswith(("Error", "__exit__"))}


def calls_in(source):
    def method(receiver, name):
        text = ast.unparse(receiver)
        return [f"{kind}.{name}" for form, kind in RECEIVERS.items() if re.fullmatch(form, text)]

    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Name(name) if FUNCTION.match(name):
                yield name
            case ast.Attribute(receiver, name):
                yield re.sub(r"^(pk|our_core)\.", "", ast.unparse(node))
                yield from method(receiver, name)
            case ast.Subscript(receiver, _, context):
                stores = isinstance(context, ast.Store)
                yield from method(receiver, "__setitem__" if stores else "__getitem__")
            case ast.withitem(receiver):
                yield from method(receiver, "__enter__")
            case ast.Compare(_, [ast.In()], [receiver]):
                yield from method(receiver, "__contains__")
            case ast.Compare(receiver, [ast.Eq()]):
                yield from method(receiver, "__eq__")
            case ast.Call(function, [receiver, *_]) if ast.unparse(function) in PROTOCOLS:
                yield from method(receiver, PROTOCOLS[ast.unparse(function)])


def calls_with_a_row():
    return {call for case in tables.CASES for call in calls_in(case.ours)}


def test_every_public_call_has_a_row_or_a_reason():
    excused = "|".join(word for words in NO_ROW.values() for word in words.split())
    missing = public_calls() - calls_with_a_row()
    assert sorted(call for call in missing if not re.fullmatch(excused, call)) == []


def test_every_excuse_is_for_public_calls_that_have_no_row():
    public, timed = public_calls(), calls_with_a_row()
    for word in (word for words in NO_ROW.values() for word in words.split()):
        calls = {call for call in public if re.fullmatch(word, call)}
        assert calls and not calls & timed, word


def test_every_case_has_a_peer_and_a_label_of_its_own_that_fits():
    labels = [case.label for case in tables.CASES]
    assert len(set(labels)) == len(labels)
    assert [case.label for case in tables.CASES if len(case.label) > 40 or not case.peers] == []


@pytest.fixture
def session():
    if pk.backend() == "sim":
        pytest.skip("only the library can read the sim backend's device memory")
    return Session.open(0, replace(SMALL, region_bytes=256 * KIB, batch_seconds=0), lambda _: None)


def sweep(session, *cases):
    """The rows, and what was raised after them."""
    rows = []
    try:
        for table in tables.measure(session, cases):
            rows += table.rows
    except CommandError as error:
        return rows, error
    return rows, None


RIGHT = Case("right", "pk.copy(y_pk, x_np)", ["y_np[...] = x_np"], "x_np")


def test_every_row_runs_and_every_peer_agrees(session):
    cases = [replace(case, shapes=case.shapes[:1]) for case in tables.CASES]
    rows, error = sweep(session, *cases)
    assert error is None
    assert [note for note in session.notes if "failed" in note] == []
    ratios = [ratio for row in rows if (ratio := row.versus("baseline"))]
    assert ratios == sorted(ratios)
    assert len(rows) > len(cases) / 2


@pytest.mark.parametrize(
    ("ours", "route", "raised"),
    [
        ("pk.copy(y_pk[1:], x_np[1:])", "python", WrongBytesError),
        ("y_pk; x_np", "python", WrongBytesError),
        ("pk.copy(y_pk, x_np.T[1:])", "python", CommandError),
        ("pk_memcpy(y_pk, x_np, nbytes - 4, 0)", "c", WrongBytesError),
        ("pk_memcpy(y_pk, 0, nbytes, 0)", "c", CommandError),
        ("pk.to_device(-x_np)", "plug-in", WrongBytesError),
    ],
)
def test_a_row_that_goes_wrong_fails_the_run_and_loses_no_other(session, ours, route, raised):
    wrong = Case("wrong", ours, [], "x_np", route=route)
    rows, error = sweep(session, RIGHT, wrong, replace(RIGHT, label="later"))
    assert sorted(row.case.split()[0] for row in rows) == ["later", "right"]
    assert type(error) is raised and str(error).startswith("'wrong ")


def test_a_peer_that_is_wrong_or_fails_gives_way_to_the_next(session):
    peers = ["y_np", "y_np[...] = x_np[1:]", "y_np[...] = x_np.tolist()"]
    (row,), error = sweep(session, replace(RIGHT, peers=peers))
    assert error is None and row.best("baseline").method == peers[2]
    assert sum("failed, and is left out" in note for note in session.notes) == 2


def test_rows_are_chosen_by_a_word_and_logged_as_they_end(session, monkeypatch, capsys):
    monkeypatch.setenv("SWEEP_ROWS", "igh,nothing")
    (row,), _ = sweep(session, RIGHT, replace(RIGHT, label="other"))
    assert row.case.startswith("right") and row.case in capsys.readouterr().err
    monkeypatch.setenv("SWEEP_ROWS", "nothing")
    assert "SWEEP_ROWS" in str(sweep(session, RIGHT)[1])
