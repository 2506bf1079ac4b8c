"""Files, `pykernels.torch`, and starting a program."""

import os
from collections.abc import Callable
from typing import Any

from benchmarks.sweep.case import EACH, ENDS, MIDDLING, RESNET, SMALL, Case

MODELS = (SMALL, RESNET)
# A save takes as long as the disk does, whoever makes it.
SAVES = (SMALL, MIDDLING)


def written(path: str, write: Callable[[str], object]) -> str:
    write(path)
    return path


def durably(path: str, write: Callable[[str], object]) -> None:
    """What our saves promise: the file is on disk, and a failure leaves the old one whole."""
    folder, name = os.path.split(path)
    temporary = written(os.path.join(folder, f"new-{name}"), write)
    _flush(temporary)
    os.replace(temporary, path)
    _flush(folder)


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def as_module(torch: Any, state: dict[str, Any]) -> Any:
    module = torch.nn.Module()
    for name, tensor in state.items():
        layer, _, member = name.partition(".")
        if not hasattr(module, layer):
            module.add_module(layer, torch.nn.Module())
        getattr(module, layer).register_buffer(member, tensor)
    return module


RECIPES = {
    **{function.__name__: function for function in (written, durably, as_module)},
    "npy": "written(f'{folder}/x.npy', lambda path: np.save(path, x_np))",
    "weights": "written(f'{folder}/x.safetensors', lambda path: st.save_file(state_cpu, path))",
    "pt": "written(f'{folder}/x.pt', lambda path: torch.save(state_cpu, path))",
    "new_@": "f'{folder}/new.@'",
    # A statement that names one of those has that file's contents for its result.
    "read_npy": "lambda: np.load(new_npy)",
    "read_safetensors": "lambda: st.load_file(new_safetensors)",
    "read_pt": "lambda: torch.load(new_pt)",
    "where": "str(gpu)",
    "chosen": "list(state_np)[::2]",
    "halves": "{k: np.s_[:, : n // 2] for k in state_np if k.endswith('weight')}",
    "state_in_half": "{k: a.astype('f2') if a.ndim else a for k, a in state_np.items()}",
    "module": "as_module(torch, state_cpu)",
    "module_to_fill": "as_module(torch, ystate_torch)",
    "torch_pool": "keep(pk.Pool())",
    "mem_pool": "cuda.MemPool()",
}

_OPEN = "with safetensors.safe_open(weights, 'pt', {}) as f: result = "
_IN_HALF = "{{k: t.to(gpu, torch.half if t.ndim else None) for k, t in {}.items()}}"
_LOADS = (
    ("", "", ["st.load_file(weights, where)",
              "{k: t.to(gpu, copy=True) for k, t in st.load_file(weights).items()}"], "state_np"),
    (", dtype", ", dtype={half}", [_IN_HALF.format("st.load_file(weights, where)"),
                                   _IN_HALF.format("st.load_file(weights)")], "state_in_half"),
    (", select names", ", select=chosen",
     [_OPEN.format("where") + "{k: f.get_tensor(k) for k in chosen}"],
     "{k: state_np[k] for k in chosen}"),
    (", select slices", ", select=halves",
     [_OPEN.format("where") + "{k: f.get_slice(k)[s].contiguous() for k, s in halves.items()}",
      _OPEN.format("where") + "{k: f.get_tensor(k)[s].contiguous() for k, s in halves.items()}"],
     "{k: state_np[k][s] for k, s in halves.items()}"),
)  # fmt: skip

