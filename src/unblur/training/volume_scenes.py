"""Random fluorescent specimens on a periodic Z×Y×X grid, for training the volume prior."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy import fft
from scipy.interpolate import CubicSpline

from unblur.core.arrays import Array
from unblur.core.fourier import Shape

CURVE_SAMPLE_COUNT = 400


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_volume(volume: Array, sigma: float, aspect: float) -> Array:
    """A periodic Gaussian filter of ``sigma`` pixels, for voxels ``aspect`` times as deep."""
    spectrum = fft.rfftn(volume.astype(np.float32))
    for axis, scale in enumerate((sigma / aspect, sigma, sigma)):
        offsets = fft.fftfreq(volume.shape[axis]) * volume.shape[axis]
        kernel = np.exp(-0.5 * (offsets / scale) ** 2, dtype=np.float32)
        response = fft.fft(kernel / kernel.sum()).real[: spectrum.shape[axis]]
        spectrum *= response.reshape(-1, *[1] * (2 - axis))
    return np.asarray(fft.irfftn(spectrum, volume.shape))


def draw_field(rng: Generator, shape: Shape, sigma: float, aspect: float) -> Array:
    """A Gaussian random field of unit variance and correlation length ``sigma``."""
    field = smooth_volume(rng.random(shape, np.float32) - 0.5, sigma, aspect)
    return np.asarray((field - field.mean()) / field.std())


def _deposit_points(positions: Array, weights: Array, shape: Shape) -> Array:
    """Spread N×3 ``positions`` trilinearly over their neighbouring voxels."""
    corners = np.floor(positions).astype(int)[:, None] + np.array(list(np.ndindex(2, 2, 2)))
    fractions = (1 - np.abs(corners - positions[:, None])).prod(2) * weights[:, None]
    indices = np.ravel_multi_index(tuple(corners.reshape(-1, 3).T), shape, mode="wrap")
    return np.bincount(indices, fractions.ravel(), int(np.prod(shape))).reshape(shape)


def draw_spots(rng: Generator, shape: Shape, aspect: float) -> Array:
    """Beads, vesicles and single molecules."""
    count = round(np.prod(shape) * draw_log_uniform(rng, 5e-5, 4e-3)) + 1
    weights = rng.lognormal(0, rng.uniform(0.1, 0.9), count)
    points = _deposit_points(rng.random((count, 3)) * shape, weights, shape)
    return smooth_volume(points, draw_log_uniform(rng, 0.3, 2), aspect)


def draw_fibres(rng: Generator, shape: Shape, aspect: float) -> Array:
    """Cubic splines through random knots: cytoskeleton and neurites."""
    count = round(np.prod(shape) * draw_log_uniform(rng, 1.5e-5, 3e-4)) + 1
    scale = np.array([rng.uniform(0.2, 1) / aspect, 1, 1])
    steps = rng.normal(size=(1, count, 3)) + rng.normal(0, rng.uniform(0, 0.7), (6, count, 3))
    steps *= scale
    steps *= rng.uniform(8, 28) / np.linalg.norm(steps, axis=2, keepdims=True)
    knots = rng.random((count, 3)) * shape + steps.cumsum(0)
    positions = CubicSpline(np.arange(6), knots)(np.linspace(0, 5, CURVE_SAMPLE_COUNT))
    weights = np.tile(rng.lognormal(0, rng.uniform(0.1, 0.7), count), CURVE_SAMPLE_COUNT)
    lines = _deposit_points(positions.reshape(-1, 3), weights, shape)
    return smooth_volume(lines, draw_log_uniform(rng, 0.3, 1.5), aspect)


def draw_level_sets(rng: Generator, shape: Shape, aspect: float) -> Array:
    """Organelles: the inside of a random field's level set, its membrane, or both."""
    sigma = draw_log_uniform(rng, 2.5, 14)
    distance = (draw_field(rng, shape, sigma, aspect) - rng.uniform(0, 1.6)) * sigma * 1.2
    return _shade_surface(rng, distance, rng.choice([0, 1, rng.random()]))


