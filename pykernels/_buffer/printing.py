"""A buffer's values as NumPy shows them."""

import numpy as np

from .. import _native
from .._copy.operands import as_source
from .._interop.arrays import download


def values_of(buffer: _native.Buffer) -> str:
    """Of a large buffer, only the corners that are shown are fetched."""
    options = np.get_printoptions()
    if buffer.size <= options["threshold"] or buffer.ndim == 0:
        return str(download(as_source(buffer, None), None))
    kept = options["edgeitems"] + 1  # one more, so that NumPy still leaves something out
    axes: list[tuple[int, int]] = []
    for extent, stride in zip(buffer.shape, buffer.strides, strict=True):
        ends = [(2, (extent - kept) * stride), (kept, stride)]
        axes += ends if extent > 2 * kept else [(extent, stride)]
    shape, strides = zip(*axes, strict=True)
    corners = download(as_source(buffer._view(0, shape, strides, buffer.dtype), None), None)
    return np.array2string(corners.reshape([min(n, 2 * kept) for n in buffer.shape]), threshold=0)
