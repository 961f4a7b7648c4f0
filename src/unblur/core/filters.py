"""Spatial filters on N×C×[D×]H×W tensors."""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

_AVERAGE_POOLS = {4: F.avg_pool2d, 5: F.avg_pool3d}
_LINEAR_MODES = {4: "bilinear", 5: "trilinear"}


def compute_local_mean(x: Tensor, size: int) -> Tensor:
    """The mean over a window of odd ``size``, clipped to the image."""
    padding = [size // 2] * 2 * (x.ndim - 2)
    total, count = (
        compute_window_sums(F.pad(t, padding), size) for t in (x, torch.ones_like(x[:1, :1]))
    )
    return total / count


def compute_window_sums(x: Tensor, size: int) -> Tensor:
    """Over every window of ``size`` inside the image; several times as fast as ``avg_pool``."""
    for axis in range(2, x.ndim):
        length = x.shape[axis] - size + 1
        x = reduce(torch.add, (x.narrow(axis, shift, length) for shift in range(size)))
    return x


def compute_local_max(x: Tensor, size: int) -> Tensor:
    """The maximum over a window of odd ``size``, clipped to the image."""
    x = F.pad(x, [size // 2] * 2 * (x.ndim - 2), "replicate")
    for axis in range(2, x.ndim):
        width = 1
        while width < size:  # doubling the window is several times faster than max_pool
            shift = min(width, size - width)
            length, width = x.shape[axis] - shift, width + shift
            x = x.narrow(axis, 0, length).maximum(x.narrow(axis, shift, length))
    return x


def compute_block_means(x: Tensor, size: int) -> Tensor:
    """Every pixel replaced by the mean of its block, on a grid that starts at index 0."""
    means = _AVERAGE_POOLS[x.ndim](x, size, ceil_mode=True)
    for axis in range(2, x.ndim):
        means = means.repeat_interleave(size, axis).narrow(axis, 0, x.shape[axis])
    return means


def interpolate_missing(x: Tensor, missing: Tensor) -> Tensor:
    """Replace ``missing`` pixels by multiscale normalized convolution of the others."""

    def interpolate_level(total: Tensor, weight: Tensor) -> Tensor:
        if max(total.shape[2:]) == 1:
            return total / weight.clamp(min=1e-12)
        padded = (F.pad(t, [1, 1] * (x.ndim - 2)) for t in (total, weight))
        coarse = interpolate_level(*(_AVERAGE_POOLS[x.ndim](t, 3, 2) for t in padded))
        coarse = F.interpolate(coarse, total.shape[2:], mode=_LINEAR_MODES[x.ndim])
        return (total + 0.01 * coarse) / (weight + 0.01)

    return torch.where(missing, interpolate_level(x.masked_fill(missing, 0), (~missing).to(x)), x)


def compute_gradient(x: Tensor, ndim: int = 2) -> Tensor:
    """Periodic forward differences along the last ``ndim`` axes, stacked on a new first axis."""
    return torch.stack([x.roll(-1, axis) - x for axis in range(-ndim, 0)])


def compute_divergence(field: Tensor) -> Tensor:
    """The negative adjoint of ``compute_gradient``."""
    differences: list[Tensor] = [f - f.roll(1, axis) for axis, f in enumerate(field, -len(field))]
    return reduce(torch.add, differences)
