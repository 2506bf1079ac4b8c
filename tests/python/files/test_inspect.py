"""pk.inspect."""

import numpy as np
import pytest

import pykernels as pk
from pykernels._files import transfer


def test_it_gives_dtypes_shapes_and_metadata_and_reads_no_data(tmp_path, monkeypatch):
    state = {"w": np.ones((2, 3), "f2"), "n": np.array(1)}
    pk.save(tmp_path / "model.safetensors", state, metadata={"step": "3"})
    monkeypatch.delattr(transfer.Ranges, "flush")
    info = pk.inspect(tmp_path)
    assert {name: (a.dtype, a.shape, a.nbytes) for name, a in info.arrays.items()} == {
        name: (a.dtype, a.shape, a.nbytes) for name, a in state.items()
    }
    assert info.metadata == {"step": "3"}


def test_the_array_of_a_npy_file_has_no_name(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 3), ">i4").T)
    info = pk.inspect(tmp_path / "x.npy")
    assert (info.arrays[""].dtype, info.arrays[""].shape, info.metadata) == (">i4", (3, 2), {})


def test_an_npz_is_refused_by_name(tmp_path):
    np.savez(tmp_path / "x.npz", a=np.ones(1))
    with pytest.raises(pk.Error, match=r"x\.npz.*not from torch\.save"):
        pk.inspect(tmp_path / "x.npz")
