"""Recognising a scene that is soft apart from its PSF, as after digital zoom or enlargement.

The prior expects edges one pixel wide, and turns such an image's errors into mottling. On a coarser
grid its edges are sharp again.
"""

import math
from dataclasses import astuple

import torch
from torch import Tensor

from unblur.core.fourier import compute_otf, compute_power, get_plane_shape, get_radial_frequency
from unblur.core.gamma import to_linear
from unblur.estimation.blind.blur_map import BlurMap, to_principal_axes
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.scoring import restore_linearly
from unblur.estimation.blind.subjects import smooth_cells
from unblur.estimation.patches import NormalizedPatches
from unblur.estimation.spectrum import compute_windowed_spectrum
from unblur.operators.problem import build_problem

OCTAVE_CENTRES = (0.06, 0.12)  # cycles per pixel; a sharp scene has equal power in both
MIN_SIGMA, MIN_LOCAL_SIGMA = 1.5, 1.3  # pixels: of the whole scene, and of its sharpest part
MIN_PATCH_SIZE = 128


def is_oversampled(
    patches: NormalizedPatches, psf: Tensor, gamma: float, noise_levels: Tensor
) -> bool:
    """Whether half the resolution holds the whole scene.

    Both measures of softness must agree: a periodic pattern misleads the spectrum, and a wide PSF
    leaves any restoration soft.
    """
    if min(patches.x.shape[2:]) < max(MIN_PATCH_SIZE, 2 * max(psf.shape)):
        return False
    y = patches.x.mean(1, keepdim=True)
    if _measure_spectral_sigma(to_linear(y, gamma), psf) < MIN_SIGMA:
        return False
    restored = restore_linearly(build_problem(y, psf, noise_levels, gamma=gamma))
    mask = torch.ones_like(y[:1])
    maps = [astuple(BlurMap.estimate(PyramidLevel(x, mask, mask))) for x in restored.split(1)]
    blur_map = BlurMap(*(torch.cat(values, -1) for values in zip(*maps, strict=True)))
    sigmas = to_principal_axes(smooth_cells(blur_map.moments, blur_map.weight, 2))[0]
    return bool(sigmas.min() > MIN_LOCAL_SIGMA)  # one small subject may be in focus


def _measure_spectral_sigma(linear: Tensor, psf: Tensor) -> float:
    """Of the Gaussian that explains how much faster than ``psf`` the spectrum falls."""
    shape = get_plane_shape(linear)
    power = compute_power(compute_windowed_spectrum(linear)).mean((0, 1))
    otf_power = compute_power(compute_otf(psf, shape))
    frequency = get_radial_frequency(shape, linear.device)
    octaves = ((frequency / centre).log2().abs() < 0.5 for centre in OCTAVE_CENTRES)
    low, high = (float((power * frequency**2)[o].sum() / otf_power[o].sum()) for o in octaves)
    exponent = (2 * math.pi) ** 2 * (OCTAVE_CENTRES[1] ** 2 - OCTAVE_CENTRES[0] ** 2)
    return math.sqrt(max(math.log((low + 1e-12) / (high + 1e-12)), 0) / exponent)
