import pytest

import pykernels as pk


@pytest.fixture
def engine(monkeypatch):
    """Gives the engine all that it can take, however small. Lists the sizes of its batches."""
    from tensors import HAS_GPU

    from pykernels.torch import _moves

    batches = []

    def counted(copy):
        def call(results, *arguments):
            outcome = copy(results, *arguments)
            batches.extend([len(results)] if results and outcome is not NotImplemented else [])
            return outcome

        return call

    if not HAS_GPU:
        monkeypatch.setattr(_moves, "crosses", lambda place, target: target.type == "cpu")
    monkeypatch.setattr(_moves, "MANY", 1)
    monkeypatch.setattr(_moves, "LARGE_BYTES", 0)
    monkeypatch.setattr(_moves, "SMALL_NUMEL", 0)
    for name in "copy_tensors", "copy_tensors_async":
        monkeypatch.setattr(pk._native, name, counted(getattr(pk._native, name)))
    return batches
