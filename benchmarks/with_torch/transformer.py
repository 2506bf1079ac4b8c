"""A small language model in torch, which gives the same losses in every run."""

import random
from typing import Any

import torch
import torch.utils.deterministic
from torch.nn import functional

VOCABULARY, WIDTH, HEADS, LAYERS = 16384, 512, 8, 6
SHORTEST, LONGEST = 64, 512
STEPS = 20
LEARNING_RATE, MOMENTUM = 0.01, 0.9


class Transformer:
    """Plain tensors: torch.optim would import torch's compiler, which takes seconds."""

    def __init__(self, device: str) -> None:
        torch.set_deterministic_debug_mode("error")
        torch.utils.deterministic.fill_uninitialized_memory = False
        torch.set_float32_matmul_precision("high")
        torch.manual_seed(0)
        self.device = device
        self.weights: list[Any] = []
        self.words, self.places = self._weight(VOCABULARY, WIDTH), self._weight(LONGEST, WIDTH)
        shapes = (3 * WIDTH, WIDTH), (WIDTH, WIDTH), (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)
        self.layers = [[self._weight(*shape) for shape in shapes] for _ in range(LAYERS)]
        self.velocities = [torch.zeros_like(weight) for weight in self.weights]
        self.mask = torch.full((LONGEST, LONGEST), -torch.inf, device=device).triu(1)
        lengths = random.Random(0)
        self.lengths = [lengths.randint(SHORTEST, LONGEST) for _ in range(STEPS)]

    def train(self, batch: int) -> list[float]:
        """One step on random text of each length. Only the end waits for the device."""
        losses = [self._step(batch, length) for length in self.lengths]
        return list(torch.stack(losses).tolist())

    def _weight(self, *shape: int) -> Any:
        self.weights.append(torch.randn(shape, device=self.device).mul_(0.02).requires_grad_())
        return self.weights[-1]

    def _step(self, batch: int, length: int) -> Any:
        loss = self._loss(torch.randint(VOCABULARY, (batch, length + 1), device=self.device))
        gradients = torch.autograd.grad(loss, self.weights)
        with torch.no_grad():
            for weight, velocity, gradient in zip(
                self.weights, self.velocities, gradients, strict=True
            ):
                weight.sub_(velocity.mul_(MOMENTUM).add_(gradient), alpha=LEARNING_RATE)
        return loss.detach()

    def _loss(self, text: Any) -> Any:
        x = functional.embedding(text[:, :-1], self.words) + self.places[: text.shape[1] - 1]
        for into_heads, from_heads, up, down in self.layers:
            x = x + functional.linear(self._attend(_project(x, into_heads)), from_heads)
            x = x + functional.linear(functional.gelu(_project(x, up)), down)
        logits = _project(x, self.words)
        return functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())

    def _attend(self, packed: Any) -> Any:
        batch, length, _ = packed.shape
        query, key, value = packed.view(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        scores = (query * (WIDTH // HEADS) ** -0.5) @ key.mT + self.mask[:length, :length]
        return (scores.softmax(-1) @ value).transpose(1, 2).reshape(batch, length, WIDTH)


def _project(x: Any, weight: Any) -> Any:
    return functional.linear(functional.layer_norm(x, (WIDTH,)), weight)
