"""The jobs. Like the programs that they stand for, they never import pykernels.

Each function prepares a job, and returns the part to time. That part gives the same result every
time it is called.
"""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import (
    BertConfig,
    BertModel,
    LlamaConfig,
    LlamaForCausalLM,
    ResNetConfig,
    ResNetForImageClassification,
)

Job = Callable[[], Any]


@dataclass(frozen=True)
class Site:
    device: str  # on "cpu" every job is tiny, since that is only for testing them
    model: Path  # the saved model, which all the processes read
    output: Path  # this process's own, emptied after each run

    def size(self, full: int, tiny: int) -> int:
        return tiny if self.device == "cpu" else full


def make_model(site: Site) -> None:
    """Saves a language model with random weights: 2 GB in bfloat16."""
    config = LlamaConfig(
        vocab_size=site.size(32000, 64),
        hidden_size=site.size(2048, 32),
        intermediate_size=site.size(5632, 64),
        num_hidden_layers=site.size(17, 2),
        num_attention_heads=site.size(16, 2),
    )
    with torch.device(site.device):
        model = LlamaForCausalLM(config).to(torch.bfloat16)
    model.save_pretrained(site.model)
    for path in site.model.iterdir():  # or the disk would be busy with it during a job
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _from_pretrained(site: Site, **options: Any) -> Any:
    return LlamaForCausalLM.from_pretrained(site.model, dtype=torch.bfloat16, **options)


def load(site: Site) -> Job:
    return lambda: _from_pretrained(site, device_map=site.device).state_dict()


def save(site: Site) -> Job:
    model = _from_pretrained(site, device_map=site.device)

    def job() -> Any:
        model.save_pretrained(site.output)
        return sorted(site.output.glob("*.safetensors"))

    return job


def resume(site: Site) -> Job:
    """A checkpoint of 1.2 GB, of a model and Adam's state, in tensors of 16 MiB."""
    width = site.size(2048, 16)

    def start() -> tuple[Any, Any]:
        layers = (torch.nn.Linear(width, width, device=site.device) for _ in range(24))
        model = torch.nn.Sequential(*layers)
        return model, torch.optim.Adam(model.parameters())

    model, optimizer = start()
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()

    def job() -> Any:
        path = site.output / "checkpoint.pt"
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
        new_model, new_optimizer = start()
        checkpoint = torch.load(path, map_location=site.device)
        new_model.load_state_dict(checkpoint["model"])
        new_optimizer.load_state_dict(checkpoint["optimizer"])
        return new_model.state_dict(), new_optimizer.state_dict()["state"]

    return job


def offload(site: Site) -> Job:
    """The weights stay on the host, and each layer is uploaded for each of 6 tokens."""
    import accelerate

    model = accelerate.cpu_offload(_from_pretrained(site), torch.device(site.device))
    prompt = torch.randint(3, 64, (1, 32)).to(site.device)

    def job() -> Any:
        output = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=6,
            max_new_tokens=6,
            do_sample=False,
            pad_token_id=0,
            return_dict_in_generate=True,
            output_logits=True,
        )
        return output.sequences, output.logits

    return job


def epoch(site: Site) -> Job:
    """ResNet-18, on 24 batches of 37 MiB from a loader with no workers."""
    config = ResNetConfig(
        layer_type="basic",
        depths=[2, 2, 2, 2],
        embedding_size=site.size(64, 4),
        hidden_sizes=[site.size(64, 4) << stage for stage in range(4)],
        num_labels=10,
    )
    initial = ResNetForImageClassification(config).to(site.device)
    count, side = site.size(24 * 64, 64), site.size(224, 16)
    images = np.random.default_rng(0).random((count, 3, side, side), np.float32)
    data = torch.utils.data.TensorDataset(torch.from_numpy(images), torch.randint(10, (count,)))

    def job() -> Any:
        model = copy.deepcopy(initial).train()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        order = torch.Generator().manual_seed(0)
        for inputs, labels in torch.utils.data.DataLoader(data, 64, shuffle=True, generator=order):
            inputs, labels = inputs.to(site.device), labels.to(site.device)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs).logits, labels).backward()
            optimizer.step()
        return model.state_dict()

    return job


def embed(site: Site) -> Job:
    """An encoder's output goes to NumPy: 50 MB for each of 16 batches."""
    width = site.size(768, 24)
    config = BertConfig(
        vocab_size=1000, hidden_size=width, intermediate_size=4 * width, num_hidden_layers=2
    )
    model = BertModel(config).to(site.device, torch.bfloat16).eval()
    batches = torch.randint(1, 1000, (16, site.size(64, 2), site.size(256, 8)))

    def job() -> Any:
        with torch.no_grad():
            states = (model(ids.to(site.device)).last_hidden_state for ids in batches)
            return [state.float().cpu().numpy() for state in states]

    return job


def frames(site: Site) -> Job:
    """CuPy corrects 16 stacks of a camera's frames: 32 MiB up and 64 MiB down for each."""
    import cupy

    cupy.cuda.Device(torch.device(site.device).index).use()
    random, side = np.random.default_rng(0), site.size(1024, 8)
    stacks = random.integers(1 << 16, size=(16, 16, side, side), dtype=np.uint16)
    dark, gain = (cupy.asarray(random.random((side, side), np.float32)) for _ in range(2))

    def job() -> Any:
        results = []
        for stack in stacks:
            corrected = (cupy.asarray(stack).astype(np.float32) - dark) * gain
            results.append(cupy.asnumpy(cupy.log1p(cupy.abs(corrected))))
        return results

    return job
