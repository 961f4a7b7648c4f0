"""From an array and its options to the planes that are restored."""

from dataclasses import replace
from typing import Any

import numpy as np

from unblur.core.arrays import is_lazy, split_masked_array, to_numpy
from unblur.core.axes import AxisLayout
from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane, split_planes
from unblur.io.masks import load_mask


def load_planes(
    pixels: Any, layout: AxisLayout, options: RestoreOptions, separate: bool
) -> list[Plane]:
    mask = None if options.mask is None else load_mask(options.mask)
    if is_lazy(mask) and not is_lazy(pixels):
        mask = np.asarray(mask)
    planes = split_planes(pixels, layout, mask, options.nodata, separate)
    if options.variance is None:
        return planes
    variance = _load_variance(options.variance, pixels, layout)
    return [replace(plane, variance=variance[plane.index]) for plane in planes]


def _load_variance(value: Any, pixels: Any, layout: AxisLayout) -> Any:
    """In canonical shape, from one number or from an array of any shape that a mask may have."""
    variance, mask = split_masked_array(to_numpy(value))
    if variance.dtype.kind not in "iuf":
        raise TypeError(f"variance must be an array of real numbers, not of {variance.dtype}")
    if mask is not None:
        variance = np.where(mask, np.nan, variance)
    if is_lazy(variance) and not is_lazy(pixels):
        variance = np.asarray(variance)
    if not variance.ndim:
        return np.broadcast_to(variance, layout.shape)
    try:
        return layout.mask_to_canonical(variance, pixels.shape)
    except ValueError:
        raise ValueError(
            f"the shape of variance, {variance.shape}, does not fit the image's, {pixels.shape}"
        ) from None
