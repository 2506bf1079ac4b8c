"""The benchmark's method and output, piece by piece."""

import json
import resource
from dataclasses import replace

import numpy as np
import pytest
from places import DATA

from pykernels.cli.bench import allocators, native, plan, plot, reference, workloads
from pykernels.cli.bench.display import Display
from pykernels.cli.bench.heap import Heap, NoRoomError, check_blocks, make_steps
from pykernels.cli.bench.plan import GIB, MIB
from pykernels.cli.bench.race import Contender, Sample, race
from pykernels.cli.bench.regions import Regions
from pykernels.cli.bench.report import Figure, Report, Row, Table
from pykernels.cli.check import link
from pykernels.cli.common import outputs, units
from pykernels.cli.common.errors import CommandError, WrongBytesError

SAMPLE = DATA / "bench-report-v1.json"


def test_a_stored_report_loads_and_is_written_back_unchanged():
    text = SAMPLE.read_text()
    assert json.loads(Report.loads(text).dumps()) == json.loads(text)


@pytest.mark.parametrize("text", ["[]", '{"format": "x"}', '{"format": "pykernels-bench"}'])
def test_other_json_is_refused(text):
    with pytest.raises(ValueError, match=r"pykernels bench|version"):
        Report.loads(text)


def test_a_stored_report_can_be_plotted():
    pytest.importorskip("matplotlib")
    assert plot.draw(Report.loads(SAMPLE.read_text()), "png").startswith(b"\x89PNG")


def test_ratios_are_against_the_fastest_baseline():
    times = [("ours", 2.0), ("baseline", 8.0), ("baseline", 6.0), ("limit", 1.0)]
    row = Row("case", [Figure("name", role, value) for role, value in times], 10**9)
    assert (row.versus("baseline"), row.versus("limit"), row.gbps(row.figures[0])) == (3, 0.5, 0.5)


def test_tables_show_whole_numbers_however_narrow_the_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    figures = [Figure("a", "ours", 2e-7, 3e-6), Figure("b", "baseline", 5e-7, 5e-7)]
    Display().table(Table("key", "Title", "seconds", [Row("x", figures, 10**6), Row("y", figures)]))
    rate, time = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[-2:])
    assert rate == "x 5000 2000 2.50x 15.0 1.0"
    assert time == "y 200 ns 500 ns 2.50x 15.0 1.0"


def test_numbers_keep_three_digits():
    assert " ".join(map(units.number, (0.1234, 9.996, 53.04, 1523.7))) == "0.123 10.0 53.0 1524"
    assert [units.size(x) for x in (0, 1, 4096, 1.5 * GIB)] == ["0 B", "1 B", "4 KiB", "1.50 GiB"]


def test_a_race_takes_turns_drops_the_warm_up_and_gives_medians():
    turns = []

    def contender(name):
        seconds = iter([100.0, 1.0, 9.0, 2.0])
        return Contender(name, "ours", lambda _: turns.append(name) or Sample(next(seconds), 0))

    figures = race([contender("a"), contender("b")], replace(plan.QUICK, row_seconds=0))
    assert "".join(turns) == "ab" + "ab" + "ba" + "ab"
    assert [figure.value for figure in figures] == [2.0, 2.0]


def test_the_plan_shrinks_to_the_free_memory():
    assert plan.FULL.fitted(100 * GIB) == plan.FULL
    small = plan.FULL.fitted(2 * GIB)
    assert (small.region_bytes, small.sizes[-2:]) == (256 * MIB, (64 * MIB, 128 * MIB))
    with pytest.raises(CommandError, match="only 20 MiB"):
        plan.FULL.fitted(20 * MIB)


@pytest.mark.parametrize("wrong", [0, 2 * MIB - 1, 2 * MIB, 9 * MIB + 2])
def test_one_wrong_byte_is_found_wherever_it_is(wrong):
    a = np.zeros(9 * MIB + 3, np.uint8)
    b = a.copy()
    assert native.first_difference(a.ctypes.data, b.ctypes.data, a.nbytes) is None
    b[wrong] = 1
    assert native.first_difference(a.ctypes.data, b.ctypes.data, a.nbytes) == wrong


def test_no_destination_already_holds_the_bytes_that_it_is_about_to_get():
    memcpy = reference.plain_memcpy()
    regions = Regions(4 * MIB, memcpy)
    source, destination = regions.source("pageable"), regions.destination("pageable")
    for nbytes in [2 * MIB] * 40 + [64, MIB] * 40:
        to, start = regions.offsets("pageable", source, nbytes)
        copied = "memcpy", "pageable", destination.address + to, start, nbytes
        with pytest.raises(WrongBytesError, match=r"offset \d of"):
            regions.verify(*copied)
        memcpy.run(destination.address + to, source.address + start, nbytes)
        regions.verify(*copied)


@pytest.mark.parametrize(
    ("blocks", "problem"), [([(768, 1), (256, 513)], "overlap at 0x300"), ([(0, 1)], "null")]
)
def test_null_and_overlapping_blocks_are_found_and_neighbours_pass(blocks, problem):
    check_blocks("name", np.array([(768, 1), (256, 512)], np.uint64))
    with pytest.raises(WrongBytesError, match=problem):
        check_blocks("name", np.array(blocks, np.uint64))


def test_a_step_replaces_its_slot_and_a_failed_one_leaves_it_empty():
    with Heap(allocators.MALLOC, 3) as heap:
        heap.run(make_steps([0, 1, 2, 0, 1], [10, 20, 30, 40, 0]), passes=2)
        assert heap.live_blocks()[:, 1].tolist() == [40, 30]
        with pytest.raises(NoRoomError):
            heap.run(make_steps([0, 1], [1 << 62, 50]))
        assert heap.live_blocks()[:, 1].tolist() == [30]
    assert not heap.live_blocks().size


def test_a_mix_is_the_same_every_time_and_covers_each_power_of_two_alike():
    cycle = workloads.mixed(16 * MIB, 16_000).cycle
    assert np.array_equal(cycle, workloads.mixed(16 * MIB, 16_000).cycle)
    counts, _ = np.histogram(np.log2(cycle[:, 1]), bins=16, range=(8, 24))
    assert counts.sum() == 16_000
    assert counts.min() > 850


def test_a_result_replaces_the_target_of_a_link_and_keeps_its_mode(tmp_path):
    target, alias = tmp_path / "target", tmp_path / "alias"
    target.write_bytes(b"old")
    target.chmod(0o640)
    alias.symlink_to(target)
    outputs.write(str(alias), b"new")
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o640)
    assert sorted(tmp_path.iterdir()) == [alias, target]


def test_a_write_that_fails_half_way_leaves_the_old_file(tmp_path):
    target = tmp_path / "target"
    target.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2, limits[1]))
    try:
        with pytest.raises(CommandError, match="File too large"):
            outputs.write(str(target), b"new")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_without_nvml_the_link_comes_from_sysfs_or_is_unknown(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "NVML_LIBRARY", str(tmp_path / "absent.so"))
    monkeypatch.setattr(link, "SYSFS_DEVICES", tmp_path)
    card = tmp_path / "0000:3b:00.0"
    card.mkdir()
    (card / "current_link_speed").write_text("2.5 GT/s PCIe\n")
    (card / "max_link_speed").write_text("32.0 GT/s PCIe\n")
    (card / "current_link_width").write_text("16\n")
    (card / "max_link_width").write_text("255\n")
    found = link.read_link("0000:3B:00.0")
    assert str(found) == "generation 1 (maximum 5), width x16 (maximum unknown)"
    assert found.degraded
    assert link.read_link("0000:01:00.0") == link.Link(None, None, None, None)
