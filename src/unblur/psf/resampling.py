"""Resampling a PSF from its own pixel size to an image's."""

import math
from collections.abc import Sequence

import numpy as np

from unblur.core.arrays import Array
from unblur.core.options import PixelSize

SCALE_TOLERANCE = 0.01  # a smaller relative difference is rounding in the metadata
MIN_SCALE, MAX_SCALE = 1 / 32, 8  # beyond these, a unit in the metadata is probably wrong


def get_scale_factors(
    psf_pixel_size: PixelSize | None, image_pixel_size: PixelSize | None, name: str
) -> tuple[float, float] | None:
    """Image pixels for each PSF pixel in (y, x); None if equal, undeclared or incomparable."""
    if not psf_pixel_size or not image_pixel_size or psf_pixel_size.unit != image_pixel_size.unit:
        return None
    scales = psf_pixel_size.y / image_pixel_size.y, psf_pixel_size.x / image_pixel_size.x
    if not all(MIN_SCALE <= scale <= MAX_SCALE for scale in scales):
        raise ValueError(
            f"{name} declares a pixel size of {format_pixel_size(psf_pixel_size)} and the image "
            f"one of {format_pixel_size(image_pixel_size)}, but the ratio must be from "
            f"1/{1 / MIN_SCALE:g} to {MAX_SCALE}; correct the metadata, or save the PSF as .npy "
            "to use it without resampling"
        )
    return scales if any(abs(scale - 1) > SCALE_TOLERANCE for scale in scales) else None


def format_pixel_size(pixel_size: PixelSize) -> str:
    """For example ``65 nm``, or ``0.3×0.6 arcsec`` as width × height."""
    if pixel_size.unit == "deg":
        factor, unit = 3600.0, "arcsec"
    else:
        factor, unit = (1e9, "nm") if pixel_size.x < 0.9999e-6 else (1e6, "µm")
    lengths = dict.fromkeys(f"{factor * length:.4g}" for length in (pixel_size.x, pixel_size.y))
    return f"{'×'.join(lengths)} {unit}"


def resample_psf(psf: Array, scales: Sequence[float]) -> Array:
    """Magnify ``psf`` about its pixel at ``n // 2`` by one of ``scales`` on each axis.

    The cumulative sum is interpolated monotonically at the new pixel edges, which conserves the
    flux and creates no negative values. The result has an odd size.
    """
    from scipy.interpolate import PchipInterpolator

    for axis, scale in enumerate(scales):
        length = psf.shape[axis]
        edges = (np.arange(length + 1) - length // 2 - 0.5) * scale
        radius = math.ceil(-edges[0] - 0.5 - 1e-9)
        new_edges = (np.arange(-radius, radius + 2) - 0.5).clip(edges[0], edges[-1])
        cumulative = np.insert(psf.cumsum(axis), 0, 0, axis)
        with np.errstate(over="ignore"):  # of the reciprocal slopes in a vanishing tail
            resampled = np.diff(PchipInterpolator(edges, cumulative, axis)(new_edges), axis=axis)
        psf = resampled.clip(0) if psf.min() >= 0 else resampled  # rounding errors
    return psf
