"""Tensors in, tensors out: `import pykernels.torch as pkt`."""

from ._allocator.pools import use_pool
from ._files import load, save
from ._prefetch import prefetch
from ._to import to

__all__ = ["load", "prefetch", "save", "to", "use_pool"]
