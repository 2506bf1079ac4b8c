"""load and save, for any library's arrays. Other packages import only from here.

A library describes its arrays by the Library protocol, and passes that to load_with or save_with.
`load` and `save` do so for our own buffers.
"""

from .buffers import view_of
from .calls import load, save
from .errors import Path, brief, saying
from .library import Library, Place
from .loading import Owner
from .loading import load as load_with
from .names import as_path
from .pieces import strides_of
from .replacing import replacing
from .saving import save as save_with
from .stored import Element, Ints, Stored

__all__ = [
    "Element",
    "Ints",
    "Library",
    "Owner",
    "Path",
    "Place",
    "Stored",
    "as_path",
    "brief",
    "load",
    "load_with",
    "replacing",
    "save",
    "save_with",
    "saying",
    "strides_of",
    "view_of",
]
