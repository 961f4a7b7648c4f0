"""Simulated z-stacks with their ground truth: random PSFs, photon counts and detectors."""

from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from scipy import fft
from torch import Tensor

from unblur.core.arrays import Array
from unblur.core.fourier import Shape, compute_otf, ifft
from unblur.core.fourier import fft as compute_spectrum
from unblur.psf.optical import Microscope, make_optical_psf
from unblur.solvers.volume import VolumeProblem
from unblur.training.volume_scenes import draw_field, draw_log_uniform, draw_specimen

PSF_SHAPE = (33, 49, 49)  # at most
PUPIL_SIZE = 96
MISMATCH_PROBABILITY = 0.3
DEFECT_PROBABILITY = 0.04  # of missing voxels, and of saturation
SCENE_MARGINS = (24, 32, 32)


def draw_psf(rng: Generator) -> tuple[Array, float]:
    """A widefield, confocal or light-sheet PSF, and the ratio of its voxels' depth to width."""
    index = float(rng.choice([1.0, 1.33, 1.4, 1.515]))
    model = rng.choice(["aberrated", "widefield", "confocal", "gaussian"], p=[0.4, 0.3, 0.2, 0.1])
    optics = (index * rng.uniform(0.65, 0.96), 550, index, 500, rng.uniform(0.6, 2))
    microscope = Microscope("confocal" if model == "confocal" else "widefield", *optics)
    width = microscope.lateral_radius / draw_log_uniform(rng, 1.3, 5)
    depth = max(microscope.axial_radius / draw_log_uniform(rng, 1.5, 6), width)
    if model == "gaussian":
        z, y, x = np.ogrid[-12:13, -12:13, -12:13]
        sigmas = draw_log_uniform(rng, 0.6, 2.5) * rng.lognormal(0, 0.2, 3) * (1.2, 1, 1)
        shear = rng.normal(0, 0.3)
        psf = np.exp(-((z / sigmas[0]) ** 2 + (y / sigmas[1]) ** 2) / 2)
        psf = psf * np.exp(-(((x - shear * z) / sigmas[2]) ** 2) / 2)
    elif model == "aberrated":
        psf = _draw_aberrated_psf(rng, microscope, depth, width)
    else:
        psf = make_optical_psf(microscope, (depth, width, width), PSF_SHAPE)
    radii = np.array(PSF_SHAPE) // 2 * rng.uniform(0.6, 1.2)
    crop = [
        max(n // 2 - min(int(r), m // 2), 0)
        for n, r, m in zip(psf.shape, radii, PSF_SHAPE, strict=True)
    ]
    psf = psf[tuple(slice(c, n - c) for c, n in zip(crop, psf.shape, strict=True))]
    return (psf / psf.sum()).astype(np.float32), min(depth / width, 4)


def _draw_aberrated_psf(
    rng: Generator, microscope: Microscope, depth: float, width: float
) -> Array:
    """From a pupil with spherical aberration, astigmatism and coma."""
    cutoff = microscope.numerical_aperture / microscope.wavelength
    v, u = np.meshgrid(*[fft.fftfreq(PUPIL_SIZE, width) / cutoff] * 2, sparse=True)
    rho2 = u**2 + v**2
    modes = (6 * rho2 * (rho2 - 1), u**2 - v**2, (3 * rho2 - 2) * u)
    phase = sum(rng.normal(0, scale) * m for scale, m in zip((0.6, 0.3, 0.3), modes, strict=True))
    cosine = np.sqrt((1 - rho2 * np.sin(microscope.aperture_angle) ** 2).clip(0))
    z = depth * (np.arange(PSF_SHAPE[0]) - PSF_SHAPE[0] // 2)[:, None, None]
    phase = phase + 2 * np.pi * microscope.refractive_index / microscope.wavelength * cosine * z
    psf = np.abs(fft.ifft2((rho2 <= 1) * np.exp(1j * phase))) ** 2
    return np.asarray(fft.fftshift(psf, (1, 2))[:, 1:, 1:])


def simulate_problem(
    rng: Generator, specimen: Array, psf: Array, shape: Shape, peak_count: float
) -> tuple[VolumeProblem, Tensor]:
    """A stack of ``shape`` from the centre of a periodic ``specimen``, and its ground truth.

    Both are in units of the mean signal, as the solver expects. The brightest voxel receives
    ``peak_count`` photons.
    """
    x, kernel = torch.tensor(specimen, dtype=torch.float32), torch.from_numpy(psf)
    window = tuple(slice((m - n) // 2, (m + n) // 2) for m, n in zip(x.shape, shape, strict=True))
    blurred = ifft(compute_spectrum(x, 3) * compute_otf(kernel, x.shape), x.shape)[window]
    scale = peak_count / max(float(blurred.max()), 0.02 * float(x.mean()), 1e-9)
    background = peak_count * draw_log_uniform(rng, 3e-4, 0.4)
    read_noise = draw_log_uniform(rng, 0.5, 10) * (rng.random() < 0.5)
    expected = blurred.clamp(min=0).numpy() * scale + background
    y, mean = rng.normal(rng.poisson(expected), read_noise), float(expected.mean())
    noise_error = rng.lognormal(0, 0.08)
    problem = VolumeProblem(
        torch.tensor(y / mean, dtype=torch.float32),
        kernel,
        slope=noise_error / mean,
        intercept=noise_error * (read_noise / mean) ** 2 + 1e-6,
    )
    return problem, (x[window] * scale + background) / mean


def draw_example(rng: Generator, shape: Shape) -> tuple[VolumeProblem, Tensor]:
    """A random stack of ``shape`` and its ground truth."""
    psf, aspect = draw_psf(rng)
    scene_shape = tuple(n + margin for n, margin in zip(shape, SCENE_MARGINS, strict=True))
    specimen = draw_specimen(rng, scene_shape, aspect)
    peak_count = draw_log_uniform(rng, 15, 20_000)
    true_psf = _perturb_psf(rng, psf) if rng.random() < MISMATCH_PROBABILITY else psf
    problem, expected = simulate_problem(rng, specimen, true_psf, shape, peak_count)
    problem = replace(problem, psf=torch.from_numpy(psf))
    if rng.random() < DEFECT_PROBABILITY:
        field = draw_field(rng, shape, draw_log_uniform(rng, 0.3, 6), draw_log_uniform(rng, 0.2, 4))
        problem = replace(problem, missing=torch.from_numpy(field > rng.uniform(0.7, 2)))
    elif rng.random() < DEFECT_PROBABILITY:
        y = problem.y.clamp(max=float(problem.y.quantile(1 - draw_log_uniform(rng, 1e-3, 0.05))))
        problem = replace(problem, y=y, clipped=y == y.max())
    return problem, expected


def _perturb_psf(rng: Generator, psf: Array) -> Array:
    """What a microscope does instead of ``psf``: a different width, and a tail along Z."""
    otf = fft.rfftn(psf)
    otf *= np.maximum(np.abs(otf), 1e-3) ** rng.uniform(-0.05, 0.15)
    tail = np.exp(2j * np.pi * fft.fftfreq(len(psf)) * rng.uniform(-3, 3))[:, None, None]
    otf *= 1 + rng.uniform(0, 0.15) * (tail - 1)
    perturbed = fft.irfftn(otf, psf.shape).clip(0)
    return np.asarray(perturbed / perturbed.sum(), np.float32)
