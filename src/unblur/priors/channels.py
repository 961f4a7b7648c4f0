"""Adapting an RGB denoiser to grey images, and a grey denoiser to RGB images."""

import torch
from torch import Tensor

from unblur.priors import Denoiser
from unblur.priors.diffusion import draw_noise_like


def denoise_any_channels(denoiser: Denoiser, channel_count: int, x: Tensor, sigma: float) -> Tensor:
    """Denoise ``x`` with a ``denoiser`` that accepts only ``channel_count`` channels."""
    if x.shape[1] == channel_count:
        return denoiser(x, sigma)
    if channel_count == 1:
        return denoiser(x.flatten(0, 1)[:, None], sigma).reshape(x.shape)
    # Replicated grey has only luminance noise. Chrominance noise of equal level makes it white.
    level, generator = sigma * channel_count**0.5, torch.Generator().manual_seed(0)
    noise = level * draw_noise_like(x.expand(-1, channel_count, -1, -1), generator)
    return denoiser(x + noise - noise.mean(1, keepdim=True), level).mean(1, keepdim=True)
