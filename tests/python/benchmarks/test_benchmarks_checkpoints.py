"""The checkpoints section, on its tiny model."""

import pytest

from benchmarks.__main__ import main
from pykernels.cli.bench import plan
from pykernels.cli.bench.report import Report
from pykernels.cli.bench.session import Session
from pykernels.cli.common.errors import WrongBytesError

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.backend("cpu")


def test_every_row_has_ours_and_a_figure_to_compare_it_with(small_plan, capsys):
    assert main(["--json", "-", "--only", "checkpoints"]) == 0
    rows = [row for table in Report.loads(capsys.readouterr().out).tables for row in table.rows]
    assert [row.case for row in rows] == ["save_async", "Stager", "step", "save, flushed", "load"]
    assert all(row.versus("baseline") or row.versus("limit") for row in rows)


def test_a_snapshot_with_other_values_ends_the_run(monkeypatch):
    from benchmarks.checkpoints import training
    from pykernels.torch import _snapshot

    monkeypatch.setattr(_snapshot, "plan_download", lambda _targets, _sources: lambda: None)
    with pytest.raises(WrongBytesError, match="save_async"):
        list(training.measure(Session.open(0, plan.QUICK, lambda _: None)))