# fmt: off
CASES = [
    Case("load .npy", "pk.load(npy)",
         ["from_numpy(np.load(npy)).to(gpu, non_blocking=True)", "cupy.load(npy)",
          "cupy.asarray(np.load(npy, 'r'))"], "x_np", EACH),
    Case("load .npy, pageable", "pk.load(npy, space='pageable')", ["np.load(npy)"], "x_np", ENDS),
    *(Case(f"load{label}", f"pk.load(weights{options.format(half='np.half')})", peers, want, MODELS)
      for label, options, peers, want in _LOADS),
    *(Case(f"pkt.load{label}", f"pkt.load(weights, gpu{options.format(half='torch.half')})",
           peers, want, MODELS) for label, options, peers, want in _LOADS),
    Case("pkt.load, into a module", "pkt.load(weights, out=module_to_fill)",
         ["module_to_fill.load_state_dict(st.load_file(weights))"], "state_np", MODELS),
    Case("pkt.load .pt", "pkt.load(pt, gpu)",
         ["torch.load(pt, gpu, weights_only=True)",
          "torch.load(pt, gpu, weights_only=True, mmap=on_gpu)"], "state_np", MODELS),
    Case("inspect", "[a.shape for a in pk.inspect(weights).arrays.values()]",
         [_OPEN.format("'cpu'") + "[f.get_slice(k).get_shape() for k in f.keys()]"], None, MODELS),
    Case("save .npy", "pk.save(new_npy, x_pk)",
         ["durably(new_npy, lambda path: np.save(path, x_torch.cpu().numpy()))",
          "durably(new_npy, lambda path: cupy.save(path, x_cupy))"], "x_np", SAVES),
    Case("save", "pk.save(new_safetensors, state_pk)",
         ["durably(new_safetensors, lambda path: st.save_file(state_torch, path))"],
         "state_np", SAVES),
    Case("pkt.save", "pkt.save(state_torch, new_safetensors)",
         ["durably(new_safetensors, lambda path: st.save_file(state_torch, path))"],
         "state_np", SAVES),
    Case("pkt.save .pt", "pkt.save(state_torch, new_pt)",
         ["durably(new_pt, lambda path: torch.save(state_torch, path))"], "state_np", SAVES),
    Case("pkt.save_async, wait", "pkt.save_async(state_torch, new_pt).wait()",
         ["durably(new_pt, lambda path: torch.save(state_torch, path))"], "state_np", SAVES),
    Case("pkt.Stager", "pkt.Stager().stage(state_torch)",
         ["{k: t.to('cpu', copy=True) for k, t in state_torch.items()}"], "state_np", MODELS),

    Case("pkt.to, up", "pkt.to(x_cpu, gpu)", ["x_cpu.to(gpu)"], "x_np", EACH),
    Case("pkt.to, down", "pkt.to(x_torch, 'cpu')", ["x_torch.to('cpu')"], "x_np", EACH),
    Case("pkt.to, pinned", "pkt.to(x_tpin, gpu, non_blocking=True)",
         ["x_tpin.to(gpu, non_blocking=True)"], "x_np", ENDS),
    Case("pkt.to, already there", "pkt.to(x_torch, gpu)", ["x_torch.to(gpu)"], "x_np"),
    Case("pkt.to, with dtype", "pkt.to(wide_cpu, gpu, torch.float32)",
         ["wide_cpu.to(gpu, torch.float32)", "wide_cpu.to(gpu).float()"], "x_np", EACH),
    Case("pkt.to, dict of two", "pkt.to(batch_cpu, gpu)",
         ["{k: t.to(gpu) for k, t in batch_cpu.items()}"], "batch_np", EACH),
    Case("pkt.to, state up", "pkt.to(state_cpu, gpu)",
         ["{k: t.to(gpu) for k, t in state_cpu.items()}"], "state_np", MODELS),
    Case("pkt.to, state down", "pkt.to(state_torch, 'cpu')",
         ["{k: t.cpu() for k, t in state_torch.items()}"], "state_np", MODELS),
    Case("pkt.to, module up and down", "pkt.to(pkt.to(module, gpu), 'cpu')",
         ["module.to(gpu).to('cpu')"], "state_np", MODELS),
    Case("pkt.prefetch, 32 batches", "for result in pkt.prefetch(batches_cpu, gpu): pass",
         ["for batch in batches_cpu: result = "
          "{k: t.to(gpu, non_blocking=True) for k, t in batch.items()}"],
         "batch_np", (SMALL, MIDDLING)),
    Case("pkt.use_pool, empty", "with pkt.use_pool(torch_pool): torch.empty((m, n), device=gpu)",
         ["with cuda.use_mem_pool(mem_pool): torch.empty((m, n), device=gpu)"]),

    Case("pykernels run -- true",
         "subprocess.run([sys.executable, '-Pm', 'pykernels', 'run', '--', 'true'], check=True)",
         ["subprocess.run([sys.executable, '-Pc', 'import os; os.execlp(\"true\", \"true\")'], "
          "check=True)"]),
]
# fmt: on
