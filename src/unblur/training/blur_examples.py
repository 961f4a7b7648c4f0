"""Simulated photographs with two layers of known blur, and right and wrong PSFs for them."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from unblur.core.arrays import Array
from unblur.core.fourier import compute_otf, compute_power, get_radial_frequency, ifft
from unblur.estimation.blind.features import CELL_SIZE, compute_detail_planes
from unblur.estimation.blind.networks import FAMILIES
from unblur.estimation.blind.scoring import (
    MIN_SIGMA,
    ScoredMeasurement,
    compute_wiener_penalty,
    restore_linearly,
)
from unblur.operators.problem import build_problem
from unblur.psf import parametric
from unblur.psf.geometry import compute_principal_axes, pad_psf
from unblur.training import degradations
from unblur.training.camera import add_sensor_noise, encode_photo
from unblur.training.crops import CropSampler
from unblur.training.psfs import draw_log_uniform, draw_mismatched_pair, warp_psf
from unblur.training.randomness import BatchRandom

PSF_SIZE, CANVAS_SIZE, MARGIN = 49, 160, 16
FAMILY_PROBABILITIES = (0.16, 0.17, 0.17, 0.2, 0.3)
MIN_GAIN_DB, MAX_GAIN_DB = -5, 10
ERROR_FLOOR = 0.02  # of the expected error, relative to that of a Gaussian blur of 2 pixels


def draw_family_psf(family: str, rng: Generator) -> Array:
    """A centred PSF_SIZE×PSF_SIZE member of one of ``FAMILIES``."""
    lens_sigma, extent = rng.uniform(0, 0.9), draw_log_uniform(rng, 4.5, 38)
    if family == "sharp":
        psf, lens_sigma = np.ones((1, 1)), rng.uniform(0, 0.5)
    elif family == "soft":
        psf, lens_sigma = np.ones((1, 1)), draw_log_uniform(rng, 0.7, 2.8)
    elif family == "defocus":
        psf = parametric.make_disk_psf(draw_log_uniform(rng, 2, 12))
    elif family == "motion":
        psf = parametric.make_motion_psf(extent, rng.uniform(0, 180))
    else:
        psf = parametric.make_shake_psf(extent, rng)
    psf = ndimage.gaussian_filter(pad_psf(psf, (81, 81)), lens_sigma)[16:-16, 16:-16]
    if family in ("soft", "defocus"):
        psf = warp_psf(psf, rng.uniform(0, 0.2 if family == "soft" else 0.06), rng)
    return np.asarray(psf / psf.sum())


def draw_candidate_psf(psf: Array, rng: Generator) -> Array:
    """``psf``, or one with the faults of a blind estimate of it."""
    for _ in range(rng.choice(3, p=(0.25, 0.55, 0.2))):
        fault = rng.choice(9, p=(0.18, 0.24, 0.06, 0.07, 0.07, 0.05, 0.15, 0.1, 0.08))
        other = draw_family_psf(rng.choice(FAMILIES[1:]), rng)
        if fault == 0:
            psf = draw_mismatched_pair(psf, rng)[1]
        elif fault == 1:
            psf = warp_psf(psf, draw_log_uniform(rng, 0.04, 0.35), rng, rescale=True)
        elif fault == 2:
            psf = psf[::-1, ::-1]
        elif fault == 3:  # uneven along the trajectory, or broken into islands
            field = ndimage.gaussian_filter(rng.normal(size=psf.shape), rng.uniform(1, 5))
            psf = psf * np.exp(rng.uniform(0.4, 2) * field / field.std())
        elif fault == 4:
            psf = psf + rng.uniform(0.05, 0.6) * other
        elif fault == 5:
            _, variance, degrees = compute_principal_axes(psf)
            line = parametric.make_motion_psf(min((12 * variance + 1) ** 0.5, 45), degrees)
            psf = pad_psf(line, psf.shape)
        elif fault == 6:  # mostly one point of the path, which sharpens and leaves a ghost
            point = rng.multinomial(1, psf.ravel() ** 2 / (psf**2).sum()).reshape(psf.shape)
            core = ndimage.gaussian_filter(point * 1.0, rng.uniform(0.3, 1.3))
            extent = ndimage.gaussian_filter(core, rng.uniform(2, 12))
            psf = psf * extent / (psf * extent).sum() + draw_log_uniform(rng, 0.1, 3) * core
        elif fault == 7:
            psf = ndimage.gaussian_filter(
                pad_psf(np.ones((1, 1)), psf.shape), rng.uniform(0.4, 1.2)
            )
        else:
            psf = other
        psf = psf / psf.sum()
    return psf


def describe_moments(psf: Array) -> list[float]:
    """``log(1 + sigma)`` along the two principal axes, as its mean and a doubled-angle vector."""
    minor, major, degrees = compute_principal_axes(psf)
    low, high, angle = np.log1p(minor**0.5), np.log1p(major**0.5), np.radians(2 * degrees)
    return [(high + low) / 2, (high - low) / 2 * np.cos(angle), (high - low) / 2 * np.sin(angle)]


def compute_expected_gain(true_psf: Tensor, candidate: Tensor) -> Tensor:
    """The dB that a Wiener filter for ``candidate`` gains on an average scene, after alignment."""
    shape = (96, 96)
    frequency = get_radial_frequency(shape, true_psf.device)
    scene_power = (frequency**2 + 0.01**2) ** -1.1

    def compute_error(response: Tensor) -> Tensor:
        total = ifft(scene_power * (1 + compute_power(response)), shape)[..., 0, 0]
        return total - 2 * ifft(scene_power * response, shape).amax((-2, -1))

    true_otf, otf = compute_otf(true_psf, shape), compute_otf(candidate, shape)
    penalty = compute_wiener_penalty(torch.tensor(MIN_SIGMA), shape)
    floor = ERROR_FLOOR * compute_error((-8 * (torch.pi * frequency) ** 2).exp() + 0j)
    after = compute_error(true_otf * otf.conj() / (compute_power(otf) + penalty))
    gain = 10 * ((compute_error(true_otf) + floor) / (after + floor)).log10()
    return gain.clamp(MIN_GAIN_DB, MAX_GAIN_DB)


@dataclass(frozen=True)
class BlurExamples:
    """Two images, and the rest on the grid of cells."""

    measurement: Tensor
    restoration: Tensor  # linear, with the candidate PSF
    moments: Tensor  # see describe_moments
    families: Tensor  # probabilities
    gain: Tensor  # of the candidate PSF, in dB
    weight: Tensor  # low in flat cells, which hold no evidence

    def transpose(self) -> "BlurExamples":
        """The examples mirrored about the diagonal."""
        transposed = BlurExamples(**{name: x.mT for name, x in vars(self).items()})
        signs = torch.tensor([1, -1, 1]).view(3, 1, 1)
        return replace(transposed, moments=signs * transposed.moments)


def simulate_blur_examples(
    sampler: CropSampler, random: BatchRandom, rng: Generator
) -> BlurExamples:
    """Each crop has a foreground with one blur, which in half of them covers the background."""
    families = rng.choice(len(FAMILIES), (random.count, 2), p=FAMILY_PROBABILITIES)
    families[rng.random(random.count) < 0.6, 1] = 0
    psfs = [[draw_family_psf(FAMILIES[index], rng) for index in pair] for pair in families]
    # Nothing restores with the identity, so a sharp foreground gets an unrelated candidate.
    sources = [
        pair[0] if family else draw_family_psf(rng.choice(FAMILIES[1:]), rng)
        for pair, family in zip(psfs, families[:, 0], strict=True)
    ]
    candidate = torch.tensor(np.stack([draw_candidate_psf(p, rng) for p in sources]))[:, None]
    candidate, true_psfs = candidate.float(), torch.tensor(np.array(psfs)).float()
    y, coverage, gamma = _simulate_layers(sampler, true_psfs, random)

    def crop_margins(x: Tensor) -> Tensor:
        return x[..., MARGIN:-MARGIN, MARGIN:-MARGIN]

    coverage = F.avg_pool2d(crop_margins(coverage), CELL_SIZE)

    def blend_layers(values: Tensor) -> Tensor:
        foreground, background = values.float()[..., None, None].unbind(1)
        return background.lerp(foreground, coverage)

    problem = build_problem(y, candidate, ScoredMeasurement.from_image(y).sigma, periodic=True)
    energy = F.avg_pool2d(crop_margins(compute_detail_planes(y)[1]).square(), CELL_SIZE)
    weight = F.avg_pool2d(energy, 3, 1, 1).sqrt().clamp(0.002, 0.03) ** 0.8
    return BlurExamples(
        measurement=crop_margins(y),
        restoration=crop_margins(restore_linearly(replace(problem, gamma=gamma))),
        moments=blend_layers(torch.tensor([[describe_moments(p) for p in pair] for pair in psfs])),
        families=blend_layers(F.one_hot(torch.tensor(families), len(FAMILIES))),
        gain=blend_layers(compute_expected_gain(true_psfs, candidate)[..., None]),
        weight=weight / weight.mean(),
    )


def _simulate_layers(
    sampler: CropSampler, psfs: Tensor, random: BatchRandom
) -> tuple[Tensor, Tensor, Tensor]:
    """The photograph's luminance, the foreground's coverage, and the gamma to assume."""
    scene = sampler.draw_crops(random, CANVAS_SIZE, 1.6).mean(1, keepdim=True)
    is_grey = torch.ones_like(scene[..., :1, :1], dtype=torch.bool)
    gamma, exponent = degradations.draw_exponents(0.8 * is_grey, is_grey, random)
    linear = (scene * random.draw_uniform(0.75, 1.2)) ** exponent
    count = max(1, random.count // 6)
    linear[:count] = degradations.simulate_night(
        scene[:count], exponent[:count], is_grey[:count], replace(random, count=count)
    )[:, :1]
    field = degradations.draw_smooth_field(CANVAS_SIZE, 30, random)
    alpha = (30 * (field + random.draw_uniform(-0.3, 0.9))).clamp(0, 1)
    alpha = torch.where(random.draw_flags(0.5), 1.0, alpha)
    background = torch.where(random.draw_flags(0.7), linear.roll(1, 0), linear)
    layers = torch.cat([alpha * linear, alpha], 1)
    foreground, coverage = degradations.apply_psf(layers, psfs[:, :1]).split(1, 1)
    blurred = foreground + (1 - coverage) * degradations.apply_psf(background, psfs[:, 1:])
    sensed = add_sensor_noise(blurred.clamp(min=0), is_grey, random.draw_flags(0.12), random)
    return encode_photo(sensed, exponent, random)[:, :1], coverage.clamp(0, 1), gamma
