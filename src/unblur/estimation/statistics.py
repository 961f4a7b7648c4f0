"""Statistics that indicate an image's noise, compression, PSF error and gamma.

All are measured on N×C×H×W patches, normalized to about 0 to 1.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.colour import to_opponent
from unblur.core.filters import compute_local_mean
from unblur.core.fourier import compute_power, get_plane_shape, get_radial_frequency, ifft
from unblur.core.gamma import CAMERA_GAMMA, to_linear
from unblur.estimation.patches import NormalizedPatches
from unblur.estimation.spectrum import (
    MIN_VARIANCE,
    RadialBands,
    compute_windowed_spectrum,
    get_hann_window,
)

BLOCK_SIZE = 5
TARGET_BLOCK_COUNT = 5000
FEATURE_QUANTILES = (0.05, 0.2, 0.5, 0.85)
BINNING_FACTORS = (2, 4)  # demosaiced noise is weak between adjacent pixels, but survives binning


def compute_block_statistics(x: Tensor, missing: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Fit a quadratic to the valid pixels of small blocks of ``x``.

    Returns
    -------
    For the K blocks that are not constant: the residual variance (K×C), its degrees of freedom
    (K) and the mean (K×C).
    """
    size, stride = BLOCK_SIZE, max(3, int((x[:, 0].numel() / TARGET_BLOCK_COUNT) ** 0.5))
    values = x.unfold(2, size, stride).unfold(3, size, stride).permute(0, 2, 3, 4, 5, 1)
    values = values.reshape(-1, size**2, x.shape[1])
    v, u = torch.cartesian_prod(*2 * [torch.linspace(-1, 1, size)]).T
    design = torch.stack([u**0, u, v, u * u, u * v, v * v], 1)
    means = values.mean(1)
    values = values - means[:, None]
    if missing is None:
        basis = torch.linalg.qr(design).Q
        residual = values - basis @ (basis.T @ values)
        degrees_of_freedom = torch.full((len(values),), size**2 - 6.0)
    else:
        valid = ~missing.any(1).unfold(1, size, stride).unfold(2, size, stride).reshape(-1, size**2)
        design, values = design * valid[..., None], values * valid[..., None]
        normal_matrix = design.mT @ design + 1e-4 * torch.eye(6)
        residual = values - design @ torch.linalg.solve(normal_matrix, design.mT @ values)
        degrees_of_freedom = valid.sum(1) - 6.0
    variance = residual.square().sum(1) / degrees_of_freedom.clamp(min=1)[:, None]
    # Clipped, painted and padded areas have no noise, and do not represent the rest.
    is_usable = degrees_of_freedom >= degrees_of_freedom.max().clamp(1, 3)
    is_usable &= variance.sum(1) > MIN_VARIANCE
    return variance[is_usable], degrees_of_freedom[is_usable], means[is_usable]


def estimate_log_sigmas(
    variance: Tensor, degrees_of_freedom: Tensor, quantiles: tuple[float, ...] = (0.3,)
) -> Tensor:
    """The log noise level that each of ``quantiles`` of K block variances implies.

    Under white noise, ``variance / sigma²`` is reduced chi-squared. Texture raises only the upper
    quantiles.
    """
    if not len(variance):
        return torch.full((len(quantiles),), math.log(MIN_VARIANCE) / 2)
    # Wilson and Hilferty: the cube root of a reduced chi-squared variable is nearly normal.
    root_variance = 2 / (9 * degrees_of_freedom)
    z_scores = torch.special.ndtri(torch.tensor(quantiles))
    roots = 1 - root_variance + z_scores[:, None] * root_variance.sqrt()
    implied_variances = variance / roots.clamp(min=0.2) ** 3
    ranks = (torch.tensor(quantiles)[:, None] * (len(variance) - 1)).long()
    return torch.log(implied_variances.sort(1).values.gather(1, ranks)[:, 0] + MIN_VARIANCE) / 2


