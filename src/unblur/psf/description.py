"""Text descriptions of estimated PSFs."""

import math

import numpy as np

from unblur.core.arrays import Array
from unblur.psf.geometry import compute_principal_axes, compute_psf_distance, measure_extent
from unblur.psf.parametric import make_disk_psf, make_gaussian_psf

MAX_FAMILY_DISTANCE = 0.3  # from the parametric PSF that a description names


def describe_psf(psf: Array) -> str:
    """The family and size of an estimated h×w ``psf``, as ``Result.blur`` reports them."""
    if np.count_nonzero(psf) == 1:
        return "no blur found"
    if measure_extent(psf > 0.1 * psf.max()) == (1, 1):
        return "found only faint or doubtful blur"
    minor_variance, major_variance, degrees = compute_principal_axes(psf)
    if minor_variance < 0.45 + 0.002 * major_variance and major_variance > 4 * minor_variance:
        length = math.sqrt(12 * (major_variance - minor_variance) + 1)
        return f"found straight motion of {length:.0f} px at {round(degrees) % 180}°"
    sigma = math.sqrt((minor_variance + major_variance) / 2)
    candidates = {
        f"found defocus of radius {2 * sigma:.1f} px": make_disk_psf(2 * sigma),
        f"found a soft lens of sigma {sigma:.1f} px": make_gaussian_psf(sigma),
    }
    distance, description = min((compute_psf_distance(psf, c), d) for d, c in candidates.items())
    if distance < MAX_FAMILY_DISTANCE:
        return description
    height, width = measure_extent(psf > 0.05 * psf.max())
    return f"found shake of {width}×{height} px"


def is_bell_shaped(psf: Array) -> bool:
    """Such a PSF hardly rings under a wrong gamma, so the image cannot reveal its gamma."""
    minor_variance, major_variance, _ = compute_principal_axes(psf * (psf > 0.05 * psf.max()))
    # The threshold narrows a Gaussian by 10%.
    sigma = 1.1 * math.sqrt(max((minor_variance + major_variance) / 2, 0.1))
    return compute_psf_distance(psf, make_gaussian_psf(sigma)) < MAX_FAMILY_DISTANCE
