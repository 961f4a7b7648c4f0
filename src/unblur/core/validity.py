"""Finding pixels that no blur could have produced: constant fill and isolated outliers.

Both tests need only the array that they are given, so they run on tiles and patches alike.
"""

from itertools import product

import numpy as np
from scipy import ndimage

from unblur.core.arrays import Array

MIN_FILL_AREA, MIN_INTERIOR_FILL_AREA = 12, 400  # pixels, touching the border or not
MIN_DATA_DEPTH = 12  # pixels of data beyond a fill's boundary; less is a blurred point
MIN_DATA_FRACTION = 0.7  # of a fill's boundary; the zeros of sparse counts border on less
MIN_STEP_RATIO = 3  # of the step at a fill's boundary to the next step inside the data
MIN_STEP_CONTRAST = 0.015  # of the value range; JPEG leaves flat blocks with smaller steps
MIN_OUTLIER_EXCESS = 2  # beyond the value range, in units of that range
MAX_OUTLIER_AREA = 3  # pixels


def estimate_value_range(values: Array) -> tuple[float, float]:
    """The 0.5th and 99.5th percentile of a subsample of C×H×W ``values``, ignoring NaN."""
    step = max(1, int((values.size / 2e4) ** 0.5))
    finite = values[:, ::step, ::step]
    finite = finite[np.isfinite(finite)]
    if not finite.size:
        return 0.0, 0.0
    low, high = np.percentile(finite, (0.5, 99.5), method="nearest")
    return float(low), float(high)


def find_outliers(values: Array) -> Array:
    """Mask of hot and cold pixels in C×H×W ``values``, which are NaN where missing.

    An outlier is far outside the value range, and its neighbours do not share its deviation, as
    they would for a blurred point source.
    """
    low, high = estimate_value_range(values)
    excess = MIN_OUTLIER_EXCESS * (high - low)
    mask = (values > high + excess) | (values < low - excess)
    if mask.any():
        padded = np.pad(values, [(0, 0), (3, 3), (3, 3)], constant_values=np.nan)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (7, 7), (1, 2))[mask]
        deviations = np.abs(windows - np.nanmedian(windows, (1, 2), keepdims=True))
        areas = (deviations > 0.1 * deviations[:, 3:4, 3:4]).sum((1, 2))
        mask[mask] = (areas <= MAX_OUTLIER_AREA) & (deviations[:, 3, 3] > excess / 2)
    return mask


def find_constant_fill(values: Array) -> Array:
    """H×W mask of the padding around rotated, deskewed or mosaicked C×H×W ``values``.

    Fill is an exactly constant region that ends in a step. A constant part of a blurred scene,
    such as a clipped sky, ends in a ramp instead. The mask includes the boundary pixels, which
    resampling may have mixed with the fill.
    """
    labels, count = _label_constant_regions(values)
    indices = np.flatnonzero(labels > 0)
    owners = labels.take(indices)
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    border_length, area = (np.bincount(a, minlength=count + 1) for a in (border, owners))
    is_large = area >= np.where(border_length, MIN_FILL_AREA, MIN_INTERIOR_FILL_AREA)
    if not is_large.any():
        return np.zeros(labels.shape, bool)
    luminance, candidates = values.mean(0), indices[is_large[owners]]  # a JPEG has many small ones
    length, data_length, *steps = np.abs(
        sum(
            _sum_boundary_steps(labels, luminance, candidates, count, axis, sign)
            for axis, sign in product((0, 1), (1, -1))
        )
    )
    low, high = estimate_value_range(np.where(labels == 0, luminance, np.nan)[None])
    # Signed sums average out noise; absolute ones serve a fill level within the data's range.
    outer, inner = np.reshape(steps, (2, 2, -1))
    is_fill = (outer > MIN_STEP_RATIO * inner + MIN_STEP_CONTRAST * (high - low) * length).any(0)
    is_fill &= data_length >= MIN_DATA_FRACTION * length
    if not is_fill.any():
        return np.zeros(labels.shape, bool)

    # A clipped lamp also ends in a step, but unlike white fill it does not line the border.
    levels = np.full(count + 1, np.nan, luminance.dtype)
    levels[owners] = luminance.take(indices)
    is_fill &= (border_length >= min(labels.shape) / 4) | (levels < high)
    # Where the data are near the fill's level there is no step, but the level is now known.
    is_fill |= np.isin(levels, levels[is_fill]) & (border_length > 0)
    # Wedges taper to less than the width that the labelling needs.
    has_fill_level = np.isin(luminance, np.unique(levels[is_fill]))
    mask = ndimage.binary_propagation(is_fill[labels], np.ones((3, 3), bool), has_fill_level)
    return np.asarray(ndimage.binary_dilation(mask))


def _label_constant_regions(values: Array) -> tuple[Array, int]:
    """Label the connected unions of 2×2 blocks in which every channel is constant."""
    equals_right = (values[:, :, 1:] == values[:, :, :-1]).all(0)
    equals_below = (values[:, 1:, 1:] == values[:, :-1, 1:]).all(0)
    is_constant = equals_right[1:] & equals_right[:-1] & equals_below
    labels = np.zeros(values.shape[1:], np.int32)
    if not is_constant.any():
        return labels, 0
    block_labels, count = ndimage.label(is_constant)
    for rows in (slice(None, -1), slice(1, None)):
        for columns in (slice(None, -1), slice(1, None)):
            np.maximum(labels[rows, columns], block_labels, out=labels[rows, columns])
    return labels, count


def _sum_boundary_steps(
    labels: Array, luminance: Array, indices: Array, count: int, axis: int, sign: int
) -> Array:
    """Six sums over the boundary that each label has in the direction ``sign`` along ``axis``.

    They are its length, the length that borders on data, and the signed and absolute sums of the
    steps across it and of the next steps beyond it. Only the pixels at the flat ``indices`` count.
    """
    stride = sign * (labels.shape[1], 1)[axis]
    indices = indices[labels.take(indices) != labels.take(indices + stride, mode="clip")]
    deepest = np.unravel_index(indices, labels.shape)[axis] + sign * MIN_DATA_DEPTH
    indices = indices[(deepest >= 0) & (deepest < labels.shape[axis])]
    level, near, far, depth = (
        luminance.take(indices + n * stride) for n in (0, 2, 4, MIN_DATA_DEPTH)
    )
    is_valid = np.isfinite(near + far)
    # A plateau is the image of a point under a flat PSF, or a graphic, rather than data.
    is_data = is_valid & (near != level) & (depth != level) & ((near != far) | (far != depth))
    outer, inner = (np.where(is_data, step, 0) for step in (near - level, far - near))
    terms = (is_valid, is_data, outer, np.abs(outer), inner, np.abs(inner))
    owners = labels.take(indices).astype(np.intp)
    return np.array([np.bincount(owners, term, count + 1) for term in terms])
