"""Copies from Python: between every two kinds of array, then casts, layouts, batches and rows."""

from collections.abc import Iterator
from itertools import product

from benchmarks.sweep.case import (
    EACH,
    ENDS,
    GROWING,
    HUGE,
    LARGE,
    LISTS,
    MIDDLING,
    ON_DEVICE,
    ONCE,
    SMALL,
    Case,
)

# For each kind of end: its label, and what stands for it in torch's call and in CuPy's. Someone
# without us has that library's own array in place of a buffer of ours.
ENDS_AS = {
    "np": ("numpy", "from_numpy({}_np)", "{}_np"),
    "cpu": ("cpu tensor", "{}_cpu", "{}_cpu.numpy()"),
    "pin": ("pinned", "{}_tpin", "{}_cpin"),
    "pk": ("buffer", "{}_torch", "{}_cupy"),
    "torch": ("tensor", "{}_torch", "cupy.from_dlpack({}_torch)"),
    "cupy": ("cupy", "torch.from_dlpack({}_cupy)", "{}_cupy"),
}
DEVICE_ENDS = {"pk", "torch", "cupy"}


def _copy(dst: str, src: str) -> Case:
    to, torch_y, cupy_y = (text.format("y") for text in ENDS_AS[dst])
    of, torch_x, cupy_x = (text.format("x") for text in ENDS_AS[src])
    # Ours is complete on return unless it is only the stream's work on a buffer of ours.
    queued = dst == "pk" and src in ("pk", "np", "cpu")
    torch_wait, cupy_wait = ("", "") if queued else ("; torch_wait()", "; cupy_wait()")
    by_torch = f"{torch_y}.copy_({torch_x}{', non_blocking=True' if queued else ''})"
    shapes = EACH
    if dst in DEVICE_ENDS and src in DEVICE_ENDS:
        peers = by_torch + torch_wait, f"cupy.copyto({cupy_y}, {cupy_x}){cupy_wait}"
        shapes = ON_DEVICE
    elif dst in DEVICE_ENDS:
        peers = by_torch, f"{cupy_y}.set({cupy_x}){cupy_wait}"
    elif src in DEVICE_ENDS:
        peers = by_torch, f"{cupy_x}.get(out={cupy_y})"
    else:
        peers = by_torch, f"{cupy_y}[...] = {cupy_x}"
    # The kind of an end matters less as the copy grows.
    large = "pk" in (dst, src) or dst == src or {dst, src} in ({"np", "cupy"}, {"cpu", "torch"})
    ours = f"pk.copy(y_{dst}, x_{src})"
    return Case(f"copy, {of} to {to}", ours, peers, "x_np", shapes if large else ONCE)


def _rows(call: str, then: str) -> Iterator[Case]:
    """`then` makes our call complete, and the peers' are then waited for too."""
    torch_wait, cupy_wait = ("; torch_wait()", "; cupy_wait()") if then else ("", "")
    gather, scatter = f"gather{call}", f"scatter{call}"
    for where, rows, in_torch, in_cupy in (
        (
            "host",
            "rows_np",
            "from_numpy(rows_np).to(gpu, non_blocking=True)",
            "cupy.asarray(rows_np)",
        ),
        ("device", "rows_pk", "rows_torch", "rows_cupy"),
    ):
        shapes = ONCE if then else ON_DEVICE
        yield Case(
            f"{gather}, {where} indices",
            f"pk.{gather}(y_pk, x_pk, {rows}){then}",
            [
                f"torch.index_select(x_torch, 0, {in_torch}, out=y_torch){torch_wait}",
                f"x_cupy.take({in_cupy}, 0, y_cupy){cupy_wait}",
            ],
            "x_np[rows_np]",
            shapes,
        )
        yield Case(
            f"{scatter}, {where} indices",
            f"pk.{scatter}(y_pk, x_pk, {rows}){then}",
            [f"y_torch.index_copy_(0, {in_torch}, x_torch){torch_wait}"],
            "x_np[np.argsort(rows_np)]",
            shapes,
        )
    yield Case(
        f"{gather}, numpy to buffer",
        f"pk.{gather}(y_pk, x_np, rows_np){then}",
        [
            f"y_torch.copy_(from_numpy(x_np.take(rows_np, 0)), non_blocking=True){torch_wait}",
            f"y_cupy.set(x_np.take(rows_np, 0)){cupy_wait}",
        ],
        "x_np[rows_np]",
        ENDS,
    )
    yield Case(
        f"{scatter}, buffer to numpy",
        f"pk.{scatter}(y_np, x_pk, rows_np){then}",
        ["y_np[rows_np] = x_torch.cpu().numpy()", "y_np[rows_np] = x_cupy.get()"],
        "x_np[np.argsort(rows_np)]",
        ENDS,
    )


