"""What the pickle in a torch.save file holds, found without importing or calling anything.

Every name that the pickle refers to becomes an inert stand-in, which only notes its arguments. That
is enough to say where each tensor's bytes lie. The objects themselves are for torch to make.
"""

import math
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple, Self

from ..stored import Element, Stored, c_strides

_STORAGE_TYPES = {
    **{"Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Bool": "bool"},
    **{"Byte": "uint8", "Untyped": "uint8", "QUInt4x2": "uint8", "QUInt2x4": "uint8"},
    **{"ComplexFloat": "complex64", "ComplexDouble": "complex128"},
    **{"QInt8": "int8", "QUInt8": "uint8", "QInt32": "int32"},
}
_WIDTHS = {
    16: "complex128",
    8: "float64 int64 uint64 complex64",
    4: "float32 int32 uint32 complex32",
    2: "float16 bfloat16 int16 uint16",
    1: "bool int8 uint8 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu "
    "float4_e2m1fn_x2",
}
_ELEMENTS = {name: Element(name, size) for size, names in _WIDTHS.items() for name in names.split()}
_TENSORS = {f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3")}
_PARAMETERS = {"torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"}
_WITH_TYPE = "torch._tensor._rebuild_from_type_v2"
_ORDERED = "collections.OrderedDict"
# torch allows these under weights_only, and none of them looks at a tensor's values.
_PLAIN = {
    *_TENSORS,
    *("torch._utils._rebuild_parameter", "torch.storage.UntypedStorage"),
    *(_ORDERED, "collections.Counter", "_codecs.encode", "torch.Size", "torch.device"),
    *(f"torch.{kind}Storage" for kind in _STORAGE_TYPES),
    *(f"torch.{name}" for name in _ELEMENTS),
}
NOT_PLAIN = Stored(Element("uint8", 1, "is not a dense tensor with its values"), (), 0, 0)


class Storage(NamedTuple):
    key: str
    element: Element
    nbytes: int


class _Inert:
    """Each global is a subclass, and each call of one an instance."""

    name: str
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: object, **_: object) -> Self:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, *_: object) -> None:
        pass

    __setitem__ = append = extend = add = __setstate__


class _Stored(_Inert):
    """A storage, where the pickle refers to one."""

    name = ""


class Outline(pickle.Unpickler):
    """Reads one pickle from the file. A damaged one raises an Exception of any kind."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self.globals: set[str] = set()
        self.storages: dict[str, Storage] = {}
        """In the order in which a load meets them."""
        self.tree = self.load()

    def find_class(self, module: str, name: str) -> Any:
        self.globals.add(whole := f"{module}.{name}")
        return OrderedDict if whole == _ORDERED else type("Global", (_Inert,), {"name": whole})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] != "storage":  # before the zip format, the source of a module's class
            return saved[1]
        _, kind, key, _, count, *view = saved
        element = _ELEMENTS[_STORAGE_TYPES[kind.name.rpartition(".")[2].removesuffix("Storage")]]
        if type(count) is not int or count < 0:
            raise ValueError(f"a storage has the size {count!r}")
        storage = self.storages.setdefault(key, Storage(key, element, count * element.itemsize))
        return _Stored(None if any(view) else storage)

    @property
    def is_plain(self) -> bool:
        """Whether it has only dense tensors, and Python's own containers and values."""
        return self.globals <= _PLAIN

    def arrays(self, offsets: Mapping[str, int]) -> dict[str, Stored]:
        """Return the tensors by their dotted names, given where each storage begins."""
        found: dict[str, Stored] = {}
        for name, leaf in named_leaves(self.tree):
            if isinstance(leaf, _Inert) and "._rebuild_" in leaf.name:
                clash = NOT_PLAIN._replace(element=Element("uint8", 1, "is there twice"))
                found[name] = (
                    clash if name in found else _tensor(leaf.name, leaf.arguments, offsets)
                )
        return found


def named_leaves(
    tree: object, is_whole: Callable[[str], bool] = lambda _: False
) -> Iterator[tuple[str, object]]:
    """Yield what nested dicts, lists and tuples hold, under their keys joined by dots."""

    def walk(node: Any, name: str | None, around: tuple[int, ...]) -> Iterator[tuple[str, object]]:
        if not isinstance(node, dict | list | tuple) or (name is not None and is_whole(name)):
            yield name or "", node
        elif id(node) not in around:
            for key, item in node.items() if isinstance(node, dict) else enumerate(node):
                inner = str(key) if name is None else f"{name}.{key}"
                yield from walk(item, inner, (*around, id(node)))

    return walk(tree, None, ())


def storages_under(node: object) -> set[str]:
    """Return the keys of the storages that a part of a plain outline refers to."""
    keys, seen, waiting = set(), set(), [node]
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, Storage):
            keys.add(part.key)
        elif isinstance(part, dict):
            waiting += [*part, *part.values(), *getattr(part, "__dict__", {}).values()]
        elif isinstance(part, _Inert | list | tuple):
            waiting += part.arguments if isinstance(part, _Inert) else part
    return keys


def _tensor(maker: str, arguments: tuple[Any, ...], offsets: Mapping[str, int]) -> Stored:
    if maker in _PARAMETERS:
        return _tensor(arguments[0].name, arguments[0].arguments, offsets)
    if maker == _WITH_TYPE and arguments[1].name == "torch.Tensor":
        return _tensor(arguments[0].name, arguments[2], offsets)
    if maker not in _TENSORS or (storage := arguments[0].arguments[0]) is None:
        return NOT_PLAIN
    first, shape, steps = arguments[1:4]
    element, more = storage.element, arguments[6:]
    if maker.endswith("_v3"):
        element, more = _ELEMENTS.get(more[0].name.removeprefix("torch.")), more[1:]
    if element is None or any(more):  # the rest are its lazy bits
        return NOT_PLAIN
    if not all(type(number) is int and number >= 0 for number in (first, *shape, *steps)):
        raise ValueError("a tensor has a bad shape")
    size, nbytes = element.itemsize, math.prod(shape) * element.itemsize
    last = first + sum((extent - 1) * step for extent, step in zip(shape, steps, strict=True))
    if nbytes and ((last + 1) * size > storage.nbytes or nbytes >= 2**63):
        raise ValueError("a tensor reaches beyond its storage")
    strides = tuple(step * size for step in steps)
    in_order = not nbytes or strides == c_strides(shape, size)
    offset = offsets[storage.key] + (first * size if nbytes else 0)
    return Stored(element, tuple(shape), offset, nbytes, None if in_order else strides)