def measure_blockiness(luminance: Tensor) -> Tensor:
    """For each axis of N×H×W values, how strongly second differences follow an 8-pixel grid."""
    scores = []
    for plane in (luminance, luminance.mT):
        differences = plane.diff(n=2, dim=2).abs()
        profile = (differences / (differences + differences.mean() + 1e-5)).mean(1)
        phases = profile[:, : profile.shape[1] // 8 * 8].unflatten(1, (-1, 8)).mean(1) + 1e-3
        scores.append((phases.std(1) / phases.mean(1)).mean())
    return (torch.stack(scores) + 0.005).log() / 2 + 1.5


def _measure_ringing(otf: Tensor, spectra: Tensor, luminance: Tensor, sigma: Tensor) -> Tensor:
    """The gradient sparsity and skewness of a Wiener deconvolution, which a wrong gamma alters."""
    shape, subset = get_plane_shape(luminance), slice(None, None, -(-len(luminance) // 4))
    centre: Any = (..., *(slice(n // 4, n - n // 4) for n in shape))
    frequency = get_radial_frequency(shape, luminance.device)
    penalty = (3000 * sigma**2).clamp(0.01, 3) * (frequency**2 + 1e-3)
    x = ifft(spectra[subset] * (otf.conj() / (compute_power(otf) + penalty)), shape)
    x = x[centre] / get_hann_window(shape)[0][centre]
    x = x + luminance[subset][centre].mean((1, 2), keepdim=True)
    gradient = torch.hypot(x.diff(dim=1)[..., 1:], x.diff(dim=2)[:, 1:]) + 1e-4
    log_norms = [gradient.log().mean(), 2 * gradient.sqrt().mean().log(), gradient.mean().log()]
    sparsity = torch.stack(log_norms) - gradient.square().mean().log() / 2
    detail = x - compute_local_mean(x[None], 5)[0]
    skewness = (detail**3).mean() / (detail.square().mean() + MIN_VARIANCE) ** 1.5
    return torch.cat([sparsity, skewness.tanh()[None]])


def _estimate_block_log_sigmas(opponent: Tensor, missing: Tensor | None) -> Tensor:
    """At each quantile in luminance, then in chrominance; then for each tercile of luminance."""
    variance, degrees_of_freedom, means = compute_block_statistics(opponent, missing)
    by_channel = [
        estimate_log_sigmas(variance[:, channel], degrees_of_freedom, FEATURE_QUANTILES)
        for channel in (0, -1)
    ]
    terciles = means[:, 0].argsort().tensor_split(3)
    by_tercile = [estimate_log_sigmas(variance[t, 0], degrees_of_freedom[t]) for t in terciles]
    return torch.cat(by_channel + by_tercile)


def _estimate_binned_log_sigmas(opponent: Tensor, missing: Tensor | None, factor: int) -> Tensor:
    """``_estimate_block_log_sigmas`` after binning, scaled so that white noise keeps its level."""
    if missing is not None:
        missing = F.avg_pool2d(missing.float(), factor) == 1
    return _estimate_block_log_sigmas(factor * F.avg_pool2d(opponent, factor), missing)


def compute_features(patches: NormalizedPatches, psf: Tensor) -> tuple[Tensor, Tensor]:
    """The input of the noise network.

    Parameters
    ----------
    patches
        At least 24 pixels on each axis.
    psf
        h×w.

    Returns
    -------
    An initial log noise level, and the feature vector, whose levels are relative to it.
    """
    x, missing = patches.x, patches.missing
    opponent, is_colour = to_opponent(x), x.shape[1] > 1
    luminance = opponent[:, 0]
    block_log_sigmas = _estimate_block_log_sigmas(opponent, missing)

    bands = RadialBands(psf, get_plane_shape(x))
    spectra = compute_windowed_spectrum(opponent)
    encoded_fit = bands.fit_spectra(spectra[:, 0])
    chrominance_fit = bands.fit_spectra(spectra[:, 1:]) if is_colour else encoded_fit
    linear = to_opponent(to_linear(x, CAMERA_GAMMA))[:, 0]
    linear = linear * ((luminance.diff().norm() + 1e-6) / (linear.diff().norm() + 1e-6))
    linear_spectra = compute_windowed_spectrum(linear)
    linear_fit = bands.fit_spectra(linear_spectra)

    log_sigma = block_log_sigmas[1]
    if missing is None:  # interpolation would lower the highest band's power
        log_sigma = encoded_fit[3, -1].minimum(block_log_sigmas[2])
    floor = encoded_fit[0, 3].exp()
    ringing = _measure_ringing(bands.otf, spectra[:, 0], luminance, floor)
    level_offsets = torch.tensor([1.0, 0, 1, 1, 0])[:, None] * log_sigma
    summary = [
        is_colour,
        math.log(x[:, 0].numel()) / 2 - 5.5,
        missing is not None,
        0.0 if missing is None else float(missing.float().mean()) ** 0.5,
        0.0 if patches.white_level is None else float((x > 0.93).float().mean()) ** 0.5,  # clipped
        float(x.mean()),
        math.log(float(x.std()) + 1e-3) / 2 + 1,
        float(log_sigma) / 2 + 2,
    ]
    features = [
        torch.tensor(summary),
        block_log_sigmas - log_sigma,
        *(_estimate_binned_log_sigmas(opponent, missing, n) - log_sigma for n in BINNING_FACTORS),
        bands.log_otf_power / 4 + 1,
        (encoded_fit - level_offsets).flatten(),
        (chrominance_fit - level_offsets)[[0, 3]].flatten(),
        3 * (linear_fit - encoded_fit).flatten(),
        measure_blockiness(luminance),
        ringing,
        5 * (_measure_ringing(bands.otf, linear_spectra, linear, floor) - ringing),
    ]
    return log_sigma, torch.cat(features).nan_to_num(0).clamp(-8, 8)
