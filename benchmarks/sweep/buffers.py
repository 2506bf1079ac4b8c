"""Making, viewing, reading and lending buffers; streams, pools and workspaces."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from multiprocessing.shared_memory import SharedMemory

from benchmarks.sweep.case import EACH, ENDS, LARGE, MIDDLING, ON_DEVICE, SMALL, Case


@contextmanager
def shared_copy(data: bytes) -> Iterator[SharedMemory]:
    with closing(SharedMemory(create=True, size=len(data))) as memory:
        try:
            memoryview(memory.buf or b"")[: len(data)] = data
            yield memory
        finally:
            memory.unlink()


RECIPES = {
    "shared_copy": shared_copy,
    "shared_pk": "pk.to_device(x_np, shareable=True)",
    "shared_host": "filled(pk.empty((m, n), 'f4', space='pageable', shareable=True), x_np)",
    "handle": "shared_host.share()",
    "segment": "keep(shared_copy(x_np.tobytes()))",
    "pickled_@": "pickle.dumps(x_@, 5)",
    "sleeper": "keep(pk.Pool())",
    "sleeping_pk": "pk.to_device(x_np, pool=sleeper)",
    "sleeping_cupy": "[cupy.ndarray((m, n), 'f4', cupy_pool.malloc(nbytes))]",
}


def _alike(label: str, template: str, want: str | None = None) -> Case:
    """A statement that reads the same in every library. `@` is the place of its operands."""
    peers = [template.replace("@", place) for place in ("torch", "cupy")]
    return Case(label, template.replace("@", "pk"), peers, want or template.replace("@", "np"))


_TORCH_EMPTY = "torch.empty((m, n), device=gpu)"
_CUPY_EMPTY = "cupy.empty((m, n), 'f4')"

# fmt: off
CASES = [
    Case("empty", "pk.empty((m, n), 'f4')", [_TORCH_EMPTY, _CUPY_EMPTY], "blank", ENDS),
    Case("empty, pinned", "pk.empty((m, n), 'f4', space='pinned')",
         ["torch.empty((m, n), pin_memory=on_gpu)", "cupyx.empty_pinned((m, n), 'f4')"],
         "blank", ENDS),
    Case("empty, pageable", "pk.empty((m, n), 'f4', space='pageable')",
         ["np.empty((m, n), 'f4')"], "blank", ENDS),
    Case("empty, on our stream", "pk.empty((m, n), 'f4', stream=stream)",
         [_TORCH_EMPTY, _CUPY_EMPTY], "blank"),
    Case("empty, on torch's stream", "pk.empty((m, n), 'f4', stream=torch_stream)",
         [_TORCH_EMPTY], "blank"),
    Case("empty, on CuPy's stream", "pk.empty((m, n), 'f4', stream=cupy_stream)",
         [_CUPY_EMPTY], "blank"),
    Case("empty, free", "pk.empty((m, n), 'f4').free()", [_TORCH_EMPTY, _CUPY_EMPTY]),
    Case("with empty", "with pk.empty((m, n), 'f4'): pass", [_TORCH_EMPTY, _CUPY_EMPTY]),
    Case("MemoryBuffer", "pk.MemoryBuffer(n, pk.MemorySpace.DEVICE, pk.MathDomain.FLOAT)",
         ["torch.empty(n, device=gpu)", "cupy.empty(n, 'f4')"], "Blank((n,), 'f4')"),
    Case("empty_like, buffer", "pk.empty_like(x_pk)",
         ["torch.empty_like(x_torch)", "cupy.empty_like(x_cupy)"], "blank"),
    Case("empty_like, tensor", "pk.empty_like(x_torch)", ["torch.empty_like(x_torch)"], "blank"),
    Case("empty_like, cupy", "pk.empty_like(x_cupy)", ["cupy.empty_like(x_cupy)"], "blank"),
    Case("zeros", "pk.zeros((m, n), 'f4')",
         ["torch.zeros((m, n), device=gpu)", "cupy.zeros((m, n), 'f4')"],
         "np.zeros((m, n), 'f4')", ON_DEVICE),
    Case("full", "pk.full((m, n), 2.5, 'f4')",
         ["torch.full((m, n), 2.5, device=gpu)", "cupy.full((m, n), 2.5, 'f4')"],
         "np.full((m, n), 2.5, 'f4')", (SMALL, MIDDLING)),
    Case("record_stream", "pk.empty((m, n), 'f4').record_stream(stream)",
         [f"{_TORCH_EMPTY}.record_stream(torch_stream)"]),

    _alike("buf[2:9]", "x_@[2:9]"),
    _alike("buf[3, 5]", "x_@[3, 5]"),
    _alike("buf.T", "x_@.T"),
    _alike("reshape", "x_@.reshape(n, -1)"),
    _alike("transpose", "x_@.transpose(1, 0)"),
    _alike("list(buf)", "list(x_@)"),
    _alike("len(buf)", "len(x_@)"),
    _alike("shape, ndim, nbytes, itemsize", "x_@.shape, x_@.ndim, x_@.nbytes, x_@.itemsize"),
    Case("dtype, size, strides, device", "x_pk.dtype, x_pk.size, x_pk.strides, x_pk.device",
         ["x_torch.dtype, x_torch.numel(), x_torch.stride(), x_torch.device",
          "x_cupy.dtype, x_cupy.size, x_cupy.strides, x_cupy.device"]),
    Case("pointer", "x_pk.pointer", ["x_torch.data_ptr()", "x_cupy.data.ptr"]),
    Case("view", "x_pk.view('i4')", ["x_torch.view(torch.int32)", "x_cupy.view('i4')"],
         "x_np.view('i4')"),
    _alike("item", "one_@.item()"),
    _alike("float(buf)", "float(one_@)"),
    _alike("complex(buf)", "complex(one_@)"),
    _alike("int(buf)", "int(index_@)"),
    _alike("bool(buf)", "bool(one_@)"),
    _alike("format(buf)", "format(one_@, '.3f')"),
    Case("operator.index(buf)", "operator.index(index_pk)",
         ["operator.index(index_torch)", "int(index_cupy)"], "5"),
    Case("value in buf", "2.0 in x_pk", ["2.0 in x_torch", "2.0 in x_cupy.get()"], "False", EACH),
    Case("buf == value", "x_pk == 0.5", ["(x_torch == 0.5).cpu().numpy()", "x_cupy.get() == 0.5"],
         "x_np == 0.5", EACH),
    Case("str(buf)", "str(x_pk)", ["str(x_torch)", "str(x_cupy)"], None, ENDS),
    _alike("copy.deepcopy", "copy.deepcopy(x_@)"),
    Case("copy.copy", "copy.copy(x_pk)", ["copy.copy(x_cupy)", "x_torch.clone()"], "x_np"),
    Case("pickle.dumps", "pickle.dumps(x_pk, 5)",
         ["pickle.dumps(x_torch, 5)", "pickle.dumps(x_cupy, 5)"], None, (SMALL, MIDDLING)),
    Case("pickle.loads", "pickle.loads(pickled_pk)",
         ["pickle.loads(pickled_torch)", "pickle.loads(pickled_cupy)"], "x_np", EACH),

    Case("as_buffer, numpy", "pk.as_buffer(x_np)", ["from_numpy(x_np)"], "x_np"),
    Case("as_buffer, tensor", "pk.as_buffer(x_torch)",
         ["cupy.from_dlpack(x_torch)", "cupy.asarray(x_torch)", "torch.from_dlpack(x_torch)"],
         "x_np"),
    Case("as_buffer, cupy", "pk.as_buffer(x_cupy)",
         ["torch.from_dlpack(x_cupy)", "torch.as_tensor(x_cupy, device=gpu)"], "x_np"),
    Case("torch.from_dlpack(buf)", "torch.from_dlpack(lent_pk)",
         ["torch.from_dlpack(x_cupy)", "torch.from_dlpack(x_torch)"], "x_np"),
    Case("cupy.from_dlpack(buf)", "cupy.from_dlpack(lent_pk)",
         ["cupy.from_dlpack(x_torch)", "cupy.from_dlpack(x_cupy)"], "x_np"),
    Case("__dlpack_device__", "lent_pk.__dlpack_device__()",
         ["x_torch.__dlpack_device__()", "x_cupy.__dlpack_device__()"]),
    Case("cupy.asarray(buf)", "cupy.asarray(lent_pk)", ["cupy.asarray(x_torch)"], "x_np"),
    Case("np.asarray(pinned)", "np.asarray(lent_pin)", ["np.asarray(x_tpin)"], "x_np"),
    Case("pin, close", "pk.pin(lent_np).close()",
         ["p = lent_np.ctypes.data; runtime.hostRegister(p, nbytes, 1); runtime.hostUnregister(p)"],
         None, EACH),
    Case("with pin, copy", "with pk.pin(lent_np): pk.copy(y_pk, lent_np)",
         ["p = lent_np.ctypes.data; runtime.hostRegister(p, nbytes, 1); y_cupy.set(lent_np); "
          "cupy_wait(); runtime.hostUnregister(p)"], "x_np", (MIDDLING,)),
    Case("empty, shareable", "pk.empty((m, n), 'f4', shareable=True)",
         ["cupy.cuda.Memory(nbytes)"], None, ENDS),
    Case("share",
         "shared_pk.share()", ["cupy_wait(); runtime.ipcGetMemHandle(x_cupy.data.mem.ptr)"]),
    # The driver's handles cannot be opened by the process that made them, so this is host memory.
    Case("SharedHandle.open, pageable", "handle.open()",
         ["shared_memory.SharedMemory(segment.name)"], None, (SMALL, MIDDLING)),

    Case("Stream, close", "pk.Stream().close()", ["cupy.cuda.Stream(non_blocking=True)"]),
    Case("with Stream", "with pk.Stream(): pass", ["cupy.cuda.Stream(non_blocking=True)"]),
    Case("Stream.synchronize", "stream.synchronize()",
         ["torch_stream.synchronize()", "cupy_stream.synchronize()"]),
    Case("Stream.wait", "stream.wait(stream2)",
         ["torch_stream.wait_stream(torch_stream2)",
          "cupy_stream.wait_event(cupy_stream2.record())"]),
    Case("Stream's handle", "stream.handle, stream.device, stream.__cuda_stream__()",
         ["torch_stream.cuda_stream, torch_stream.device, torch_stream.__cuda_stream__()",
          "cupy_stream.ptr, cupy_stream.device_id, cupy_stream.__cuda_stream__()"]),
    Case("synchronize", "pk.synchronize()", ["cuda.synchronize()", "runtime.deviceSynchronize()"]),

    Case("empty, from a pool", "pk.empty((m, n), 'f4', pool=pool)",
         ["cupy.ndarray((m, n), 'f4', cupy_pool.malloc(nbytes))"], "blank"),
    Case("with Pool, empty", "with pk.Pool() as p: pk.empty(nbytes, 'u1', pool=p)",
         ["p = cupy.cuda.MemoryPool(); p.malloc(nbytes); p.free_all_blocks()"], None, ENDS),
    Case("empty, Pool.trim", "pk.empty(nbytes, 'u1', pool=pool); pool.trim()",
         ["cupy_pool.malloc(nbytes); cupy_pool.free_all_blocks()"], None, ENDS),
    Case("Pool.stats", "pool.stats()", ["cuda.memory_stats_as_nested_dict()"]),
    Case("Pool.memory_info", "pool.memory_info()",
         ["cupy_pool.free_bytes(), cupy_pool.total_bytes()"]),
    Case("Pool.reset_peaks", "pool.reset_peaks()", ["cuda.reset_peak_memory_stats()"]),
    Case("Pool.blocks", "pk.default_pool().blocks()", ["cuda.memory_snapshot()"]),
    Case("default_pool", "pk.default_pool()", ["cupy.get_default_memory_pool()"]),
    Case("Pool.suspend, resume", "result = sleeping_pk; sleeper.suspend(); sleeper.resume()",
         ["a = sleeping_cupy.pop().get(); cupy_pool.free_all_blocks(); "
          "sleeping_cupy.append(cupy.ndarray((m, n), 'f4', cupy_pool.malloc(nbytes))); "
          "sleeping_cupy[0].set(a); cupy_wait()"], None, (LARGE,)),
    Case("Workspace, 8 of pk.empty", "with workspace: [pk.empty((m, n), 'f4') for _ in range(8)]",
         [f"[{empty} for _ in range(8)]" for empty in (_TORCH_EMPTY, _CUPY_EMPTY)]),
    Case("Workspace.empty", "with workspace: workspace.empty((m, n), 'f4')",
         [_TORCH_EMPTY, _CUPY_EMPTY]),
    Case("Workspace.stats", "workspace.stats()", ["cuda.memory_stats_as_nested_dict()"]),
]
# fmt: on
