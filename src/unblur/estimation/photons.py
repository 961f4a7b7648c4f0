"""Detecting photon counts, and the fields of sources among them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from unblur.core.arrays import Array
from unblur.core.filters import compute_local_mean
from unblur.estimation.noise import MEDIAN_DIFFERENCE_PER_SIGMA, MIN_SPECTRUM_SIZE
from unblur.estimation.patches import NormalizedPatches
from unblur.estimation.statistics import compute_block_statistics, estimate_log_sigmas
from unblur.solvers.poisson_noise import PhotonNoise

GROUP_QUANTILES = (0.15, 0.35, 0.6, 0.8, 0.92, 0.99)  # upper bounds of the blocks' mean
MIN_BLOCK_COUNT = 300
MIN_VARIANCE_RATIO = 4  # between the brightest and the darkest group
MAX_FIT_ERROR = 0.4  # relative, of the variance
MAX_SKY_DEFICIT = 1.5  # in standard deviations of the noise
PYRAMID_LEVEL_COUNT = 2
MIN_CURVATURE_SNR = 6
MAX_SKY_SPREAD = 7  # in standard deviations of the noise, which alone spreads over 2.6
MIN_SATURATED_COUNT = 3  # pixels


def has_shot_noise(patches: NormalizedPatches) -> bool:
    """Whether ``variance = gain * mean + constant``, which holds only in linear light."""
    if min(patches.x.shape[2:]) < MIN_SPECTRUM_SIZE:
        return False
    luminance = patches.x.mean(1, keepdim=True)
    variance, degrees_of_freedom, means = compute_block_statistics(luminance, patches.missing)
    if len(means) < MIN_BLOCK_COUNT:
        return False
    groups = means[:, 0].argsort().tensor_split([int(q * len(means)) for q in GROUP_QUANTILES])[:-1]
    group_means = np.array([float(means[g].median()) for g in groups])
    group_variances = np.exp(
        [2 * float(estimate_log_sigmas(variance[g, 0], degrees_of_freedom[g])) for g in groups]
    )
    if group_variances[-1] < MIN_VARIANCE_RATIO * group_variances[0] or np.ptp(group_means) < 1e-4:
        return False
    line = np.polyfit(group_means, group_variances, 1, w=1 / group_variances)
    return bool(np.abs(np.polyval(line, group_means) / group_variances - 1).max() < MAX_FIT_ERROR)


def has_flat_sky(patches: NormalizedPatches) -> bool:
    """Whether nothing is darker than the median by more than white noise explains."""
    x = patches.x.mean(1, keepdim=True)
    x = x - x.flatten(1).median(1).values.view(-1, 1, 1, 1)
    sigma = float(x.diff().abs().median()) / MEDIAN_DIFFERENCE_PER_SIGMA
    darkest = float(compute_local_mean(x, 3).flatten().quantile(0.05))
    return sigma > 0 and darkest > -MAX_SKY_DEFICIT * sigma


@dataclass(frozen=True)
class Structure:
    """The finest features that stand out from the noise."""

    peak_fraction: float = 0.0  # of the curvature's energy, relative to that fraction in the PSF
    peak_contrast: float = 0.0  # the maximum above the sky, relative to the sky's spread
    is_featureless: bool = False  # a sky with nothing but faint, smooth light


def analyze_structure(patches: NormalizedPatches, psf: Tensor, noise: PhotonNoise) -> Structure:
    """Distinguish peaks, such as stars, galaxies and beads, from edges and lines."""
    x = patches.x.mean(1).numpy()
    variance = noise.compute_variance(patches.x).mean(1).numpy() / patches.x.shape[1]
    width = max(1, (4 * math.pi * float(psf.square().sum())) ** -0.5)
    border, structure = math.ceil(2 * width), Structure()
    for _ in range(PYRAMID_LEVEL_COUNT):
        if min(x.shape[1:]) <= 3 * border:
            break
        smoothed, peaks, curvatures = _measure_curvatures(x, width)
        contrast, spread = _measure_contrast(smoothed)
        curvature_noise = np.sqrt(3 / (16 * math.pi * width**6) * variance)
        is_significant = curvatures > MIN_CURVATURE_SNR * curvature_noise
        is_significant &= ~_find_cut_features(curvatures, border)
        if is_significant.sum() >= width**2:
            _, *reference = _measure_curvatures(np.pad(psf.numpy(), 2 * border)[None], width)
            fraction = _compute_peak_fraction(peaks, curvatures * is_significant)
            return Structure(fraction / _compute_peak_fraction(*reference), contrast)
        smoothed_noise = math.sqrt(variance.mean() / (4 * math.pi * width**2))
        structure = Structure(is_featureless=spread < MAX_SKY_SPREAD * smoothed_noise)
        x, variance = (F.avg_pool2d(torch.from_numpy(a), 2).numpy() for a in (x, variance / 4))
    return structure


def _measure_contrast(x: Array) -> tuple[float, float]:
    """The ``peak_contrast`` of N×H×W ``x``, and its spread: the range of its central 80%."""
    candidates = []
    for axes in ((1, 2), 1, 2):  # a flat sky, and then one that slopes along each axis
        x = x - np.median(x, axes, keepdims=True)
        spread = max(float(np.ptp(np.quantile(x, (0.1, 0.9)))), 1e-12)
        candidates.append((float(x.max()) / spread, spread))
    return max(candidates)


def _find_cut_features(curvatures: Array, border: int) -> Array:
    """The pixels near a feature that peaks within ``border`` pixels of a patch's edge."""
    at_edge = curvatures.copy()
    at_edge[:, border:-border, border:-border] = 0
    edge_max, local_max = (
        ndimage.maximum_filter(a, 6 * border + 1, axes=(1, 2)) for a in (at_edge, curvatures)
    )
    return np.asarray((edge_max == local_max) | (at_edge > 0))


def _measure_curvatures(x: Array, sigma: float) -> tuple[Array, Array, Array]:
    """N×H×W ``x`` after smoothing, its Hessian's least negative eigenvalue, and its largest one.

    Both are magnitudes. The first is zero unless both eigenvalues are negative.
    """
    smoothed = ndimage.gaussian_filter(x, sigma, axes=(1, 2))
    yy, xx = (ndimage.correlate1d(smoothed, [1, -2, 1], axis) for axis in (1, 2))
    xy = np.gradient(np.gradient(smoothed, axis=1), axis=2)
    mean, radius = -(xx + yy) / 2, np.sqrt((xx - yy) ** 2 / 4 + xy**2)
    return smoothed, (mean - radius).clip(0), abs(mean) + radius


def _compute_peak_fraction(peaks: Array, curvatures: Array) -> float:
    return float((peaks[curvatures > 0] ** 2).sum() / (curvatures**2).sum())


def find_saturation_level(values: Tensor) -> float | None:
    """The level of flat-topped stars: distinct measurements hardly ever share the maximum."""
    peak = values.max()
    return float(peak) if (values == peak).sum() >= MIN_SATURATED_COUNT else None
