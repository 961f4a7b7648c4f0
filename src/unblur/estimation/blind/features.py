"""The inputs that the blind search's networks share, from N×1×H×W images."""

import torch
import torch.nn.functional as F
from torch import Tensor

CELL_SIZE = 8  # the stride of the statistics, and of the networks' outputs
OCTAVE_COUNT, DIRECTION_COUNT = 3, 8
STATISTIC_COUNT = OCTAVE_COUNT * (DIRECTION_COUNT + 3)


def apply_binomial(x: Tensor) -> Tensor:
    """A 3×3 binomial filter with replicated borders."""
    x = F.pad(x, (1, 1, 1, 1), "replicate")
    x = torch.add(x[..., 2:, :] + x[..., :-2, :], x[..., 1:-1, :], alpha=2)
    return torch.add(x[..., 2:] + x[..., :-2], x[..., 1:-1], alpha=2) / 16


def compute_local_rms(x: Tensor) -> Tensor:
    """Over about 25 pixels."""
    power = apply_binomial(F.avg_pool2d(x * x, CELL_SIZE, ceil_mode=True))
    return F.interpolate(power.sqrt(), x.shape[2:], mode="bilinear")


def compute_detail_planes(y: Tensor) -> tuple[Tensor, Tensor]:
    """The finest detail of N×1×H×W ``y``, and its detail below about 8 pixels."""
    smoothed = apply_binomial(y)
    coarse = apply_binomial(F.avg_pool2d(smoothed, 2, ceil_mode=True))
    coarse = F.interpolate(coarse, scale_factor=2, mode="bilinear")
    return y - smoothed, y - coarse[..., : y.shape[2], : y.shape[3]]


def compute_cell_statistics(y: Tensor) -> Tensor:
    """Each octave's log energy by direction, its falloff, its level and its sparsity.

    A network takes long to learn these quadratic features by itself.
    """
    angles = torch.arange(DIRECTION_COUNT) * torch.pi / DIRECTION_COUNT
    cosine, sine = angles.cos(), angles.sin()
    steering = torch.stack([cosine**2, sine**2, 2 * cosine * sine], 1)[..., None, None]
    parts, levels = [], []
    for octave in range(OCTAVE_COUNT):
        padded = F.pad(y, (1, 1, 1, 1), "replicate")
        dx = padded[..., 2:] - padded[..., :-2]
        xx = padded[..., 1:-1, 2:] + padded[..., 1:-1, :-2] - 2 * y
        yy = padded[..., 2:, 1:-1] + padded[..., :-2, 1:-1] - 2 * y
        curvature = apply_binomial(torch.cat([xx, yy, (dx[..., 2:, :] - dx[..., :-2, :]) / 4], 1))
        if not octave:  # smoothed, they are oversampled
            curvature = curvature[..., ::2, ::2]
        size = CELL_SIZE >> max(octave, 1)
        magnitudes = F.conv2d(curvature, steering).abs_()
        mean, power = (
            apply_binomial(F.avg_pool2d(x, size, ceil_mode=True))
            for x in (magnitudes.mean(1, keepdim=True), magnitudes**2)
        )
        log_rms = (power + 3e-7).log() / 2
        level = (power.mean(1, keepdim=True) + 3e-7).log() / 2
        sparsity = level - (mean + 5e-4).log()
        parts += [
            2.5 * (log_rms - log_rms.mean(1, keepdim=True)),
            4 * sparsity - 2,
            level / 2 + 2.5,
        ]
        levels.append(level)
        y = F.avg_pool2d(apply_binomial(y), 2, ceil_mode=True)
    return torch.cat([*parts, 2.5 * (torch.cat(levels, 1) - torch.stack(levels).mean(0))], 1)