def draw_ellipsoids(rng: Generator, shape: Shape, aspect: float) -> Array:
    """Nuclei, cells and rods in any orientation, each hiding those before it."""
    volume, size = np.zeros(shape, np.float32), draw_log_uniform(rng, 3, 24)
    count = np.prod(shape) * aspect / (4 * size**3) * draw_log_uniform(rng, 0.04, 0.8)
    membrane_weight, elongation = rng.choice([0, 1, *rng.random(2)]), rng.uniform(0, 0.5)
    spacing = np.array([aspect, 1, 1])
    for _ in range(min(round(count) + 1, 150)):
        radii = size * rng.lognormal(0, 0.2) * rng.lognormal(0, elongation, 3).clip(0.4, 2)
        rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        extents = np.linalg.norm(rotation * (radii + 4), axis=1) / spacing
        extents = np.minimum(extents, np.array(shape) // 2 - 1).astype(int)
        offsets = np.ix_(*(np.arange(-n, n + 1) for n in extents))
        axes = [
            np.float32(s) * (o + rng.random()).astype(np.float32)
            for o, s in zip(offsets, spacing, strict=True)
        ]
        transform = (rotation / radii).astype(np.float32)
        norm = np.sqrt(sum(sum(map(np.multiply, axes, column)) ** 2 for column in transform.T))
        distance = (1 - norm) * float(radii.prod() ** (1 / 3))
        index = tuple((o + rng.integers(n)) % n for o, n in zip(offsets, shape, strict=True))
        shaded = rng.lognormal(0, 0.4) * _shade_surface(rng, distance, membrane_weight)
        volume[index] = np.where(distance > 0, 0, volume[index]) + shaded
    return volume


def _shade_surface(rng: Generator, distance: Array, membrane_weight: float) -> Array:
    """Fluorescence from the signed ``distance`` to a surface, which is positive inside."""
    interior = (0.5 + distance / draw_log_uniform(rng, 0.5, 3)).clip(0, 1)
    membrane = (1 - np.abs(distance) / rng.uniform(1, 3)).clip(0)
    return np.asarray(float(1 - membrane_weight) * interior + float(membrane_weight) * membrane)


def draw_clouds(rng: Generator, shape: Shape, aspect: float) -> Array:
    """Diffuse staining."""
    field = draw_field(rng, shape, draw_log_uniform(rng, 1.5, 10), aspect)
    return np.asarray(np.exp(rng.uniform(0.3, 1.2) * field))


STRUCTURES: dict[Callable[[Generator, Shape, float], Array], float] = {
    draw_spots: 0.15,
    draw_fibres: 0.33,
    draw_level_sets: 0.17,
    draw_ellipsoids: 0.3,
    draw_clouds: 0.05,
}


def draw_specimen(rng: Generator, shape: Shape, aspect: float) -> Array:
    """A non-negative mixture of up to three structures, each with its own texture."""
    specimen, functions = np.zeros(shape, np.float32), list(STRUCTURES)
    count = rng.choice([1, 2, 3], p=[0.6, 0.3, 0.1])
    for index in rng.choice(len(functions), count, p=list(STRUCTURES.values())):
        structure = functions[index](rng, shape, aspect).clip(0)
        if rng.random() < (0.3 if functions[index] in (draw_spots, draw_fibres) else 0.75):
            texture = draw_field(rng, shape, draw_log_uniform(rng, 1, 5), aspect)
            structure = structure * np.exp(rng.uniform(0.1, 0.7) * texture)
        specimen += structure * rng.lognormal(0, 0.7) / (np.mean(structure**2) ** 0.5 + 1e-9)
    if rng.random() < 0.25:  # a thin specimen, as on a coverslip
        depth = np.abs(np.arange(shape[0]) - rng.uniform(0.4, 0.6) * shape[0])[:, None, None]
        specimen *= ((rng.uniform(0.06, 0.25) * shape[0] - depth) / 2).clip(0, 1)
    return specimen
