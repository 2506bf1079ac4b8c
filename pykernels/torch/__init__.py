"""Tensors in, tensors out: `import pykernels.torch as pkt`."""

from ._allocator.pools import use_pool
from ._load import load
from ._prefetch import prefetch
from ._save import save, save_async
from ._stager import Stager
from ._to import to

__all__ = ["Stager", "load", "prefetch", "save", "save_async", "to", "use_pool"]
