"""Another library resets the device. That ends everything on it, so each test has a process."""

import textwrap

import pytest
from places import SUPPORT

pytestmark = pytest.mark.backend("sim")

START = f"""
import sys
sys.path.insert(0, {str(SUPPORT)!r})
import numpy as np
import pykernels as pk
from machines import Sim

def status_of(call):
    try:
        call()
    except pk.Error as error:
        return error.status
"""
END = "assert Sim().take_violations() == []"


@pytest.fixture
def run(run_python):
    return lambda source: run_python(START + textwrap.dedent(source) + END).split()


def test_after_a_reset_old_blocks_fail_and_no_cache_gives_a_stale_one(run):
    assert run("""
        data = np.arange(2**19)
        stream, pool, workspace = pk.Stream(), pk.Pool(), pk.Workspace()

        def round_trips():
            with workspace:
                results = [pk.to_device(pk.full(data.shape, data, space="pinned")).to_numpy()]
            for source in (None, pool):
                results.append(pk.to_device(data, pool=source).to_numpy(pinned=True))
            return all(np.array_equal(result, data) for result in results)

        old, pinned = pk.to_device(data, stream=stream), pk.full(9, 7, space="pinned")
        assert round_trips() and round_trips()
        Sim().reset()
        print(status_of(old.to_numpy), status_of(stream.synchronize))
        del old, stream
        print(round_trips(), pk.to_device(pinned).to_numpy().tolist() == [7] * 9)
    """) == ["709", "709", "True", "True"]


def test_a_block_that_was_lost_in_a_reset_is_not_exported(run):
    output = run("""
        old, pinned = pk.zeros(8, "u1"), pk.full(8, 7, "u1", space="pinned")
        Sim().reset()
        print(status_of(old.__dlpack__), status_of(lambda: old.__dlpack__(stream=-1)))
        print(status_of(lambda: old.__cuda_array_interface__), status_of(lambda: old.struct))
        assert np.asarray(pinned).tolist() == [7] * 8
    """)
    assert output == ["709"] * 4
