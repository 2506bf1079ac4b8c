"""The docstrings are the Python reference: none is missing, and their examples run."""

import doctest
import inspect

import numpy as np
import pytest

import pykernels as pk


def public_objects():
    for module in pk, pk.footprints, pk.integrations:
        yield module.__name__, module
        for name in sorted(set(module.__all__) - {"lib", "ffi"}):
            yield name, (found := getattr(module, name))
            if found in (pk.MemoryBuffer, pk.Pool, pk.Stream, pk.Transfer, pk.Workspace):
                members = (member for member in dir(found) if not member.startswith("_"))
                yield from ((f"{name}.{member}", getattr(found, member)) for member in members)


DOCSTRINGS = {name: inspect.getdoc(found) or "" for name, found in public_objects()}


def test_every_public_name_has_one():
    assert [name for name, text in DOCSTRINGS.items() if not text] == []


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if ">>>" in text])
def test_its_example_gives_what_it_shows(name):
    example = doctest.DocTestParser().get_doctest(
        DOCSTRINGS[name], {"np": np, "pk": pk}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)
