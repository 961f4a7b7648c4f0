"""Reverse diffusion, which turns one denoiser into another that samples."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from unblur.priors import Denoiser

DEFAULT_STEP_COUNT = 4
MAX_SIGMA, MIN_FINAL_SIGMA = 20.0, 0.004
MAX_STEP_RATIO = 1.8  # between consecutive noise levels; the last step goes to zero


def draw_noise_like(x: Tensor, generator: torch.Generator) -> Tensor:
    """Standard normal noise, drawn on the CPU so that a seed gives it on every device."""
    return torch.randn(x.shape, generator=generator).to(x)


@dataclass(frozen=True)
class ReverseDiffusion:
    """Deterministic (DDIM) steps from ``sigma`` to 0, or with a ``generator`` ancestral (DDPM)."""

    denoiser: Denoiser
    step_count: int | None = None
    generator: torch.Generator | None = None

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        step_count = self.step_count or DEFAULT_STEP_COUNT
        last_level = max(min(MIN_FINAL_SIGMA, sigma), sigma / MAX_STEP_RATIO ** (step_count - 1))
        levels = np.geomspace(sigma, last_level, step_count).tolist()
        for level, next_level in pairwise(levels):
            denoised, ratio = self.denoiser(x, level), next_level / level
            if self.generator is None:
                x = denoised + ratio * (x - denoised)
            else:
                noise = (
                    next_level * max(1 - ratio**2, 0) ** 0.5 * draw_noise_like(x, self.generator)
                )
                x = denoised + ratio**2 * (x - denoised) + noise
        return self.denoiser(x, levels[-1])


@torch.no_grad()
def draw(prior: Denoiser, shape: tuple[int, ...], steps: int = 32, seed: int = 0) -> Tensor:
    """Sample images of ``shape``, N×C×H×W, from pure noise. ``prior`` must be on the CPU."""
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return ReverseDiffusion(prior, steps)(0.5 + MAX_SIGMA * noise, MAX_SIGMA)
