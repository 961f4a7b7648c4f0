"""Removing a camera's dark offset and noise from a measured PSF, while keeping its wings."""

from itertools import product

import numpy as np
from scipy import ndimage

from unblur.core.arrays import Array

MIN_PSF_SIZE = 7
BORDER_WIDTH = 2
MIN_PEAK_SNR = 10
MIN_OFFSET_FRACTION = 0.5  # of the border's level; with less, the border is the PSF's wing
MAX_WING_QUANTA = 1.2  # rounding flattens a faint wing into an apparent offset of one count
# The Moffat profiles (1 + (r / width)²) ** -exponent span Lorentzian to Gaussian wings.
WING_EXPONENTS = (1, 1.25, 1.5, 2, 2.5, 3, 4, 6, 10, 30)
WING_WIDTHS = tuple(np.geomspace(0.03, 3, 20))  # relative to the array's radius


def is_inverted(psf: Array) -> bool:
    """Whether an h×w ``psf`` is a dark point on a light background."""
    if min(psf.shape) < MIN_PSF_SIZE:
        return False
    level, spread, peak_height = _measure_border(psf)
    depth = level - psf.min()
    has_no_peak = peak_height <= 5 * spread
    return bool(has_no_peak and depth > max(20 * spread, level / 2) and np.median(psf) > level / 2)


def remove_background(psf: Array) -> Array:
    """Subtract a constant offset from an h×w ``psf``, and zero the noise away from its peak.

    It is returned unchanged unless a peak stands above a flat or noisy border whose level is not
    explained by the PSF's own wings.
    """
    if not (background := estimate_background(psf)):
        return psf
    offset, sigma = background
    psf = psf - offset
    # Hysteresis thresholding of the 3×3 mean, which has a third of the noise.
    smoothed = ndimage.uniform_filter(psf, 3, mode="constant")
    is_weak = smoothed > 0.7 * sigma + 1e-9 * psf.max()
    is_strong = is_weak & (smoothed > 3 * sigma)
    return np.where(ndimage.binary_propagation(is_strong, np.ones((3, 3), bool), is_weak), psf, 0.0)


def estimate_background(psf: Array) -> tuple[float, float] | None:
    """The offset and the noise deviation of an h×w ``psf``, or None if it has neither."""
    if min(psf.shape) < MIN_PSF_SIZE:
        return None
    level, spread, peak_height = _measure_border(psf)
    if peak_height <= MIN_PEAK_SNR * spread or not _has_background(psf, level, spread):
        return None
    offset, wings = _fit_wings(psf, level, spread)
    is_rounded_wing = wings.any() and offset <= MAX_WING_QUANTA * _measure_quantum(psf)
    if level > 2 * spread and (is_rounded_wing or offset < MIN_OFFSET_FRACTION * level):
        return None
    residual = _get_border(psf - offset - wings)
    is_background = np.abs(_get_border(psf) - level) < 0.05 * peak_height
    return offset, max(estimate_sigma(residual), float(residual[is_background].std()))


def _get_border(psf: Array) -> Array:
    is_border = np.ones(psf.shape, bool)
    is_border[BORDER_WIDTH:-BORDER_WIDTH, BORDER_WIDTH:-BORDER_WIDTH] = False
    return np.asarray(psf[is_border])


def estimate_sigma(values: Array) -> float:
    """The standard deviation that the median absolute deviation implies."""
    return 1.48 * float(np.median(np.abs(values - np.median(values))))


def _measure_quantum(psf: Array) -> float:
    """The quantization step, assuming at least 8 bits."""
    return float(min(np.diff(np.unique(psf)).min(), psf.max() / 255))


def _measure_border(psf: Array) -> tuple[float, float, float]:
    """The border's median and robust deviation, and the interior's maximum above that median."""
    border = _get_border(psf)
    level = float(np.median(border))
    peak = float(psf[BORDER_WIDTH:-BORDER_WIDTH, BORDER_WIDTH:-BORDER_WIDTH].max())
    return level, estimate_sigma(border), peak - level


def _has_background(psf: Array, level: float, spread: float) -> bool:
    """Whether the border is flat and positive, or uncorrelated noise about an offset or zero."""
    edges = psf[[0, -1]], psf[:, [0, -1]].T
    mean_difference = np.mean([np.abs(np.diff(edge)).mean() for edge in edges])
    is_noisy = mean_difference > 0.7 * np.concatenate(edges, axis=None).std() > 0
    is_subtracted = np.mean(_get_border(psf) < 0) > 0.25
    return bool(level > 4 * spread or (is_noisy and (level > 2 * spread or is_subtracted)))


def _fit_wings(psf: Array, level: float, spread: float) -> tuple[float, Array]:
    """Fit ``offset + amplitude * moffat(r)`` to the medians of the outer annuli.

    Returns the offset, at most the border's ``level``, and the wings as an array like ``psf``.
    Without a significant radial decay, these are ``level`` and zero.
    """
    centre = ndimage.center_of_mass(psf - level > (psf.max() - level) / 2)
    rows, columns = np.indices(psf.shape)
    array_radius = min(psf.shape) / 2
    radius = np.hypot(rows - centre[0], columns - centre[1]) / array_radius
    labels = np.where(radius > 0.4, (radius * min(array_radius, 20)).astype(int), 0)
    indices = np.unique(labels[labels > 0])
    medians, radii = (np.asarray(ndimage.median(x, labels, indices)) for x in (psf, radius))
    errors = 1.25 * spread / np.sqrt(np.bincount(labels.ravel())[indices])
    errors += _measure_quantum(psf) / 4  # rounding errors do not average out in a median
    if len(indices) < 4 or medians[0] - level < 3 * errors[0]:
        return level, np.zeros_like(psf)
    errors += 0.1 * np.abs(medians - level)  # the profile is only approximately Moffat

    fits = []
    for width, exponent in product(WING_WIDTHS, WING_EXPONENTS):
        profile = (1 + (radii / width) ** 2) ** -exponent
        design = np.column_stack([np.ones_like(radii), profile / profile[0]]) / errors[:, None]
        coefficients = np.linalg.lstsq(design, medians / errors)[0]
        cost = np.square(design @ coefficients - medians / errors).sum()
        fits.append((cost, coefficients[0], coefficients[1] / profile[0], width, exponent))
    _, offset, amplitude, width, exponent = min(fits)
    return min(float(offset), level), amplitude * (1 + (radius / width) ** 2) ** -exponent
