"""Estimating a detector's black level and noise from blocks of a volume."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from unblur.core.arrays import Array
from unblur.core.options import RestoreOptions

LEVEL_QUANTILES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.93, 0.97, 0.99, 0.997)
MIN_GROUP_SIZE = 200
MAX_SAMPLE_COUNT = 500_000
MAX_OUTLIER_RATIO = 30  # of a squared residual to its group's mean
MODEL_ERROR = 0.03  # relative error of a group's variance that no sample size removes
MAX_HAZE_RATIO = 5  # of the darkest signal to the value range; any more is taken for an offset


@dataclass(frozen=True)
class NoiseModel:
    """``variance = slope * (value - black_level) + intercept``, in the image's units."""

    black_level: float  # the value without light
    slope: float
    intercept: float
    mean_signal: float  # above the black level; positive

    @property
    def typical_sigma(self) -> float:
        return float((self.slope * self.mean_signal + self.intercept) ** 0.5)


def estimate_noise_model(
    blocks: Array, variance: Array | None, options: RestoreOptions
) -> NoiseModel:
    """Fit the photon transfer curve of N×Z×Y×X ``blocks``, which are NaN where missing.

    The curve is fitted to ``variance`` where that is given and positive. The ``gain``, ``offset``
    and ``noise`` of ``options`` override the estimates. With ``gain``, ``noise`` is the read noise;
    without it, it is the whole noise.
    """
    levels, squares, keys = _measure_residuals(blocks, variance)
    if not levels.size:  # too few adjacent measurements
        levels = blocks[np.isfinite(blocks)] if np.isfinite(blocks).any() else np.zeros(1)
        squares = keys = np.zeros_like(levels)
    darkest = float(np.quantile(levels, 0.002))
    sample = slice(None, None, levels.size // MAX_SAMPLE_COUNT + 1)
    slope, dark_variance, error = _fit_variance(
        levels[sample] - darkest, squares[sample], keys[sample], options.gain
    )

    # Shot noise extrapolates to zero at or below the camera's offset. Too high a black level
    # would clip the object, so the extrapolation is extended by its error.
    black_level = max(min(0.0, darkest), darkest - MAX_HAZE_RATIO * float(np.ptp(levels)))
    if options.offset is not None:
        black_level = options.offset
    elif slope > 0:
        black_level = max(black_level, darkest - dark_variance / slope * (1 + error))
    mean_signal = float(np.abs(levels - black_level).mean()) or 1.0
    intercept = dark_variance + slope * (black_level - darkest)
    if intercept < 0 and not options.gain:  # pivot the line about the mean signal
        slope = max(slope + intercept / mean_signal, 0.0)
    if options.noise is not None:
        slope, intercept = slope if options.gain else 0.0, options.noise**2
    return NoiseModel(black_level, slope, max(intercept, 0.0), mean_signal)


def _measure_residuals(blocks: Array, variance: Array | None) -> tuple[Array, Array, Array]:
    """Each voxel's local mean, a sample of its noise variance, and the level of its surroundings.

    Second differences along every axis pass only the corner of the spectrum, which a microscope's
    OTF does not reach. Z is omitted if missing slices would leave no such neighbourhood.
    """
    for axes in ((1, 2, 3), (2, 3)):
        mean = residual = blocks.astype(float)
        interior = [slice(None)] * 4
        for axis in (axis for axis in axes if blocks.shape[axis] >= 3):
            interior[axis] = slice(1, -1)
            residual = np.diff(residual, 2, axis) / 6**0.5
            mean = ndimage.correlate1d(mean, [0.25, 0.5, 0.25], axis)
        is_valid = np.isfinite(residual) & (residual.size < blocks.size)
        if is_valid.sum() >= MIN_GROUP_SIZE:
            break
    squares = residual**2
    if variance is not None:
        squares = np.where(variance[tuple(interior)] > 0, variance[tuple(interior)], squares)
    mean = mean[tuple(interior)]
    # Grouping by a voxel's own mean would sort it by its noise, and flatten the fitted line.
    filled = np.where(is_valid, mean, np.median(mean[is_valid]) if is_valid.any() else 0)
    keys = np.add(*(ndimage.correlate1d(filled, [1, 0, 0, 0, 0, 0, 1], axis) for axis in (2, 3)))
    return mean[is_valid], squares[is_valid], keys[is_valid]


def _fit_variance(
    levels: Array, squares: Array, keys: Array, gain: float | None
) -> tuple[float, float, float]:
    """The line through the variances of groups with similar ``keys``.

    Returns its slope, its value at level 0, and the relative error of their ratio.
    """
    bounds = np.unique(np.quantile(keys, LEVEL_QUANTILES))
    indices, rows = np.searchsorted(bounds, keys), []
    for index in range(len(bounds) + 1):
        in_group = indices == index
        group = squares[in_group]
        if group.size >= MIN_GROUP_SIZE and group.any():
            variance = group.clip(max=MAX_OUTLIER_RATIO * group.mean()).mean()
            # Neighbouring residuals are correlated, which leaves a seventh of the samples.
            error = variance * np.hypot(MODEL_ERROR, (2 * 7 / group.size) ** 0.5)
            rows.append((levels[in_group].mean(), variance, error))
    if not rows:
        return 1 / gain if gain else 0.0, float(squares.mean()), 1.0
    means, variances, errors = np.array(rows).T
    if gain:
        slope, slope_error = 1 / gain, 0.0
    elif len(rows) < 3 or np.ptp(means) == 0:
        slope, slope_error = 0.0, 0.0
    else:
        line, covariance = np.polyfit(means, variances, 1, w=1 / errors, cov="unscaled")
        slope, slope_error = max(float(line[0]), 0.0), float(covariance[0, 0]) ** 0.5
    dark_variance = max(float(np.average(variances - slope * means, weights=errors**-2)), 0.0)
    return slope, dark_variance, slope_error / slope if slope else 1.0
