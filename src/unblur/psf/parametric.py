"""Parametric PSFs. Each has an odd size and unit sum, and is centred. Lengths are in pixels."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from unblur.core.arrays import Array


def _sample_radial_profile(
    profile: Callable[[Array], Array], radius: float, oversampling: int
) -> Array:
    """``profile(r)`` up to ``radius``, averaged over ``oversampling``² points in each pixel."""
    size = 2 * math.ceil(radius) + 1
    coordinates = (np.arange(size * oversampling) - (size * oversampling - 1) / 2) / oversampling
    samples = profile(np.hypot(coordinates[:, None], coordinates))
    psf = samples.reshape(size, oversampling, size, oversampling).sum((1, 3))
    return np.asarray(psf / psf.sum())


def make_gaussian_psf(sigma: float) -> Array:
    """``exp(-r² / (2 sigma²))``, truncated at ``4 * sigma``."""
    return _sample_radial_profile(lambda r: np.exp(-0.5 * (r / sigma) ** 2), 4 * sigma, 1)


def make_disk_psf(radius: float) -> Array:
    """A uniform disk, the geometric model of defocus."""
    oversampling = 9 if radius < 40 else 1
    return _sample_radial_profile(
        lambda r: (r <= max(radius, 0.2)) * 1.0, radius - 0.5, oversampling
    )


def make_airy_psf(radius: float) -> Array:
    """The Airy pattern ``(2 J₁(v) / v)²`` with its first zero at ``radius``, and four rings."""
    from scipy.special import j1, jn_zeros

    zeros = jn_zeros(1, 5)
    outer_radius = radius * zeros[-1] / zeros[0]

    def compute_intensity(r: Array) -> Array:
        v = np.maximum(r * zeros[0] / radius, 1e-9)
        return np.asarray((2 * j1(v) / v) ** 2 * (r <= outer_radius))

    return _sample_radial_profile(compute_intensity, outer_radius, 3 if radius < 20 else 1)


def rasterize_trajectory(trajectory: Array) -> Array:
    """The bilinear histogram of positions, given as ``column + 1j * row`` about the centre."""
    parts = trajectory.imag, trajectory.real
    radius = math.ceil(np.abs(parts).max())
    coordinates = np.arange(-radius, radius + 1)[:, None]
    rows, columns = (np.maximum(1 - np.abs(coordinates - part), 0) for part in parts)
    return np.asarray(rows @ columns.T / len(trajectory))


def make_motion_psf(length: float, degrees: float = 0.0) -> Array:
    """Uniform linear motion, at ``degrees`` anticlockwise from the horizontal."""
    # A pixel has unit width, so the end points are length - 1 apart.
    positions = np.linspace(-0.5, 0.5, max(1, math.ceil(length))) * max(length - 1, 0)
    return rasterize_trajectory(np.round(positions * np.exp(-1j * math.radians(degrees)), 9))


def make_shake_psf(extent: float, rng: Generator) -> Array:
    """Camera shake: a random Fourier series whose bounding box has the longer side ``extent``."""
    time = np.linspace(0, 1, 64 + int(6 * extent))[:, None]
    harmonics = np.arange(1, 9)
    amplitudes = (rng.normal(size=8) + 1j * rng.normal(size=8)) / harmonics ** rng.uniform(1.1, 2.2)
    z = (amplitudes * np.cos(np.pi * harmonics * time + rng.uniform(0, 2 * np.pi, 8))).sum(1)
    z = (z.real + 1j * z.imag * rng.uniform(0.4, 1)) * np.exp(2j * np.pi * rng.random())
    z -= z.mean()
    return rasterize_trajectory(z * extent / max(np.ptp(z.real), np.ptp(z.imag)))
