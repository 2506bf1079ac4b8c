"""Which floating tensors are the scales of quantized ones, and so keep their dtype. Pure.

A scale multiplies a whole block of weights and is often tiny, so a narrower dtype would shift
them all, or make them zero. No format marks scales, so they are known by their type or their name.
"""

import re

from .contents import Contents
from .stored import Stored

_SCALE = re.compile(r"(scale|absmax)[^.]*$", re.IGNORECASE)
_ONLY_FOR_SCALES = "float8_e8m0fnu"


def may_be_scale(name: str) -> bool:
    return bool(_SCALE.search(name))


def find_scales(files: list[Contents]) -> set[str]:
    """Return those of the type for scales, and those named as one in a quantized layer."""
    layers: set[str] = set()
    scales: set[str] = set()
    for contents in files:
        scales.update(contents.names_where(lambda form: form.element.name == _ONLY_FOR_SCALES))
        for name in contents.names_where(_is_quantized):
            # The tensor itself and all that contain it, but the root only if it is right there.
            parts = name.split(".")
            layers.update(".".join(parts[:n]) for n in range(len(parts) > 1, len(parts) + 1))
    for contents in files if layers else ():
        named = filter(may_be_scale, contents.names_where(lambda form: form.element.is_floating))
        scales.update(name for name in named if name.rpartition(".")[0] in layers)
    return scales


def _is_quantized(form: Stored) -> bool:
    name = form.element.name
    packed_in_words = name in ("int32", "uint32") and len(form.shape) > 1
    narrow = name.startswith(("float8", "float4", "int8", "uint8")) and name != _ONLY_FOR_SCALES
    return narrow or packed_in_words
