"""Random luminance textures that follow an image's contours, to seed the generic sampler."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.filters import compute_gradient, compute_local_mean
from unblur.priors.diffusion import draw_noise_like

LINE_SIGMA = 3  # of the Gaussian along a contour, in pixels
LINE_GAIN = 0.41  # gives the filtered noise a standard deviation of about 1


def draw_textures(image: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Noise oriented along contours, and isotropic grain: N×1×H×W, and zero in flat areas."""
    luminance = image.mean(1, keepdim=True)
    gradient_y, gradient_x = F.pad(
        compute_gradient(compute_local_mean(luminance, 3))[..., :-1, :-1], (0, 1, 0, 1)
    )
    # The structure tensor: its anisotropy, as a doubled angle, and its trace.
    xx, xy, yy = gradient_x**2, gradient_x * gradient_y, gradient_y**2
    moments = torch.cat([xx - yy, 2 * xy, xx + yy], 1)
    cosine, sine, energy = compute_local_mean(compute_local_mean(moments, 9), 9).split(1, 1)
    magnitude, coherence = energy.sqrt(), torch.hypot(cosine, sine) / (energy + 1e-9)
    luminance = luminance.clamp(0, 1)
    # Bright areas are mostly skin and sky.
    amplitude = 3 * (1 - luminance) ** 2 * luminance / (luminance + 0.05)
    oriented = _filter_along_contours(
        _draw_grain(luminance, generator), torch.atan2(sine, cosine) / 2
    )
    oriented *= amplitude * coherence * magnitude / (magnitude + 0.02)
    return oriented, _draw_grain(luminance, generator) * magnitude / (magnitude + 0.005)


def _draw_grain(like: Tensor, generator: torch.Generator) -> Tensor:
    noise = draw_noise_like(like, generator)
    return noise + compute_local_mean(noise, 3)


def _filter_along_contours(noise: Tensor, normal: Tensor) -> Tensor:
    """Filter ``noise`` perpendicular to the angle ``normal``, and remove its low frequencies."""
    height, width = noise.shape[2:]
    identity = torch.eye(2, 3).to(noise).expand(len(noise), -1, -1)
    grid = F.affine_grid(identity, list(noise.shape), align_corners=False)
    step = torch.stack([-2 * normal.sin() / width, 2 * normal.cos() / height], -1)[:, 0]
    total = torch.zeros_like(noise)
    for offset in range(1 - 2 * LINE_SIGMA, 2 * LINE_SIGMA):
        shifted = F.grid_sample(noise, grid + offset * step, "bilinear", "reflection", False)
        total.add_(shifted, alpha=math.exp(-((offset / LINE_SIGMA) ** 2) / 2))
    return LINE_GAIN * (total - compute_local_mean(total, 9))
