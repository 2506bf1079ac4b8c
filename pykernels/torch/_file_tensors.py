"""Tensors, as loading and saving see them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch

from .._base.stream_handles import ANY_STREAM
from .._cffi import ffi, lib
from .._copy import single
from .._errors import DeviceError, InvalidTypeError, InvalidValueError
from .._files import Element, Ints, Place, Stored, strides_of, view_of
from .._interop import tensors as _tensors
from .._interop.arrays import as_buffer
from .._runtime import backend, check
from ._memory import allocating
from ._moves import HOST, current_stream


def _dtype_of(element: Element) -> torch.dtype:
    name = element.dtype if isinstance(element.dtype, str) else element.dtype.name
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise InvalidTypeError(f"torch {torch.__version__} has no dtype for {element.dtype}.")
    return dtype


def _is_swapped(element: Element) -> bool:
    return not isinstance(element.dtype, str) and not element.dtype.isnative


class Tensors:
    """The Library of pykernels._files, for torch. New tensors go to `device`."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._gpus: set[int] = set()

    def meet(self, device: torch.device) -> int | None:
        """Return a device's number, or None for the host. `stream` then follows its work."""
        if (kind := device.type) == "cpu":
            return None
        if kind != "cuda":
            raise InvalidValueError(f"Files go to and from the CPU and CUDA, not {device}.")
        if backend() == "cpu":
            raise DeviceError("CUDA tensors are out of reach, as pykernels has the cpu backend.")
        self._gpus.add(device.index)
        return int(device.index)

    def stream(self) -> int:
        first, *others = self._gpus or [HOST]
        for gpu in others:
            torch.cuda.current_stream(gpu).synchronize()
        return current_stream(first) or 0

    def dtype_for(self, element: Element) -> torch.dtype:
        return _dtype_of(element)

    def is_stored_as(self, element: Element, dtype: Any) -> bool:
        return bool(_dtype_of(element) == dtype) and not _is_swapped(element)

    def allocate(
        self, shapes: Sequence[Ints], dtypes: Sequence[Any]
    ) -> tuple[list[Any], list[int], int | None]:
        device = self.meet(self._device)

        def make() -> list[Any]:
            # empty_like has far fewer arguments to parse than empty.
            models: dict[object, Any] = {}
            new = []
            for form in zip(shapes, dtypes, strict=True):
                if (model := models.get(form)) is None:
                    new.append(torch.empty(form[0], dtype=form[1], device=self._device))
                    models[form] = new[-1]
                else:
                    new.append(torch.empty_like(model))
            return new

        tensors = allocating(make, self._device)
        return tensors, list(map(torch.Tensor.data_ptr, tensors)), device

    def describe(self, array: Any, *, written: bool) -> Place:
        if not isinstance(array, torch.Tensor):
            raise InvalidTypeError(f"A {type(array).__name__} is not a tensor.")
        _tensors.check_memory(array)
        tensor = array.detach()
        if written:
            _tensors.check_in_place(tensor)
        element = Element(str(tensor.dtype).removeprefix("torch."), tensor.itemsize)
        plain = tensor.is_contiguous() and not _tensors.is_lazy(tensor)
        pointer, shape = tensor.data_ptr(), tuple(tensor.shape)
        if written and not plain and tensor.numel() and _is_expanded(tensor):
            raise InvalidValueError("A tensor in `out` is expanded: its elements share memory.")
        identity = pointer, shape, tensor.stride(), tensor.dtype
        device = self.meet(tensor.device)
        return Place(tensor, shape, element, device, pointer if plain else None, identity)

    def check_cast(self, element: Element, array: Any) -> None:
        if (dtype := _dtype_of(element)) != array.dtype and not torch.can_cast(dtype, array.dtype):
            raise InvalidTypeError(f"A cast from {dtype} to {array.dtype} would lose its kind.")

    def scratch(self, nbytes: int, device: int | None) -> tuple[Any, int]:
        place = torch.device("cpu") if device is None else torch.device("cuda", device)
        tensor = allocating(partial(torch.empty, nbytes, dtype=torch.uint8, device=place), place)
        return tensor, tensor.data_ptr()

    def unpack(self, target: Any, scratch: Any, stored: Stored) -> None:
        with _writing(target):
            self._unpack(target, scratch, stored)

    def _unpack(self, target: Any, scratch: Any, stored: Stored) -> None:
        _follow(target, self.stream())
        backward = any(step < 0 for step in strides_of(stored))
        if not (backward or _is_swapped(stored.element)):
            target.copy_(_view(_elements(scratch, stored.element), stored))
            return
        # torch has neither negative strides nor another byte order, so our own copy comes first.
        plain = torch.empty(stored.shape, dtype=_dtype_of(stored.element), device=scratch.device)
        dtype = plain.dtype
        if not _is_swapped(stored.element):  # as plain bytes, which need no ml_dtypes
            dtype = f"V{plain.itemsize}"
            stored = stored._replace(element=Element(dtype, plain.itemsize))
        into = as_buffer(plain.view(-1).view(torch.uint8))._view(0, stored.shape, None, dtype)
        single.copy(into, view_of(as_buffer(scratch), stored))
        target.copy_(plain)

    def unpack_many(self, scratch: Any, targets: Sequence[Any], stored: Sequence[Stored]) -> None:
        stream = self.stream()
        by_types: dict[object, tuple[Any, list[Any], list[Any]]] = {}
        for target, one in zip(targets, stored, strict=True):
            _follow(target, stream)
            kind = one.element, target.dtype, target.is_inference()
            if kind not in by_types:
                by_types[kind] = _elements(scratch, one.element), [], []
            elements, parts, sources = by_types[kind]
            parts.append(target)
            sources.append(_view(elements, one))
        for elements, parts, sources in by_types.values():
            with _writing(parts[0]):
                if elements.is_floating_point() and parts[0].is_floating_point():
                    torch._foreach_copy_(parts, sources)  # whose kernel lacks some other types
                else:
                    for part, source in zip(parts, sources, strict=True):
                        part.copy_(source)

    def pack(self, scratch: Any, stored: Stored, source: Any) -> None:
        _follow(source, self.stream())
        _view(_elements(scratch, stored.element), stored).copy_(source)


def _follow(tensor: Any, stream: int) -> None:
    """Go before a kernel of torch's, which knows nothing of our copies or of suspension."""
    storage = tensor.untyped_storage()
    start = ffi.cast("void*", storage.data_ptr())
    follower = ANY_STREAM if tensor.is_cpu else stream  # where that kernel runs
    check(lib.pk_follow(start, storage.nbytes(), ffi.cast("pk_stream", follower)))


def _writing(tensor: Any) -> AbstractContextManager[Any]:
    """Outside inference mode, torch refuses a write to a tensor that was made inside it."""
    return torch.inference_mode() if tensor.is_inference() else nullcontext()


def _is_expanded(tensor: torch.Tensor) -> bool:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return any(extent > 1 and not stride for extent, stride in axes)


def _elements(scratch: Any, element: Element) -> Any:
    return scratch[: len(scratch) // element.itemsize * element.itemsize].view(_dtype_of(element))


def _view(elements: Any, stored: Stored) -> Any:
    size = stored.element.itemsize
    strides = [step // size for step in strides_of(stored)]
    return elements.as_strided(stored.shape, strides, stored.offset // size)
