"""Padding, trimming and measuring PSFs, whose centre is the pixel at ``n // 2``."""

import math

import numpy as np

from unblur.core.arrays import Array

MAX_PSF_SIZE = 1025  # pixels on each axis


def pad_psf(psf: Array, shape: tuple[int, ...]) -> Array:
    """Zero-pad ``psf`` to ``shape``, keeping its centre."""
    starts = [new // 2 - old // 2 for old, new in zip(psf.shape, shape, strict=True)]
    ends = [new - old - start for old, new, start in zip(psf.shape, shape, starts, strict=True)]
    return np.pad(psf, list(zip(starts, ends, strict=True)))


def trim_psf(psf: Array) -> Array:
    """The smallest array of odd size and the same centre that holds all non-zero values."""
    psf = pad_psf(psf, tuple(n | 1 for n in psf.shape))
    centre = np.array(psf.shape) // 2
    radii = np.abs(np.argwhere(psf) - centre).max(0)
    return psf[tuple(slice(c - r, c + r + 1) for c, r in zip(centre, radii, strict=True))]


def measure_extent(psf: Array) -> tuple[int, int]:
    """The height and width of the non-zero values' bounding box."""
    height, width = np.ptp(np.argwhere(psf), axis=0) + 1
    return int(height), int(width)


def compute_principal_axes(psf: Array) -> tuple[float, float, float]:
    """The variances along the minor and the major axis, and the major axis' angle.

    The angle is in degrees from 0 to 180, anticlockwise from the horizontal.
    """
    coordinates, weights = np.indices(psf.shape).reshape(2, -1), psf.ravel().clip(0)
    variances, axes = np.linalg.eigh(np.cov(coordinates, aweights=weights, bias=True))
    degrees = math.degrees(math.atan2(-axes[0, 1], axes[1, 1])) % 180
    return max(variances[0], 0), variances[1], degrees


def compute_psf_distance(a: Array, b: Array) -> float:
    """``|a - b| / |a|`` in the Euclidean norm, with the centres aligned."""
    shape = tuple(np.maximum(a.shape, b.shape))
    return float(np.linalg.norm(pad_psf(a, shape) - pad_psf(b, shape)) / np.linalg.norm(a))