# fmt: off
CASES = [
    *(_copy(dst, src) for dst, src in product(ENDS_AS, repeat=2)),
    Case("copy, tensors, in their stream", "pk.copy(y_torch, x_torch, stream=current)",
         ["y_torch.copy_(x_torch)"], "x_np"),
    Case("copy_async, buffers", "pk.copy_async(y_pk, x_pk)",
         ["y_torch.copy_(x_torch)", "cupy.copyto(y_cupy, x_cupy)"], "x_np"),
    Case("copy_async, pinned to buffer", "pk.copy_async(y_pk, x_pin)",
         ["y_torch.copy_(x_tpin, non_blocking=True)", "y_cupy.set(x_cpin)"], "x_np", EACH),
    Case("copy_async, buffer to pinned", "pk.copy_async(y_pin, x_pk)",
         ["y_tpin.copy_(x_torch, non_blocking=True)", "x_cupy.get(out=y_cpin, blocking=False)"],
         "x_np", EACH),
    Case("copy_async, wait, from numpy", "pk.copy_async(y_pk, x_np).wait()",
         ["y_torch.copy_(from_numpy(x_np))", "y_cupy.set(x_np); cupy_wait()"], "x_np", EACH),
    Case("copy_async, wait, to numpy", "pk.copy_async(y_np, x_pk).wait()",
         ["from_numpy(y_np).copy_(x_torch)", "x_cupy.get(out=y_np)"], "x_np", EACH),
    Case("copy_async, done", "pk.copy_async(y_pk, x_pin).done()",
         ["y_torch.copy_(x_tpin, non_blocking=True); current.record_event().query()",
          "y_cupy.set(x_cpin); cupy.cuda.get_current_stream().record().done"], "x_np"),

    Case("copy to float16, buffers", "pk.copy(yhalf_pk, x_pk)",
         ["yhalf_torch.copy_(x_torch)"], "x_np.astype('f2')", (SMALL, MIDDLING)),
    Case("copy from float64, numpy", "pk.copy(y_pk, wide_np)",
         ["y_torch.copy_(from_numpy(wide_np), non_blocking=True)",
          "y_torch.copy_(from_numpy(wide_np).to(gpu, non_blocking=True))",
          "y_cupy.set(wide_np.astype('f4'))"], "x_np", EACH),
    Case("copy from uint8, numpy", "pk.copy(y_pk, pixels_np)",
         ["y_torch.copy_(from_numpy(pixels_np).to(gpu, non_blocking=True))",
          "y_cupy.set(pixels_np.astype('f4'))"], "pixels_np.astype('f4')", EACH),
    Case("copy of x.T, buffers", "pk.copy(yturned_pk, x_pk.T)",
         ["yturned_torch.copy_(x_torch.T)", "cupy.copyto(yturned_cupy, x_cupy.T)"],
         "x_np.T", (SMALL, MIDDLING, LARGE)),
    Case("copy of x.T, numpy to buffer", "pk.copy(yturned_pk, x_np.T)",
         ["yturned_torch.copy_(from_numpy(x_np).to(gpu, non_blocking=True).T)",
          "yturned_cupy.set(np.ascontiguousarray(x_np.T))"], "x_np.T", EACH),
    Case("copy of a row to all, buffers", "pk.copy(y_pk, x_pk[0])",
         ["y_torch.copy_(x_torch[0])", "cupy.copyto(y_cupy, x_cupy[0])"],
         "np.broadcast_to(x_np[0], (m, n))", ON_DEVICE),
    Case("astype float16", "x_pk.astype('f2')",
         ["x_torch.to(torch.float16)", "x_cupy.astype('f2')"], "x_np.astype('f2')", ON_DEVICE),
    Case("astype float32 of uint8", "pixels_pk.astype('f4')",
         ["pixels_torch.to(torch.float32)"], "pixels_np.astype('f4')", (HUGE,)),
    Case("buf.copy", "x_pk.copy()", ["x_torch.clone()", "x_cupy.copy()"], "x_np", ON_DEVICE),
    Case("buf[:, 1::2].copy", "x_pk[:, 1::2].copy()",
         ["x_torch[:, 1::2].contiguous()", "x_cupy[:, 1::2].copy()"], "x_np[:, 1::2]", ON_DEVICE),
    Case("fill", "y_pk.fill(2.5)", ["y_torch.fill_(2.5)", "y_cupy.fill(2.5)"],
         "np.full((m, n), 2.5, 'f4')", ON_DEVICE),
    Case("buf[:, 3] = 2.0", "y_pk[:, 3] = 2.0", ["y_torch[:, 3] = 2.0", "y_cupy[:, 3] = 2.0"],
         "np.tile(np.float32(2) * (np.arange(n) == 3), (m, 1))"),
    Case("buf[...] = buffer", "y_pk[...] = x_pk",
         ["y_torch[...] = x_torch", "y_cupy[...] = x_cupy"], "x_np"),

    Case("to_device, numpy", "pk.to_device(x_np)",
         ["from_numpy(x_np).to(gpu, non_blocking=True, copy=True)", "cupy.asarray(x_np)",
          "result = cupy.empty((m, n), 'f4'); result.set(x_np)"], "x_np", EACH),
    Case("to_device, cpu tensor", "pk.to_device(x_cpu)",
         ["x_cpu.to(gpu, non_blocking=True, copy=True)"], "x_np", ENDS),
    Case("to_device, tensor", "pk.to_device(x_torch)",
         ["result = x_torch.clone(); torch_wait()"], "x_np"),
    Case("to_device, cupy",
         "pk.to_device(x_cupy)", ["result = x_cupy.copy(); cupy_wait()"], "x_np"),
    Case("to_device, with dtype", "pk.to_device(wide_np, 'f4')",
         ["from_numpy(wide_np).to(gpu, torch.float32, non_blocking=True)",
          "cupy.asarray(wide_np, 'f4')"], "x_np", ENDS),
    Case("to_device, dict of two", "pk.to_device(batch_np)",
         ["{k: from_numpy(a).to(gpu, non_blocking=True, copy=True) for k, a in batch_np.items()}",
          "{k: cupy.asarray(a) for k, a in batch_np.items()}"], "batch_np", EACH),
    Case("to_device, list of arrays", "pk.to_device(xs_np)",
         ["[from_numpy(a).to(gpu, non_blocking=True, copy=True) for a in xs_np]",
          "from_numpy(np.stack(xs_np)).to(gpu, non_blocking=True).unbind()"], "xs_np", LISTS),
    Case("to_device, list of pairs", "pk.to_device(pairs)",
         ["torch.tensor(pairs, dtype=torch.float64, device=gpu)", "cupy.asarray(np.array(pairs))"],
         "wide_np", GROWING),
    Case("prefetch, 32 batches", "for result in pk.prefetch(batches_np): pass",
         ["for batch in batches_np: result = "
          "{k: from_numpy(a).to(gpu, non_blocking=True, copy=True) for k, a in batch.items()}",
          "for batch in batches_np: result = {k: cupy.asarray(a) for k, a in batch.items()}"],
         "batch_np", (SMALL, MIDDLING)),
    Case("to_numpy", "x_pk.to_numpy()",
         ["x_torch.to('cpu', copy=True).numpy()", "x_cupy.get()"], "x_np", EACH),
    Case("to_numpy, out", "x_pk.to_numpy(out=y_np)",
         ["from_numpy(y_np).copy_(x_torch)", "x_cupy.get(out=y_np)"], "x_np"),
    Case("to_numpy, pinned", "x_pk.to_numpy(pinned=True)",
         ["torch.empty((m, n), pin_memory=on_gpu).copy_(x_torch).numpy()",
          "x_cupy.get(out=cupyx.empty_pinned((m, n), 'f4'))"], "x_np", EACH),
    Case("to_numpy, with dtype", "x_pk.to_numpy('f2')",
         ["x_torch.half().cpu().numpy()", "x_cupy.astype('f2').get()"], "x_np.astype('f2')", ENDS),
    Case("buf[:, 1::2].to_numpy", "x_pk[:, 1::2].to_numpy()",
         ["x_torch[:, 1::2].contiguous().cpu().numpy()", "x_cupy[:, 1::2].get()"],
         "x_np[:, 1::2]", EACH),

    Case("copy_many, numpy to buffers", "pk.copy_many(ys_pk, xs_np)",
         ["for y, x in zip(ys_cupy, xs_np): y.set(x)",
          "torch._foreach_copy_(ys_torch, list(map(from_numpy, xs_np)), True)",
          "torch._foreach_copy_(ys_torch, from_numpy(np.stack(xs_np)).to(gpu).unbind())"],
         "x_np", LISTS),
    Case("copy_many, buffers to numpy", "pk.copy_many(ys_np, xs_pk)",
         ["for y, x in zip(ys_np, xs_cupy): x.get(out=y)",
          "for y, x in zip(ys_np, torch.stack(xs_torch).cpu().numpy()): y[...] = x"], "x_np",
         LISTS),
    Case("copy_many, buffers", "pk.copy_many(ys_pk, xs_pk)",
         ["torch._foreach_copy_(ys_torch, xs_torch)"], "x_np", LISTS),
    Case("copy_many, tensors", "pk.copy_many(ys_torch, xs_torch)",
         ["torch._foreach_copy_(ys_torch, xs_torch); torch_wait()"], "x_np", LISTS + GROWING),
    Case("copy_many, cupy", "pk.copy_many(ys_cupy, xs_cupy)",
         ["for y, x in zip(ys_cupy, xs_cupy): cupy.copyto(y, x)\ncupy_wait()"], "x_np", LISTS),
    Case("copy_many_async, buffers", "pk.copy_many_async(ys_pk, xs_pk)",
         ["torch._foreach_copy_(ys_torch, xs_torch)"], "x_np", LISTS),
    Case("copy_many_async, from pinned", "pk.copy_many_async(ys_pk, xs_pin)",
         ["torch._foreach_copy_(ys_torch, xs_tpin, True)",
          "for y, x in zip(ys_cupy, xs_cpin): y.set(x)"], "x_np", LISTS),

    *_rows("", ""),
    *_rows("_async", ".wait()"),
    Case("gather, tensors", "pk.gather(y_torch, x_torch, rows_torch)",
         ["torch.index_select(x_torch, 0, rows_torch, out=y_torch); torch_wait()"],
         "x_np[rows_np]"),
    Case("gather, cupy", "pk.gather(y_cupy, x_cupy, rows_cupy)",
         ["x_cupy.take(rows_cupy, 0, y_cupy); cupy_wait()"], "x_np[rows_np]"),
    Case("gather, numpy to numpy", "pk.gather(y_np, x_np, rows_np)",
         ["y_np[...] = x_np.take(rows_np, 0)",
          "torch.index_select(from_numpy(x_np), 0, from_numpy(rows_np), out=from_numpy(y_np))"],
         "x_np[rows_np]", ENDS),
]
# fmt: on
