"""A masked array is copied only if nothing in it is masked."""

import numpy as np
import pytest
from entries import each_read, each_write

import pykernels as pk

VALUES = np.array([1.0, 2.0])
RECORD = np.dtype([("id", "i4"), ("at", "f4", 2)])
REFUSAL = "masked elements.*filled"


class Subclass(np.ma.MaskedArray):
    pass


MASKED = {
    "element": lambda: np.ma.array(VALUES, mask=[0, 1], copy=True),
    "subclass": lambda: np.ma.array(VALUES, mask=[0, 1], copy=True).view(Subclass),
    "field": lambda: np.ma.array(np.ones(2, RECORD), mask=[(0, (0, 0)), (0, (0, 1))]),
}


@each_read
@pytest.mark.parametrize("kind", MASKED)
def test_a_source_with_a_masked_element_is_refused(kind, read):
    source = MASKED[kind]()
    with pytest.raises(pk.Error, match=REFUSAL):
        read(source, np.asarray(source))


@each_read
def test_the_masked_constant_is_refused(read):
    with pytest.raises(pk.Error, match=REFUSAL):
        read(np.ma.masked, VALUES)


@each_write
@pytest.mark.parametrize("kind", MASKED)
def test_a_destination_with_a_masked_element_is_refused(kind, write):
    target = MASKED[kind]()
    before = target.data.tobytes()
    with pytest.raises(pk.Error, match=REFUSAL):
        write(target, np.zeros(2, target.dtype))
    assert target.data.tobytes() == before


OTHER_USES = {
    "as_buffer": pk.as_buffer,
    "out": lambda masked: pk.zeros(2, int).to_numpy(out=masked),
    "rows": lambda masked: pk.gather(np.empty(2), VALUES, masked),
    "rows in a list": lambda masked: pk.gather(np.empty(2), VALUES, list(masked)),
    "among numbers": lambda masked: pk.copy(np.empty(2), [1.0, masked[1]]),
    "as the sources": lambda masked: pk.copy_many([np.empty(()), np.empty(())], masked),
}


@pytest.mark.parametrize("use", OTHER_USES)
def test_every_other_argument_is_checked_too(use):
    with pytest.raises(pk.Error, match=REFUSAL):
        OTHER_USES[use](np.ma.array([0, 1], mask=[0, 1]))


UNMASKED = {
    "no mask": lambda: np.ma.array(VALUES, copy=True),
    "a clear mask": lambda: np.ma.array(VALUES, mask=[0, 0], copy=True),
    "the clear part": lambda: np.ma.array([1.0, 0, 2], mask=[0, 1, 0])[::2],
    "records": lambda: np.ma.array(np.ones(2, RECORD), mask=False),
}


@each_read
@pytest.mark.parametrize("kind", UNMASKED)
def test_with_nothing_masked_it_is_a_source(kind, read):
    source = UNMASKED[kind]()
    assert read(source, source.data).tobytes() == source.data.tobytes()


@each_write
@pytest.mark.parametrize("kind", UNMASKED)
def test_with_nothing_masked_it_is_a_destination(kind, write):
    target = UNMASKED[kind]()
    write(target, np.zeros(2, target.dtype))
    assert not any(target.data.tobytes())


def test_a_list_that_holds_itself_is_refused_at_once():
    endless = [np.ma.array(1.0)]
    endless += [endless, endless]
    with pytest.raises(pk.Error, match="holds itself"):
        pk.copy(np.empty(3), endless)
