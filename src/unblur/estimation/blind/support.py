"""Thresholding, centring and rescaling the h×w PSF estimates of the blind search."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from unblur.core.fourier import Shape, get_plane_shape

NARROWING_ITERATIONS = 30


def make_delta_psf(shape: Shape = (1, 1)) -> Tensor:
    """The identity blur, on an odd ``shape``."""
    return _resize_support(torch.ones(1, 1), shape)


def threshold_psf(psf: Tensor, min_peak_fraction: float, min_mass_fraction: float = 0.0) -> Tensor:
    """Remove estimation noise from ``psf`` and normalize it to unit sum.

    Zeroes values below ``min_peak_fraction * psf.max()``, then connected components that hold
    less than ``min_mass_fraction`` of the sum.
    """
    if not psf.max() > 0:
        return make_delta_psf(get_plane_shape(psf))
    psf = psf * (psf > min_peak_fraction * psf.max())
    labels = torch.from_numpy(ndimage.label(psf.numpy() > 0, np.ones((3, 3)))[0])
    masses = labels.flatten().bincount(psf.flatten())
    psf = psf * (masses >= min(min_mass_fraction * masses.sum(), masses.max()))[labels]
    return psf / psf.sum()


def compute_centroid(psf: Tensor) -> tuple[float, float]:
    """The centre of mass as (row, column), relative to the pixel at ``n // 2``."""
    row, column = ndimage.center_of_mass(psf.double().numpy())
    return float(row) - psf.shape[0] // 2, float(column) - psf.shape[1] // 2


def recentre_psf(psf: Tensor, margin: int, max_radius: int) -> Tensor:
    """Shift by whole pixels onto the centroid, with ``margin`` zeros around the support."""
    shift = tuple(round(offset) for offset in compute_centroid(psf))
    radii = (psf.nonzero() - torch.tensor(psf.shape) // 2 - torch.tensor(shift)).abs().amax(0)
    shape = tuple((2 * (radii + margin).clamp(max=max_radius) + 1).tolist())
    psf = _resize_support(psf, shape, shift)
    return psf / psf.sum() if psf.sum() > 0 else make_delta_psf(shape)


def rescale_psf(psf: Tensor, factor: float, recentre: bool = False) -> Tensor:
    """The PSF of an image scaled by ``factor``; with ``recentre``, about its exact centroid."""
    matrices = []
    for size, offset in zip(psf.shape, compute_centroid(psf) if recentre else (0, 0), strict=True):
        radius = math.ceil((size // 2 + 1) * factor) + (factor < 1)
        coordinates = torch.arange(-radius, radius + 1)[:, None] / factor + offset
        distance = (coordinates - (torch.arange(size) - size // 2)).abs() * min(factor, 1)
        # Keys' cubic kernel widens a thin line less than linear interpolation does.
        inner = (1.5 * distance - 2.5) * distance**2 + 1
        outer = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
        matrices.append(torch.where(distance < 1, inner, outer * (distance < 2)))
    upsampled = (matrices[0] @ psf @ matrices[1].T).clamp(min=0)
    return upsampled / upsampled.sum()


def widen_psf(psf: Tensor, sigma: float) -> Tensor:
    """Add a Gaussian blur of ``sigma``, which is under one pixel, to ``psf``."""
    return torch.from_numpy(ndimage.gaussian_filter(np.pad(psf.numpy(), 1), sigma, radius=1))


def narrow_psf(psf: Tensor, sigma: float) -> Tensor:
    """Remove a Gaussian blur of ``sigma`` from ``psf``, by Richardson-Lucy deconvolution."""
    blurred = narrowed = psf.numpy()
    for _ in range(NARROWING_ITERATIONS):
        ratio = blurred / (ndimage.gaussian_filter(narrowed, sigma, mode="constant") + 1e-7)
        narrowed = narrowed * ndimage.gaussian_filter(ratio, sigma, mode="constant")
    return torch.from_numpy(narrowed / narrowed.sum())


def _resize_support(psf: Tensor, shape: Shape, shift: Shape = (0, 0)) -> Tensor:
    """Pad or crop to an odd ``shape`` about the pixel at ``shift`` from the centre."""
    rows, columns = ((new - old) // 2 for new, old in zip(shape, psf.shape, strict=True))
    return F.pad(psf, (columns - shift[1], columns + shift[1], rows - shift[0], rows + shift[0]))
