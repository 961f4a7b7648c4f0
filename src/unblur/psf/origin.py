"""Detecting a PSF in FFT order, whose origin is at index (0, 0) instead of at ``n // 2``."""

import numpy as np

from unblur.core.arrays import Array

MIN_PEAK_FRACTION = 0.05  # of the values that belong to the support
MAX_MOMENT_RATIO = 0.6  # of the second moments about the centre, after and before the shift


def has_corner_origin(psf: Array) -> bool:
    """Whether ``psf`` is evidently the ``ifftshift`` of a centred PSF."""
    axes = [axis for axis, length in enumerate(psf.shape) if length >= 3]
    return bool(axes) and (_is_symmetric_about_corner(psf) or _is_split_at_borders(psf, axes))


def _is_symmetric_about_corner(psf: Array) -> bool:
    """Whether the only maximum is at index 0, and ``psf[i] == psf[-i]`` on the periodic grid."""
    if psf.flat[0] <= psf.ravel()[1:].max():
        return False
    reflected = np.roll(np.flip(psf), 1, tuple(range(psf.ndim)))
    return bool(np.abs(psf - reflected).max() < 0.01 * np.ptp(psf))


def _is_split_at_borders(psf: Array, axes: list[int]) -> bool:
    """Whether the support touches index 0, avoids the middle, and is more compact once shifted.

    A connected support that fills its array, such as a box, an L or a diagonal, crosses the middle.
    """
    weights = psf - np.percentile(psf, 10)
    weights[weights < MIN_PEAK_FRACTION * weights.max()] = 0
    moment = shifted_moment = 0.0
    for axis in axes:
        marginal = np.moveaxis(weights, axis, 0).reshape(psf.shape[axis], -1).sum(1)
        if not marginal[0] or marginal[len(marginal) // 2]:
            return False
        squared_offsets = (np.arange(len(marginal)) - len(marginal) // 2) ** 2
        moment += marginal @ squared_offsets
        shifted_moment += np.fft.fftshift(marginal) @ squared_offsets
    return bool(shifted_moment < MAX_MOMENT_RATIO * moment)
