"""Random PSFs for training, with the errors that estimated and user-supplied PSFs have."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from unblur.core.arrays import Array
from unblur.psf.geometry import pad_psf, trim_psf
from unblur.psf.parametric import (
    make_airy_psf,
    make_disk_psf,
    make_gaussian_psf,
    make_motion_psf,
    make_shake_psf,
)

PSF_SIZE = 81
SIZE_PROBABILITIES = {21: 0.14, 29: 0.42, 35: 0.2, 47: 0.13, 65: 0.08, PSF_SIZE: 0.03}
OPTICAL_PSF_STRIDE, MAX_OPTICAL_PSF_SIZE = 8, 29  # every eighth entry of a bank is a lens's PSF
FAMILIES = ("shake", "motion", "gaussian", "disk", "airy", "box", "impulse")
HANDHELD_PROBABILITIES = (0.57, 0.07, 0.18, 0.07, 0.03, 0.01, 0.07)
OPTICAL_PROBABILITIES = (0.08, 0.02, 0.6, 0.05, 0.2, 0.0, 0.05)


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_psf(rng: Generator, size: int, is_optical: bool = False) -> Array:
    """A unit-sum PSF on a square of odd ``size``: mostly camera shake, unless ``is_optical``."""
    probabilities = OPTICAL_PROBABILITIES if is_optical else HANDHELD_PROBABILITIES
    while size > 1:
        psf = _draw_family_member(rng, size, probabilities)
        psf = trim_psf(psf * (psf > 5e-4 * psf.max()))
        if max(psf.shape) <= size:
            return pad_psf(psf / psf.sum(), (size, size))
    return np.ones((1, 1))


def _draw_family_member(rng: Generator, size: int, probabilities: tuple[float, ...]) -> Array:
    span = rng.uniform(0.15, 0.85) * size
    family = rng.choice(FAMILIES, p=probabilities)
    if family in ("shake", "motion"):
        is_shake = family == "shake"
        psf = make_shake_psf(span, rng) if is_shake else make_motion_psf(span, rng.uniform(0, 180))
        lens_sigma = rng.uniform(0.1, 0.6) if rng.random() < 0.85 else rng.uniform(0.6, 1.5)
        return ndimage.gaussian_filter(np.pad(psf, 5), lens_sigma)
    if family == "gaussian":
        psf = make_gaussian_psf(draw_log_uniform(rng, 0.6, max(3, size / 10)))
        return psf if rng.random() < 0.7 else warp_psf(psf, rng.uniform(0, 0.3), rng)
    if family == "disk":
        return make_disk_psf(max(1, span / 3))
    if family == "airy":
        return make_airy_psf(rng.uniform(1.5, 6))
    return np.ones(rng.integers(2, 10, 2) if family == "box" else (1, 1))


def warp_psf(psf: Array, amount: float, rng: Generator, rescale: bool = False) -> Array:
    """Apply a random linear map whose entries deviate from the identity by about ``amount``."""
    scale = 1 + amount * rng.normal() if rescale else 1
    matrix = scale * np.eye(2) + amount * rng.normal(size=(2, 2))
    centre = np.array(psf.shape) // 2
    warped = ndimage.affine_transform(psf, matrix, centre - matrix @ centre, order=1)
    return warped if warped.sum() > 0.1 * psf.sum() else psf


def draw_mismatched_pair(psf: Array, rng: Generator) -> tuple[Array, Array]:
    """A true PSF and an assumed one. One is ``psf``, and the other a perturbed copy."""
    if np.count_nonzero(psf) == 1:
        return psf, psf
    amount = draw_log_uniform(rng, 0.15, 1.5)
    other = warp_psf(psf, 0.04 * amount * rng.random(), rng)
    other = ndimage.gaussian_filter(other, 0.3 + 0.3 * amount * rng.random(), mode="constant")
    noise = ndimage.gaussian_filter(rng.normal(size=psf.shape), rng.uniform(0.3, 1.5))
    other *= np.exp(0.25 * amount * rng.random() * noise / noise.std())
    halo = ndimage.gaussian_filter(psf, rng.uniform(1, 5)) * rng.random(psf.shape) ** 3
    other = other / other.sum() + 0.1 * amount * rng.random() * halo / halo.sum()
    other /= other.sum()
    return (psf, other) if rng.random() < 0.6 else (other, psf)


def draw_psf_set(rng: Generator, is_optical: bool) -> Array:
    """4×PSF_SIZE×PSF_SIZE: an exact PSF, then an assumed one and two true ones that differ."""
    size = int(rng.choice(list(SIZE_PROBABILITIES), p=list(SIZE_PROBABILITIES.values())))
    psf = draw_psf(rng, MAX_OPTICAL_PSF_SIZE if is_optical else size, is_optical)
    true_psf, assumed_psf = draw_mismatched_pair(psf, rng)
    if rng.random() < 0.3:  # blind estimates lose the low-amplitude part of a trajectory
        assumed_psf = assumed_psf * (assumed_psf > rng.uniform(0.02, 0.2) * assumed_psf.max())
    if rng.random() < 0.25:
        true_psf = warp_psf(true_psf, rng.uniform(0, 0.08), rng, rescale=True)
    other_psf = true_psf
    if rng.random() < 0.4:
        other_psf = warp_psf(true_psf, rng.uniform(0, 0.12), rng, rescale=True)
    psfs = (psf, assumed_psf, true_psf, other_psf)
    return np.stack([pad_psf(p / p.sum(), (PSF_SIZE, PSF_SIZE)) for p in psfs]).astype(np.float16)


def generate_psf_bank(count: int, seed: int = 0) -> Tensor:
    """``count`` results of ``draw_psf_set``, in float16 on the CPU."""

    def generate_entry(index: int) -> Array:
        return draw_psf_set(np.random.default_rng([index, seed]), index % OPTICAL_PSF_STRIDE == 0)

    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        return torch.from_numpy(np.stack(list(executor.map(generate_entry, range(count)))))
