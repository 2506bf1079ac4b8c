"""The sections that can measure other installations too, at a tiny size on the host."""

import shutil
import sys
from types import SimpleNamespace

import pytest
from adapters import attempt
from places import SUPPORT
from toolchains import require_package, require_programs

import pykernels as pk
from benchmarks.__main__ import main
from benchmarks.copies import copiers, link
from benchmarks.installations import Installation
from benchmarks.jobs import tables as jobs
from pykernels.cli.bench import plan
from pykernels.cli.bench.display import Display
from pykernels.cli.bench.report import Figure, Row, Table
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import CommandError, WrongBytesError
from pykernels.cli.common.installation import installed_path

pytestmark = pytest.mark.backend("cpu")

MIB = plan.MIB
NUMPY_AS_CUPY = """
from types import SimpleNamespace
from numpy import abs, asarray, log1p, array as asnumpy
cuda = SimpleNamespace(Device=lambda index: SimpleNamespace(use=int))
"""
# It stands for the jobs' worker. A job's name says what becomes of it under `pykernels run`.
SCRIPTED = """
import os, time

class Worker:
    def __init__(self, *_): pass
    def make_model(self): return ""
    def preload(self): return os.environ["LD_PRELOAD"]
    def run(self, job):
        ours = bool(self.preload())
        if ours and job == "dies": raise SystemExit("last words")
        if ours and job == "fails": return {"error": "no room"}
        if job == "lacks": return {"missing": "cupy"}
        digest = {"differs": ours, "varies": time.time_ns()}.get(job, 0)
        return {"cost": [1, 3] if ours else [2, 2], "digest": digest}
"""


@pytest.fixture
def session():
    small = plan.Plan(32 * MIB, (16 * MIB,), min_rounds=1, row_seconds=0, batch_seconds=0)
    return Session.open(0, small, lambda _: None)


@pytest.fixture
def old(tmp_path):
    """Another installation, which like the first release has no pykernels.torch."""
    ignored = shutil.ignore_patterns("torch", "__pycache__")
    shutil.copytree(installed_path("lib").parent, tmp_path / "old/pykernels", ignore=ignored)
    return Installation("old", tmp_path / "old")


@pytest.fixture
def script(monkeypatch, tmp_path):
    (tmp_path / "scripted.py").write_text(SCRIPTED)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(jobs, "WORKER", "scripted:Worker")
    return lambda *names: monkeypatch.setattr(jobs, "PYTHON_JOBS", {name: name for name in names})


def test_every_job_runs_and_gives_the_same_result_under_run(session, monkeypatch, tmp_path):
    for package in "torch", "transformers", "accelerate":
        require_package(package)
    (tmp_path / "cupy.py").write_text(NUMPY_AS_CUPY)
    # transformers would take the tests' kernels.py for the package of that name.
    monkeypatch.setattr(sys, "path", [str(tmp_path), *(p for p in sys.path if p != str(SUPPORT))])
    monkeypatch.setattr(jobs, "MAX_ROUNDS", 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # more only slow down jobs that are so small
    (table,) = jobs.with_and_without(session)
    assert [row.case for row in table.rows] == [*jobs.PYTHON_JOBS, "geometric mean"]
    assert all(row.versus("baseline") > 0 for row in table.rows)


def test_the_solver_compiles_and_says_when_it_has_no_device(tmp_path):
    require_programs("nvcc")
    failures = []
    (program,) = jobs._compile_solver(SimpleNamespace(gpu=True), tmp_path, failures).values()
    result = attempt(program, "0", CUDA_VISIBLE_DEVICES="")
    assert (failures, result.returncode, result.stdout, bool(result.stderr)) == ([], 1, "", True)


def test_each_installation_s_jobs_run_under_its_own_preload(session, script, old):
    script("works", "lacks")
    (table,) = jobs.with_and_without(session, [old])
    assert table.contenders() == ["plain", "pykernels", "old"]
    assert {row.case: row.versus("baseline") for row in table.rows} == {
        "works": 2,
        "geometric mean": 2,
    }
    notes = "\n".join(session.notes)
    assert (
        f"old preloads {old.folder}/pykernels/lib/" in notes and "plain preloads nothing" in notes
    )
    assert "cupy is not installed" in notes


def test_an_installation_without_run_is_left_out_of_the_jobs(session, script, old):
    (old.folder / "pykernels/__main__.py").write_text("raise SystemExit('no such command')")
    script("works")
    (table,) = jobs.with_and_without(session, [old])
    assert table.contenders() == ["plain", "pykernels"]
    assert "no such command" in session.notes[-1]


@pytest.mark.parametrize(
    ("job", "kind", "mention"),
    [
        ("dies", CommandError, "last words"),
        ("fails", CommandError, "no room"),
        ("varies", CommandError, "plain runs differ"),
        ("differs", WrongBytesError, "differs under pykernels"),
    ],
)
def test_a_bad_job_is_an_error_after_the_others_results(job, kind, mention, session, script):
    script(job, "works")
    tables = jobs.with_and_without(session)
    assert {row.case: row.versus("baseline") for row in next(tables).rows}["works"] == 2
    with pytest.raises(kind, match=mention):
        next(tables)


def test_link_gives_each_installation_s_copies_beside_the_pinned_rate(session, old):
    require_package("torch")
    copies, state = link.as_programs_copy(session, [old])
    assert len(copies.rows) == 13
    assert copies.contenders() == ["pykernels", "old", "pinned"]
    assert state.contenders() == ["pykernels", "pinned"]
    assert all(row.versus("limit") > 0 for row in copies.rows + state.rows)
    assert any(f"old is {old.folder}/" in note for note in session.notes)


@pytest.mark.parametrize(
    "request_",
    [
        ("download", MIB, 1),
        ("upload", MIB, 2, True),
        ("upload", MIB, 2, False),
        ("download_to_new", MIB, 2),
    ],
)
def test_a_copy_that_drops_its_tail_is_noticed_after_one_that_worked(request_, monkeypatch):
    def short(dst, src, nbytes, stream, real=pk.lib.pk_memcpy):
        return real(dst, src, nbytes - 4096 if nbytes == MIB else nbytes, stream)

    method, *arguments = request_
    copy = getattr(copiers.Copier(0, 4 * MIB), method)
    assert copy(*arguments)[2]
    lib = SimpleNamespace(pk_memcpy=short, pk_stream_synchronize=pk.lib.pk_stream_synchronize)
    monkeypatch.setattr(pk, "lib", lib)
    right = copy(*arguments)[2]
    monkeypatch.undo()
    assert not right


def test_another_installation_has_its_own_ratio_share_and_cores(capsys):
    figures = [Figure("a", "ours", 2, 8), Figure("b", "other", 4, 12), Figure("c", "limit", 1)]
    Display().table(Table("key", "Title", "seconds", [Row("x", figures, 10**9)]))
    line = " ".join(capsys.readouterr().out.splitlines()[-1].split())
    assert line == "x 0.500 0.250 1.00 2.00x 50% 25% 4.0 3.0"


@pytest.mark.parametrize(
    ("text", "mention"),
    [("site", "NAME=FOLDER"), ("old=/nowhere", "not installed"), ("plain=site", "already")],
)
def test_a_bad_installation_is_refused(text, mention, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit, match="2"):
        main(["--beside", text])
    assert mention in capsys.readouterr().err.splitlines()[-1]
