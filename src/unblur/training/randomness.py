"""Random draws for a batch, from an explicit generator."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class BatchRandom:
    """Draws one value for each of ``count`` images, N×1×1×1, on the generator's device."""

    generator: torch.Generator
    count: int

    @property
    def device(self) -> torch.device:
        return self.generator.device

    def draw_uniform(
        self, low: float = 0, high: float = 1, shape: tuple[int, ...] = (1, 1, 1)
    ) -> Tensor:
        values = torch.empty(self.count, *shape, device=self.device)
        return values.uniform_(low, high, generator=self.generator)

    def draw_log_uniform(
        self, low: float, high: float, shape: tuple[int, ...] = (1, 1, 1)
    ) -> Tensor:
        return self.draw_uniform(math.log(low), math.log(high), shape).exp()

    def draw_normal(self, shape: tuple[int, ...] = (1, 1, 1)) -> Tensor:
        return torch.randn(self.count, *shape, generator=self.generator, device=self.device)

    def draw_flags(self, probability: float | Tensor) -> Tensor:
        return self.draw_uniform() < probability

    def draw_integers(self, stop: int) -> Tensor:
        """N integers from 0 to ``stop - 1``."""
        return torch.randint(stop, (self.count,), generator=self.generator, device=self.device)

    def draw_indices(self, weights: Tensor, replacement: bool = True) -> Tensor:
        """N indices, with probabilities proportional to ``weights``."""
        return torch.multinomial(weights, self.count, replacement, generator=self.generator)
