"""Every Python, C and console example in the manual runs as it stands, and prints what it shows."""

import shlex
import sys

from adapters import run
from manual import ROOT, blocks
from shown import check_c, check_python, examples


def test_no_example_is_missed_for_the_name_of_its_language():
    known = {"python", "c", "console", "sh", "json", "text"}
    assert [block.place for block in blocks() if block.language not in known] == []


@examples("python")
def test_python_example_prints_what_it_shows(example, request):
    check_python(example, request)


@examples("c")
def test_c_example_prints_what_it_shows(example, tmp_path):
    check_c(example, tmp_path)


@examples("console")
def test_command_prints_what_it_shows(example):
    command, _, shown = example.text.partition("\n")
    prompt, program, *words = shlex.split(command)
    assert (prompt, program) == ("$", "pykernels")
    arguments = [ROOT / word if "/" in word else word for word in words]
    assert run(sys.executable, "-P", "-m", program, *arguments) == shown
