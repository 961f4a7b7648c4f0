"""The parts of a simulated measurement, each on a batch of square N×3×H×W images.

Per-image parameters and flags are N×1×1×1. A grey image has three equal channels.
"""

import math

import torch
from torch import Tensor

from unblur.core.colour import to_opponent
from unblur.core.fourier import compute_band_means, compute_power, fft, get_plane_shape
from unblur.core.gamma import CAMERA_GAMMA
from unblur.operators.convolution import Convolution
from unblur.training.camera import apply_gaussian
from unblur.training.randomness import BatchRandom

MAX_LIGHT_COUNT = MAX_HOLE_COUNT = 10
NOISE_RANGES = ((0.001, 0.006), (0.006, 0.07), (0.07, 0.7))  # low, medium and heavy
MIN_NOISE_LEVEL = 5e-4


def convert_to_grey(x: Tensor, is_grey: Tensor, random: BatchRandom) -> Tensor:
    weights = random.draw_uniform(0.1, 1.1, (3, 1, 1))
    grey = (x * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
    return torch.where(is_grey, grey, x)


def draw_exponents(
    linear_light_probability: Tensor, is_camera: Tensor, random: BatchRandom
) -> tuple[Tensor, Tensor]:
    """The gamma that the solver assumes, 1 or 2.2, and the true exponent, which may differ."""
    is_linear_light = random.draw_flags(linear_light_probability)
    gamma = torch.where(is_linear_light, CAMERA_GAMMA, 1.0)
    other = torch.where(is_linear_light, random.draw_uniform(1.7, 2.7), random.draw_uniform(1, 1.5))
    exponent = torch.where(is_camera & random.draw_flags(0.2 + 0.2 * is_linear_light), other, gamma)
    is_swapped = is_camera & random.draw_flags(0.05)
    return gamma, torch.where(is_swapped, 1 + CAMERA_GAMMA - gamma, exponent)


def draw_lights(size: int, random: BatchRandom) -> Tensor:
    """Coloured discs of up to 80 times the white level, with a halo, in linear light."""
    axis = torch.arange(size, device=random.device)
    total = torch.zeros(random.count, 3, size, size, device=random.device)
    density, tint = random.draw_uniform(), random.draw_uniform()
    peak = random.draw_log_uniform(3, 80)
    for index in range(MAX_LIGHT_COUNT):
        row, column = random.draw_uniform(0, size), random.draw_uniform(0, size)
        radius = 1.2 + 6 * random.draw_uniform() ** 3
        disc = (radius - torch.hypot(axis[:, None] - row, axis - column)).clamp(0, 1)
        colour = (1 - tint * random.draw_uniform(shape=(3, 1, 1))) ** 2
        intensity = peak ** random.draw_uniform(0.3, 1) * random.draw_flags(density + (index == 0))
        total += disc * intensity * colour
    halo = apply_gaussian(total, random.draw_uniform(2, 8)).clamp(min=0)
    return total + halo * random.draw_uniform(0, 0.4) ** 2


def simulate_night(scene: Tensor, exponent: Tensor, is_grey: Tensor, random: BatchRandom) -> Tensor:
    """The encoded ``scene`` in linear light, darkened, with bright highlights and lamps."""
    highlights = ((scene.amax(1, keepdim=True) - 0.85) / 0.2).clamp(0, 1) ** 2
    boost = 1 + highlights * random.draw_flags(0.4) * random.draw_log_uniform(1, 12)
    lights = convert_to_grey(draw_lights(scene.shape[2], random), is_grey, random)
    return scene**exponent * random.draw_log_uniform(0.06, 1) * boost + lights


def draw_smooth_field(size: int, sigma: float, random: BatchRandom) -> Tensor:
    """N×1×size×size noise, standardized, correlated over ``min(sigma, size / 2)``."""
    field = apply_gaussian(random.draw_normal((1, size, size)), min(sigma, size / 2))
    return (field - field.mean((2, 3), keepdim=True)) / field.std((2, 3), keepdim=True)


def apply_psf(x: Tensor, psf: Tensor) -> Tensor:
    return Convolution.from_psf(psf, get_plane_shape(x)).apply_forward(x)


def apply_varying_blur(linear: Tensor, psf_pairs: Tensor, random: BatchRandom) -> Tensor:
    """Blend smoothly between the blurs of the two PSFs in N×2×h×w ``psf_pairs``."""
    first, second = (apply_psf(linear, psf) for psf in psf_pairs.split(1, 1))
    weight = (0.5 + 0.35 * draw_smooth_field(linear.shape[2], 45, random)).clamp(0, 1)
    return first.lerp(second, weight)


def add_foreground_blur(
    blurred: Tensor, linear: Tensor, psf: Tensor, is_enabled: Tensor, random: BatchRandom
) -> Tensor:
    """In a random region, show an object that is in focus or is blurred by ``psf`` instead."""
    in_focus = apply_gaussian(linear, random.draw_uniform())
    foreground = torch.where(random.draw_flags(0.6), in_focus, apply_psf(linear, psf))
    field = draw_smooth_field(linear.shape[2], 22, random)
    region = (6 * (field - random.draw_uniform(0.3, 1.6))).clamp(0, 1)
    return blurred.lerp(foreground, region * is_enabled)


def draw_noise_sigma(
    is_limited: Tensor, heavy_noise_fraction: float, random: BatchRandom
) -> Tensor:
    """Levels of white noise. ``is_limited`` favours low ones, which leave PSF errors visible."""
    quantile = random.draw_uniform() * torch.where(is_limited, 0.45, 1.0)
    low, medium, heavy = (random.draw_log_uniform(*limits) for limits in NOISE_RANGES)
    is_heavy = quantile >= 1 - heavy_noise_fraction
    return torch.where(quantile < 0.1, low, torch.where(is_heavy, heavy, medium))


def add_white_noise(x: Tensor, sigma: Tensor, is_grey: Tensor, random: BatchRandom) -> Tensor:
    noise = random.draw_normal(x.shape[1:])
    return x + sigma * torch.where(is_grey, noise[:, :1], noise)


def count_photons(linear: Tensor, random: BatchRandom) -> Tensor:
    """Poisson noise on the first channel, with 15 to 8,000 photons at a value of 1."""
    photon_count = random.draw_log_uniform(15, 8000)
    return torch.poisson(photon_count * linear[:, :1], random.generator) / photon_count


def draw_holes(size: int, random: BatchRandom) -> Tensor:
    """A boolean N×1×size×size mask of rectangles and lines, or of scattered pixels."""
    axis = torch.arange(size, device=random.device)
    holes = torch.zeros(random.count, 1, size, size, dtype=torch.bool, device=random.device)
    density = random.draw_uniform()
    for index in range(MAX_HOLE_COUNT):
        angle = random.draw_uniform(0, math.pi) * random.draw_flags(0.5)
        dy, dx = axis[:, None] - random.draw_uniform(0, size), axis - random.draw_uniform(0, size)
        is_line = random.draw_flags(0.25)
        half_width = random.draw_log_uniform(3, 22) * torch.where(is_line, 1 / 6, 1.0)
        half_length = torch.where(is_line, size / 4, random.draw_log_uniform(3, 22))
        is_inside = (dy * angle.cos() + dx * angle.sin()).abs() < half_width
        is_inside &= (dx * angle.cos() - dy * angle.sin()).abs() < half_length
        holes |= is_inside & random.draw_flags(density + (index == 0))
    scattered = random.draw_uniform(shape=(1, size, size)) < random.draw_uniform(0.02, 0.7)
    return torch.where(random.draw_flags(0.4), scattered, holes)


def add_margins(
    images: list[Tensor], psf: Tensor, random: BatchRandom
) -> tuple[list[Tensor], Tensor]:
    """Give most crops open borders: margins of the PSF's radius, with the frame replicated.

    Returns the ``images`` and the boolean N×1×H×W mask of the margins.
    """
    size = images[0].shape[2]
    axis = torch.arange(size, device=random.device)
    distance = (torch.arange(psf.shape[2], device=random.device) - psf.shape[2] // 2).abs()
    has_margins, masks = random.draw_flags(0.6).view(-1, 1), []
    for dim, shape in ((2, (len(psf), 1, size, 1)), (3, (len(psf), 1, 1, size))):
        radius = (distance * (psf.amax(5 - dim) > 0)).amax(2).clamp(max=size // 2 - 8)
        start = radius * has_margins
        stop = size - 1 - start - random.draw_integers(8)[:, None] * has_margins
        masks.append(((axis < start) | (axis > stop)).view(shape))
        images = [x.take_along_dim(axis.clamp(start, stop).view(shape), dim) for x in images]
    return images, masks[0] | masks[1]


def measure_noise_levels(error: Tensor, is_grey: Tensor) -> Tensor:
    """N×5: the equivalent white noise in four luminance bands, then in chrominance."""
    shape = get_plane_shape(error)
    variances = compute_band_means(compute_power(fft(to_opponent(error))) / math.prod(shape), shape)
    is_grey = is_grey.view(-1, 1)
    luminance = variances[:, 0] / (1 + 2 * is_grey)
    chrominance = variances[:, 1:, 1:3].mean((1, 2))[:, None]
    chrominance = torch.where(is_grey, luminance[:, 1:3].mean(1, keepdim=True), chrominance)
    return torch.cat([luminance, chrominance], 1).sqrt()


def compute_model_error(
    measurement: Tensor, target: Tensor, psf: Tensor, gamma: Tensor | float, is_camera: Tensor
) -> Tensor:
    """``measurement`` less what ``psf`` and ``gamma`` predict from the sharp ``target``."""
    predicted = apply_psf(target**gamma, psf).clamp(min=0) ** (1 / gamma)
    return measurement - torch.where(is_camera, predicted.clamp(max=1), predicted)


def perturb_noise_levels(
    levels: Tensor, is_exact: Tensor, psf: Tensor, random: BatchRandom
) -> Tensor:
    """N×5 ``levels`` as estimated: less accurately unless the only error is white noise."""
    log_std = torch.where(is_exact, torch.where(random.draw_flags(0.8), 0.02, 0.1), 0.17)
    deviation = 1.3 * random.draw_normal((1,)) + 0.8 * random.draw_normal((5,))
    # On real photographs the estimator tends to miss part of the model error.
    bias = torch.where(~is_exact & random.draw_flags(0.2), random.draw_log_uniform(0.4, 1), 1.0)
    levels = levels * (log_std.view(-1, 1) * deviation).exp() * bias.view(-1, 1)
    return levels.maximum(0.004 * (1 - psf.amax((2, 3)))).clamp(min=MIN_NOISE_LEVEL)
