"""Reading traces, however they were saved or damaged."""

import csv
import gzip
import io
import re
import zipfile

import numpy as np
import pytest
from fuzzing import is_one_short_line, mutated
from hypothesis import given
from hypothesis import strategies as st
from places import DATA

from pykernels.cli.common.errors import UsageError
from pykernels.cli.common.trace.reader import read_trace
from pykernels.cli.replay.player import play

RECORDING = DATA / "recording-v1.csv"
HEADER = "op,id,bytes\n"
PLAIN = HEADER + "alloc,7,1536\nalloc,8,2000000\nfree,7,1536\nalloc,7,4\n"
EVENTS = [(True, 0, 1536), (True, 1, 2000000), (False, 0, 1536), (True, 2, 4)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "job.csv"

    def read(content, **choice):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path, **choice)

    return read


def events(trace):
    return list(zip(trace.is_alloc, trace.slot, trace.nbytes, strict=True))


def test_each_allocation_gets_the_next_slot_even_if_its_id_was_used_before(read):
    trace = read(PLAIN)
    assert events(trace) == EVENTS
    assert (trace.name, trace.slots, trace.peak_live, trace.notes) == ("job", 3, 2001536, ())
    assert trace.line.tolist() == [2, 3, 4, 5]
    assert (trace.is_alloc.dtype, trace.slot.dtype, trace.nbytes.dtype) == (bool, "i8", np.uint64)


