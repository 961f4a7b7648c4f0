"""Parametric PSFs: linear motion, defocus and Gaussians, fitted to an image's spectrum."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from unblur.core.arrays import Array
from unblur.estimation.blind.likelihood import WhittleLikelihood
from unblur.psf.geometry import compute_principal_axes, compute_psf_distance
from unblur.psf.parametric import make_disk_psf, make_gaussian_psf, make_motion_psf

# A free-form PSF also fits the noise, so a parametric one needs only this fraction of its score.
MIN_SCORE_FRACTION_IF_SIMILAR, MIN_SCORE_FRACTION = 0.75, 0.95
MAX_SIMILAR_DISTANCE = 0.5
MIN_LOG_LIKELIHOOD_RATIO = 0.02


def select_psf_model(psf: Tensor, likelihood: WhittleLikelihood, max_radius: int) -> Tensor:
    """A parametric PSF that explains the image about as well as ``psf``, or else ``psf``."""
    score_psf = partial(_score_psf, likelihood)
    minor_variance, major_variance, degrees = compute_principal_axes(psf.numpy())
    if major_variance > 3 * minor_variance:
        length = math.sqrt(12 * major_variance + 1)
        candidates = [
            _fit_family(make_motion_psf, likelihood, (length, degrees), (0.12 * length, 3))
        ]
    else:
        sigma = max(0.3, math.sqrt((minor_variance + major_variance) / 2))
        radii = np.clip(2 * sigma * 1.06 ** np.arange(-5, 9), 1, max_radius)
        candidates = [
            _fit_disk(radii, likelihood),
            _fit_family(make_gaussian_psf, likelihood, (1.15 * sigma,), (0.2 * sigma,)),
        ]
    best = max(candidates, key=score_psf)
    is_similar = compute_psf_distance(psf.numpy(), best) < MAX_SIMILAR_DISTANCE
    fraction = MIN_SCORE_FRACTION_IF_SIMILAR if is_similar else MIN_SCORE_FRACTION
    min_score = max(MIN_LOG_LIKELIHOOD_RATIO, fraction * likelihood.compute_log_ratio(psf))
    return _to_tensor(best) if score_psf(best) > min_score else psf


def fit_defocus(sigma: float, likelihood: WhittleLikelihood) -> Tensor:
    """The most likely disk, among those whose standard deviation is near ``sigma``."""
    return _to_tensor(_fit_disk(np.clip(2 * sigma * 1.05 ** np.arange(-8, 9), 1, None), likelihood))


def fit_motion(sigma: float, degrees: float, likelihood: WhittleLikelihood) -> Tensor:
    """The most likely straight motion, among those near ``sigma`` and ``degrees``."""
    lengths = math.sqrt(12 * sigma**2 + 1) * 1.11 ** np.arange(-3, 7)
    grid = product(lengths, degrees + np.array([-9, 0, 9]))
    start = max(grid, key=lambda pair: _score_psf(likelihood, make_motion_psf(*pair)))
    return _to_tensor(_fit_family(make_motion_psf, likelihood, start, (0.05 * start[0], 4)))


def make_elliptical_psf(minor: float, major: float, degrees: float) -> Tensor:
    """A Gaussian with the standard deviations ``minor``, and ``major`` along ``degrees``."""
    axis = torch.arange(-math.ceil(3.5 * major), math.ceil(3.5 * major) + 1)
    position = (axis - 1j * axis[:, None]) * complex(np.exp(-1j * math.radians(degrees)))
    distance = (position.real / max(major, 0.3)) ** 2 + (position.imag / max(minor, 0.3)) ** 2
    psf = (-distance / 2).exp() * (distance < 3.5**2)
    return torch.div(psf, psf.sum())


def _to_tensor(psf: Array) -> Tensor:
    return torch.tensor(psf, dtype=torch.float32)


def _score_psf(likelihood: WhittleLikelihood, psf: Array) -> float:
    return likelihood.compute_log_ratio(_to_tensor(psf))


def _fit_disk(radii: Array, likelihood: WhittleLikelihood) -> Array:
    radius = max(radii, key=lambda r: _score_psf(likelihood, make_disk_psf(r)))
    return _fit_family(make_disk_psf, likelihood, (radius,), (0.025 * radius,))


def _fit_family(
    make_psf: Callable[..., Array],
    likelihood: WhittleLikelihood,
    initial_parameters: tuple[float, ...],
    step_sizes: tuple[float, ...],
) -> Array:
    """The most likely ``make_psf(*parameters)``, by a pattern search with halving steps."""
    parameters = np.array(initial_parameters)
    for scale in (1, 0.5, 0.25):
        candidates = [
            parameters + scale * np.multiply(direction, step_sizes)
            for direction in product((0, -1, 1), repeat=len(parameters))
        ]
        parameters = max(candidates, key=lambda values: _score_psf(likelihood, make_psf(*values)))
    return make_psf(*parameters)
