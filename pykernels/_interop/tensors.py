"""torch's tensors, which DLPack exports even when their bytes are absent or are not their values.

torch is never imported here: there is no tensor until the program has done that.
"""

import sys
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base.dlpack import COMPLEX32
from .._errors import ExchangeError


def classes() -> tuple[type, ...]:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return (tensor,) if isinstance(tensor, type) else ()


def is_tensor(obj: object) -> bool:
    return isinstance(obj, classes())


def on_device(device: int) -> AbstractContextManager[object]:
    """torch's current device is not always the driver's: it puts off a change that starts one."""
    scope: AbstractContextManager[object] = sys.modules["torch"].cuda.device(device)
    return scope


def check_memory(tensor: Any) -> None:
    """Raise unless each element has its place in the tensor's own storage."""
    if tensor.is_nested:
        raise _refusal("is nested", "pass `tensor.unbind()`, or pad it")
    if tensor.layout is not sys.modules["torch"].strided:
        raise _refusal(f"has the layout {tensor.layout}", "pass `tensor.to_dense()`")
    if tensor.is_quantized:
        raise _refusal("is quantized", "pass `tensor.dequantize()` or `tensor.int_repr()`")
    if tensor.is_meta:
        raise _refusal("is on the meta device, and has no values", "load or initialize it first")
    try:
        storage = tensor.untyped_storage()
        # A fake tensor claims a real device, and only its storage tells.
        address = None if storage.device.type == "meta" else storage.data_ptr()
    except RuntimeError:
        address = None
    if address is None:
        raise _no_memory(tensor)
    needed = _extent(tensor)
    if needed > storage.nbytes():
        raise _refusal(
            f"needs {needed} bytes of a storage that was resized to {storage.nbytes()}",
            "restore the storage and its values first",
        )
    if needed and not address:
        raise _no_memory(tensor)


def check_in_place(tensor: Any) -> None:
    """Raise if the tensor's bytes may be read, but neither written nor shared."""
    if tensor.requires_grad:
        raise _needs_grad()
    if is_lazy(tensor):
        bit, name = ("conjugate", "conj") if tensor.is_conj() else ("negative", "neg")
        raise _refusal(
            f"has its {bit} bit set, so its bytes are not its values",
            f"use `tensor.resolve_{name}()`, which is a copy",
        )


def as_written(tensor: Any) -> Any:
    """Return the tensor to write: a detached one if it requires grad, which no_grad allows."""
    allowed = tensor.requires_grad and not sys.modules["torch"].is_grad_enabled()
    return tensor.detach() if allowed else tensor  # the two share their version


def check_writes(tensors: list[Any]) -> None:
    """Raise if `copy_` would refuse to write one of these now, or would tell autograd of it."""
    torch = sys.modules["torch"]
    is_inference = torch.Tensor.is_inference
    for tensor in tensors:
        if tensor.requires_grad and torch.is_grad_enabled():
            raise _needs_grad()
        if is_inference(tensor) and not torch.is_inference_mode_enabled():
            raise _refusal(
                "is an inference tensor, which has no version for autograd to check",
                "write it inside `torch.inference_mode()`, or write a clone",
            )


def note_writes(tensors: list[Any]) -> None:
    """Raise their versions, so that a backward pass that has saved one of them fails."""
    sys.modules["torch"]._C._increment_version(tensors)


_native.set_write_hooks(check_writes, note_writes)


def is_lazy(tensor: Any) -> bool:
    """Say whether torch has marked it as negated or conjugated, and left its bytes as they were."""
    return bool(tensor.is_neg() or tensor.is_conj())


def stored(tensor: Any) -> Any:
    """Return a view of the same bytes that DLPack takes: with no gradient, and no lazy bit."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_conj():
        tensor = tensor.conj()
    return sys.modules["torch"]._neg_view(tensor) if tensor.is_neg() else tensor


def resolve(tensor: Any, values: NDArray[Any]) -> None:
    """Apply the tensor's lazy bits to `values`, a contiguous copy of what it stores."""
    numbers = values.reshape(-1)
    if values.dtype.kind == "c" or values.dtype == COMPLEX32:
        numbers = numbers.view(f"f{values.itemsize // 2}")
    if tensor.is_neg():
        np.negative(numbers, out=numbers)
    if tensor.is_conj():
        np.negative(numbers[1::2], out=numbers[1::2])


def guard(tensor: Any) -> object:
    """Return what native code compares at each use, to tell whether torch has moved the memory."""
    storage = tensor.untyped_storage()
    return tensor, storage, storage.data_ptr(), storage.nbytes()


def _extent(tensor: Any) -> int:
    """Return how many bytes of its storage the tensor reaches over. No stride is negative."""
    if tensor.is_contiguous() or not tensor.numel():
        count = tensor.numel()
    else:
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        count = 1 + sum((extent - 1) * stride for extent, stride in axes)
    return int((tensor.storage_offset() + count) * tensor.element_size()) if count else 0


def _no_memory(tensor: Any) -> ExchangeError:
    return ExchangeError(
        f"This {type(tensor).__name__} has no memory of its own: it is a wrapper, fake or zero "
        "tensor, or is inside a transform such as vmap. Pass a plain tensor with its values, such "
        "as a DTensor's `to_local()` or `full_tensor()`."
    )


def _needs_grad() -> ExchangeError:
    return _refusal("requires grad, and autograd would miss a write", "pass `tensor.detach()`")


def _refusal(cause: str, cure: str) -> ExchangeError:
    return ExchangeError(f"The tensor {cause}; {cure}.")
