"""Estimating the sky's noise and the gain of a linear image."""

from itertools import pairwise

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from unblur.core.arrays import Array
from unblur.solvers.poisson_noise import PhotonNoise

# A fourth difference along both axes passes white noise, and almost nothing that was blurred.
HIGH_PASS = np.array([1, -4, 6, -4, 1]) / 70**0.5
MEDIAN_SQUARE_PER_VARIANCE = 0.455  # of a normal variable
MAX_SQUARE_PER_VARIANCE = 12
SKY_QUANTILE = 0.6  # of the local means, below which pixels count as sky
GROUP_BOUNDS = 3.0 ** np.arange(1, 10)  # above the sky, in its standard deviations
VARIANCE_ERROR = 8  # two relative standard errors, times the root of the pixel count
MAX_CORRELATION_GAIN = 4  # of the variance at low frequencies to that which HIGH_PASS measures
MAX_SLOPE_EXCESS = 4  # of a given gain's slope over what the image allows
MIN_GROUP_SIZE = 60  # pixels
MAX_PATCH_COUNT = 4
MIN_RELATIVE_NOISE = 1e-6  # of the value range, where float32 transforms add as much
MIN_SKY_SNR = 5  # of the pedestal that is assumed under a subtracted sky


def estimate_photon_noise(
    patches: Tensor, black_level: float, slope: float | None, sky_variance: float | None
) -> PhotonNoise:
    """Fit each channel of N×C×H×W ``patches``, NaN where missing, unless a value is given."""
    channels = patches[:: -(-len(patches) // MAX_PATCH_COUNT)].transpose(0, 1).numpy()
    fits = [_fit_channel(values, black_level, slope, sky_variance) for values in channels]
    level, variance, slopes = torch.tensor(fits, dtype=torch.float32).T[:, None, :, None, None]
    return PhotonNoise(level, variance, slopes, black_level)


def _fit_channel(
    values: Array, black_level: float, slope: float | None, sky_variance: float | None
) -> tuple[float, float, float]:
    """The sky level, the variance there, and the slope of the variance, from N×H×W ``values``."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return black_level, 1.0, 0.0
    means, squares = _measure_high_pass(values)
    if not means.size:  # too small, or too many missing pixels, for the filter
        means, squares = finite, np.resize(np.diff(finite) ** 2 / 2, finite.size)
    is_sky = means <= np.quantile(means, SKY_QUANTILE)
    level = float(means[is_sky].mean())
    white_variance = _estimate_variance(squares[is_sky])
    min_variance = max(MIN_RELATIVE_NOISE * float(np.ptp(finite)), 1e-9) ** 2
    correlation_gain = 1.0
    if sky_variance is None:
        correlation_gain = _estimate_correlation_gain(values, white_variance)
        sky_variance = correlation_gain * white_variance
    sky_variance = max(sky_variance, min_variance)
    sigma = sky_variance**0.5
    if fit := _estimate_slope(means - level, squares, white_variance, sigma):
        estimate, upper_bound = (correlation_gain * value for value in fit)
        # Stacking and rescaling leave a header's gain in place, although it no longer applies.
        if slope is None or slope > MAX_SLOPE_EXCESS * upper_bound:
            slope = estimate
    if slope is None:
        slope = sky_variance / max(level - black_level, MIN_SKY_SNR * sigma)
    return level, sky_variance, slope


def _measure_high_pass(values: Array) -> tuple[Array, Array]:
    """Flat arrays of local means, and of squares whose expectation is the local variance."""
    means = details = values
    for axis in (1, 2):
        means = ndimage.convolve1d(means, HIGH_PASS**2, axis, mode="constant", cval=np.nan)
        details = ndimage.convolve1d(details, HIGH_PASS, axis, mode="constant", cval=np.nan)
    is_valid = np.isfinite(details)
    return means[is_valid], details[is_valid] ** 2


def _estimate_variance(squares: Array) -> float:
    """A winsorized mean: the median would be biased by the skew of low counts."""
    variance = float(np.median(squares)) / MEDIAN_SQUARE_PER_VARIANCE or float(squares.mean())
    for _ in range(3):
        variance = float(np.minimum(squares, MAX_SQUARE_PER_VARIANCE * variance).mean())
    return variance


def _estimate_correlation_gain(values: Array, white_variance: float) -> float:
    """Resampled images have more noise at a PSF's frequencies than between adjacent pixels."""
    count, height, width = values.shape
    blocks = values[:, : height // 2 * 2, : width // 2 * 2]
    blocks = blocks.reshape(count, height // 2, 2, width // 2, 2)
    means, squares = _measure_high_pass(blocks.sum((2, 4)) / 2)
    if means.size < 2 * MIN_GROUP_SIZE or not white_variance:
        return 1.0
    variance = _estimate_variance(squares[means <= np.quantile(means, SKY_QUANTILE)])
    return float(np.clip(variance / white_variance, 1, MAX_CORRELATION_GAIN))


def _estimate_slope(
    excess: Array, squares: Array, sky_variance: float, sigma: float
) -> tuple[float, float] | None:
    """The slope and its upper bound, from pixels grouped by their ``excess`` over the sky.

    Sharp sources leak through the filter, so groups above another's upper bound are left out.
    """
    groups = []
    for low, high in pairwise(sigma * GROUP_BOUNDS):
        is_member = (excess > low) & (excess <= high)
        if (size := int(is_member.sum())) >= MIN_GROUP_SIZE:
            variance, mean = _estimate_variance(squares[is_member]), float(excess[is_member].mean())
            error = VARIANCE_ERROR * max(variance, sigma**2) / size**0.5
            groups.append(((variance - sky_variance) / mean, error / mean))
    if not groups:
        return None
    slopes, errors = np.transpose(groups)
    upper_bound = float((slopes + errors).min())
    is_consistent = slopes - errors <= upper_bound
    return max(float(np.average(slopes, weights=is_consistent / errors)), 0), upper_bound
