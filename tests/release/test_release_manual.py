"""The examples of each release's manual still run, and print what they show."""

import doctest
from pathlib import Path

import numpy as np
import pytest
from ranks import mpi_settings, mpiexec  # noqa: F401 (fixtures)
from shown import check_c, check_python, examples

import pykernels as pk

HERE = Path(__file__).resolve().parent
MANUALS = sorted(HERE.glob("*/manual.md"))


@examples("python", MANUALS)
def test_a_python_example_prints_what_it_showed(example, request):
    check_python(example, request)


@examples("c", MANUALS)
def test_a_c_example_prints_what_it_showed(example, tmp_path):
    check_c(example, tmp_path)


@pytest.mark.parametrize("path", sorted(HERE.glob("*/docstrings.txt")), ids=lambda p: p.parent.name)
def test_the_docstrings_examples_give_what_they_showed(path):
    failed, attempted = doctest.testfile(str(path), False, globs={"np": np, "pk": pk})
    assert (failed, attempted > 0) == (0, True)