SAVED = {
    "gzipped under a plain name": gzip.compress(PLAIN.encode()),
    "gzipped UTF-16": gzip.compress(PLAIN.encode("utf-16")),
    "UTF-8 with a mark": PLAIN.encode("utf-8-sig"),
    "Unicode text": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": PLAIN.encode("utf-16-be"),
    "Windows-1252": f"Mémoire\n{PLAIN}".replace("2000000", "2\xa0000\xa0000").encode("cp1252"),
    "a mark before a commented header": f"#{PLAIN}".encode("utf-8-sig"),
    "zeros after a crash": PLAIN + "\0" * 4000,
    "old Mac lines": PLAIN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + PLAIN.replace(",", ";"),
    "aligned with spaces": PLAIN.replace(",", "   "),
    "padded": PLAIN.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.split()),
    "upper case": PLAIN.upper(),
    "titles and gaps": "A run, with op, id and bytes\n,,\n\n" + PLAIN.replace("\n", "\n,,\n\n"),
    "comments": PLAIN.replace("free", "# one, two, three, four\nfree"),
    "comments with quotes": PLAIN.replace("free,7,1536", '# a, "b\nfree,7,1536\n# c"'),
    "header repeated": PLAIN.replace("free", HEADER + "free"),
    "a total": PLAIN + "Total,,2003076\n",
    "empty cells at the end": HEADER + PLAIN.removeprefix(HEADER).replace("\n", ",,\n"),
    "no last line end": PLAIN.rstrip(),
    "frees with no size": PLAIN.replace("free,7,1536", "free,7"),
    "other columns and order": (
        ',Bytes,note,OP,Id\n#0,1536,"a,\nb",Alloc,0x7f\n#1,2000000,,alloc,w\n'
        "#2,0,,free,0x7f\n#3,4,,alloc,0x7f\n"
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_way_a_file_was_saved_does_not_change_its_events(read, form):
    assert events(read(SAVED[form])) == EVENTS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("place", [2**16 - 1, 2**16, 2**18 - 1, 2**18 + 5])
def test_a_character_that_tells_the_encoding_may_come_anywhere(read, encoding, place):
    start = "op;id;bytes\r\n" + "".join(f"alloc;{n};8\r\n" for n in range(place // 16))
    text = f"{start}alloc;last;".ljust(place - 1) + "2\xa0000\xa0000\r\n"
    trace = read(text.encode(encoding))
    assert (trace.nbytes[-1], trace.line[-1]) == (2_000_000, place // 16 + 2)


@pytest.mark.parametrize(
    "cell",
    [
        *("1,234,567", "1.234.567", "1 234 567", "1'234'567", "12,34,567", "1,234,567.00"),
        *("1234567.0", "1234567,000", "1.234567E+06", "1,234567e6", "'1234567", '="1234567"'),
    ],
)
def test_a_formatted_size_with_one_meaning_is_read(read, cell):
    trace = read(f"op;id;bytes\nalloc;1;{cell}\n")
    assert (trace.peak_live, trace.notes) == (1234567, ())


def test_a_lone_separator_is_decided_by_the_other_sizes_or_else_reported(read):
    header = "op;id;bytes\n"
    proven = read(header + "alloc;1;256.000\nalloc;2;1.000.000\n")
    assert (proven.nbytes.tolist(), proven.notes) == ([256000, 1000000], ())
    assumed = read(header + "alloc;1;1.536\n")
    assert assumed.peak_live == 1536
    assert "1.536 on line 2" in assumed.notes[0]
    with pytest.raises(UsageError, match=r"line 2: .* may be 256 or 256000"):
        read(header + "alloc;1;256.000\nalloc;2;1000000.000\n")


@pytest.mark.parametrize(
    ("row", "mention"),
    [
        ("resize,2,8", "'resize'"),
        ("#REF!,2,8", "'#REF!'"),
        ("free,2,8", "'2' is freed, but is not live"),
        ("alloc,1,8", "still live from line 2"),
        ("free,1,9", "line 2 allocated 8"),
        ("free,1.4E+14,8", "rounded the ids"),
        ("alloc,,8", "id is missing"),
        ("alloc,2", "size is missing"),
        ("alloc,2,-8", "'-8'"),
        ("alloc,2,1.5", "'1.5'"),
        ("alloc,2,nan", "'nan'"),
        ("alloc,2,1.54E+08", "rounded"),
        ("alloc,2,1,536", "4 cells"),
        (f"alloc,2,{2**64}", "more than any machine"),
        pytest.param("alloc,2," + "9" * 5000, "999...", id="many digits"),
        pytest.param("alloc,2," + "9" * 100_000, "longer than", id="long line"),
        ('alloc,"2,8', "quotes"),
    ],
)
def test_a_bad_line_is_reported_by_its_number(read, row, mention):
    with pytest.raises(UsageError, match="line 4: ") as caught:
        read(f"{HEADER}alloc,1,8\n\n{row}\nalloc,3,8\n")
    assert mention in str(caught.value)


def workbook():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("sheet.xml", PLAIN)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "mention"),
    [
        ("", "empty"),
        (HEADER, "no allocations"),
        ("alloc,1,8\n", "needs a header"),
        ("op,id,size\nalloc,1,8\n", "no 'bytes' column"),
        ("op,id,bytes,Bytes\nalloc,1,8,9\n", "more than one column named 'bytes'"),
        ("op,id,bytes,space\nalloc,1,8,disk\n", "line 2: the space 'disk'"),
        (HEADER + "alloc,1,8\nfree,2,8", "line 3: id '2'"),
        (b"\x81\xff\x81", "not text in UTF-8"),
        pytest.param(workbook(), "save it as CSV", id="workbook"),
        pytest.param(gzip.compress(PLAIN.encode())[:-9], "incomplete gzip", id="cut gzip"),
    ],
)
def test_a_file_that_is_no_trace_says_why(read, content, mention):
    with pytest.raises(UsageError, match=mention):
        read(content)


@given(st.sampled_from(["", HEADER]), st.binary() | st.text('alloc,fre"01.E\n\r\0 ;#'))
def test_any_content_is_a_trace_or_a_usage_error(read, header, body):
    try:
        trace = read(header.encode() + (body.encode() if isinstance(body, str) else body))
    except UsageError as error:
        assert "job.csv" in str(error)
    else:
        assert trace.slots > 0


def test_a_recording_gives_its_first_device_and_says_what_else_it_has():
    trace = read_trace(RECORDING)
    assert (trace.memory, trace.slots, trace.peak_live) == (("device", 0), 4, (96 << 20) + 300)
    assert trace.line.tolist() == [3, 4, 7, 8, 10, 12, 13]
    assert "also has device 1, pageable, pinned" in trace.notes[0]


def test_another_memory_of_a_recording_can_be_chosen():
    assert read_trace(RECORDING, device=1).peak_live == 1000
    assert read_trace(RECORDING, space="pinned").peak_live == 4096
    with pytest.raises(UsageError, match="no device 2 memory, only device 0, device 1"):
        read_trace(RECORDING, device=2)


@pytest.mark.parametrize("last", ["alloc,21,4096,device,0", "free,12,4096,device,0"])
def test_a_recording_cut_off_anywhere_loses_only_its_last_line(read, last):
    whole = "op,id,bytes,space,device\nalloc,1,8,device,0\nalloc,12,4096,device,0\n"
    for length in range(1, len(last)):
        trace = read(whole + last[:length])
        assert events(trace) == [(True, 0, 8), (True, 1, 4096)]
        assert "Line 4 is cut off" in trace.notes[0]


def test_a_size_that_may_be_cut_off_is_pointed_out(read):
    assert "Line 2 has no line end" in read(HEADER + "alloc,1,40").notes[0]


COLUMNS = ["op", "id", "bytes", "note"]
NOTES = ["", "a,b;c", 'a "b"', "two\nlines", "é"]
FILLERS = ["\n", "# a note\n", '# one, "two\n', '# a; "b" c\n']
SPELLINGS = [str, "{}.0".format, "{:_}".format, " {} ".format, '="{}"'.format]
PIECES = st.sampled_from(
    [*"019,;\"'#. \t\r\n\0-+=", "E+", "e999", "alloc", "free", "\ufeff", "\u0663", "9" * 30]
)
PLAIN_ROW = re.compile(r"(alloc|free),(\d+),(\d+)", re.ASCII)
ANY_SIZE = st.integers(0, 2**56) | st.integers(0, 5000)


@st.composite
def histories(draw, sizes=ANY_SIZE):
    """Rows of op, id and bytes, with ids that are used again."""
    live, rows = {}, []
    for name, size in draw(st.lists(st.tuples(st.integers(8, 12), sizes), min_size=1, max_size=9)):
        if name in live:
            rows.append(("free", name, live.pop(name)))
        else:
            rows.append(("alloc", name, live.setdefault(name, size)))
    return rows


def plain_text(rows):
    return "op,id,bytes\n" + "".join(f"{op},{name},{size}\n" for op, name, size in rows)


def expected_events(rows):
    """Whether each row allocates, its slot and its size; None if the rows contradict each other."""
    live, found, slots = {}, [], 0
    for op, name, size in rows:
        if (op == "alloc") == (name in live) or size > 2**56:
            return None
        if op == "alloc":
            live[name] = slots, size
            found.append((True, slots, size))
            slots += 1
        elif size in (0, live[name][1]):
            found.append((False, *live.pop(name)))
        else:
            return None
    return found or None


def events_or_none(read, content):
    try:
        trace = read(content)
    except UsageError as error:
        assert "job.csv" in str(error) and is_one_short_line(error)
        return None
    found = events(trace)
    assert found == expected_events([("alloc" if a else "free", *rest) for a, *rest in found])
    assert sorted(set(trace.line.tolist())) == trace.line.tolist()
    return found


@given(histories(), st.data())
def test_a_trace_saved_in_any_way_gives_its_events(read, rows, data):
    def pick(options):
        return data.draw(st.sampled_from(options))

    columns, text = data.draw(st.permutations(COLUMNS)), io.StringIO()
    quoting = pick([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.DictWriter(
        text, columns, delimiter=pick(",;\t|"), quoting=quoting, lineterminator="\n"
    )
    text.write(pick(["", "A title\n", "sep=;\n"]))
    writer.writeheader()
    for op, name, size in rows:
        cells = pick([op, op.upper()]), name, pick(SPELLINGS)(size), pick(NOTES)
        writer.writerow(dict(zip(COLUMNS, cells, strict=True)))
        text.write(pick(["", *FILLERS]))
    content = text.getvalue().replace("\n", pick(["\n", "\r\n", "\r"]))
    encoded = content.encode(pick(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]))
    assert events(read(pick([bytes, gzip.compress])(encoded))) == expected_events(rows)


@given(mutated(histories().map(plain_text), PIECES))
def test_a_damaged_trace_is_refused_or_read_as_its_plain_rows_say(read, text):
    found = events_or_none(read, text)
    header, *lines = text.split("\n")
    rows = [PLAIN_ROW.fullmatch(line) for line in lines[:-1]]
    if header == "op,id,bytes" and all(rows) and text.endswith("\n"):
        assert found == expected_events([(row[1], row[2], int(row[3])) for row in rows])


@given(histories(), st.data())
def test_a_damaged_gzip_file_is_refused_or_gives_the_same_events(read, rows, data):
    packed = gzip.compress(plain_text(rows).encode(), mtime=0)
    damaged = data.draw(mutated(st.just(packed), st.binary(max_size=3)))
    assert events_or_none(read, damaged) in (None, expected_events(rows))


@given(histories(), st.data())
def test_a_trace_cut_off_anywhere_keeps_its_whole_lines_and_reports_a_wrong_one(read, rows, data):
    text = plain_text(rows)
    cut = text[: data.draw(st.integers(len(plain_text(rows[:1])), len(text)))]
    trace, whole_rows = read(cut), cut.count("\n") - 1
    found, expected = events(trace), expected_events(rows)
    assert found[:whole_rows] == expected[:whole_rows]
    assert found == expected[: len(found)] or trace.notes


@given(histories(st.integers(0, 2**28) | st.integers(2**50, 2**56)))
def test_a_replay_reaches_the_traces_peak_or_stops_at_a_size_that_no_machine_has(read, rows):
    trace = read(plain_text(rows))
    result = play(trace, gpu=None, limit=None, passes=1)
    if result.failure is None:
        assert result.peak_reserved >= trace.peak_live
    else:
        assert result.failure.nbytes == rows[result.failure.line - 2][2] >= 2**50


LONGEST = 65_535
START = "op,id,bytes,note\nalloc,1,8,"


@pytest.mark.parametrize(
    ("make", "most", "mention"),
    [
        (lambda n: START + "x" * (n - 10) + "\n", LONGEST, "65535 characters"),
        (lambda n: START + '"' + "\n" * (n - 12) + '"\n', LONGEST, "line 2: .*65535 characters"),
        (lambda n: "op,id,bytes" + "," * (n - 3) + "\nalloc,1,8\n", 16_384, "16384 columns"),
        (lambda n: "\n" * (n - 1) + START + "\n", 100, "first 100 lines"),
        (lambda n: f"op,id,bytes\nalloc,1,{n}\n", 2**56, "64 PiB"),
    ],
    ids=["line", "row of many lines", "columns", "lines to the header", "size"],
)
def test_a_trace_is_read_up_to_each_limit_and_refused_past_it(read, make, most, mention):
    assert read(make(most)).slots == 1
    with pytest.raises(UsageError, match=mention):
        read(make(most + 1))


@pytest.mark.parametrize("piece", [b"9", b",", b'"\n",'], ids=["line", "cells", "quoted lines"])
def test_an_endless_row_is_refused_long_before_its_end(read, piece):
    # Reading on would meet the damage at the end, and report that instead.
    with pytest.raises(UsageError, match="65535 characters"):
        read(gzip.compress(START.encode() + piece * 500_000) + b"no gzip")


@pytest.mark.parametrize(
    "cell", ["9" * 60_000, "1e" + "9" * 60_000, "9E+999", "1" + ",000" * 9000], ids=len
)
def test_a_huge_number_is_refused_with_the_limit(read, cell):
    with pytest.raises(UsageError, match="64 PiB") as caught:
        read(f"op;id;bytes\nalloc;1;{cell}\n")
    assert is_one_short_line(caught.value)


def test_any_number_of_totals_gives_one_note(read):
    assert read(START + "\n" + "Total,,8\n" * 50).notes == (
        "Line 3 and 49 more are totals, and are left out.",
    )
