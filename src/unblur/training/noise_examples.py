"""Training examples for the noise estimator: features of simulated images, with true levels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unblur.core.gamma import CAMERA_GAMMA
from unblur.core.normalization import Normalization
from unblur.estimation.noise import MIN_NOISE_LEVEL, MIN_SPECTRUM_SIZE
from unblur.estimation.patches import NormalizedPatches, select_patches
from unblur.estimation.statistics import compute_features
from unblur.psf.geometry import trim_psf
from unblur.training import degradations
from unblur.training.batches import Kind, Simulator
from unblur.training.randomness import BatchRandom

GAMMAS = (1.0, CAMERA_GAMMA)
KIND_PROBABILITIES = (0.08, 0.06, 0.55, 0.12, 0.09, 0.1)  # of each Kind
CROP_SIZES = (272, 272, 272, 384)  # the last one gives several patches
WHITE_NOISE_FRACTION = 0.45  # of the batches
WINDOW_SIZE_RANGES = ((128, 256), (MIN_SPECTRUM_SIZE, 160))  # besides the whole frame


@dataclass(frozen=True)
class Measurements:
    """A batch of N×3×H×W images, with per-image values of N×1×1×1."""

    y: Tensor  # NaN in holes
    errors: list[Tensor]  # of the model, under each of GAMMAS
    psf: Tensor
    is_grey: Tensor
    frame_mask: Tensor
    exact_sigma: Tensor  # N×2: for each of GAMMAS, the white noise if it is the only error; or NaN


def simulate_solver_batch(simulator: Simulator, random: BatchRandom) -> Measurements:
    """The degradations that the solver is trained on."""
    batch = simulator.simulate_batch(random, masked=True, probabilities=KIND_PROBABILITIES)
    is_camera = (batch.kind == Kind.CAMERA) | (batch.kind == Kind.NIGHT)
    white = torch.where(is_camera, batch.white_level, 1.0)
    y, target = batch.measurement / white, batch.target / white
    is_exact = ((batch.kind == Kind.PLAIN) | (batch.kind == Kind.HOLES)).view(-1, 1)
    is_exact = is_exact & (batch.gamma.view(-1, 1) == torch.tensor(GAMMAS))
    return Measurements(
        y.masked_fill(batch.unobserved_mask > 0, torch.nan),
        [degradations.compute_model_error(y, target, batch.psf, g, is_camera) for g in GAMMAS],
        batch.psf,
        batch.is_grey > 0,
        batch.margin_mask == 0,
        torch.where(is_exact, batch.true_noise_levels[:, :1], torch.nan),
    )


def simulate_white_noise_batch(simulator: Simulator, random: BatchRandom) -> Measurements:
    """White noise under either gamma, and sharp, clean images, whose texture resembles noise."""
    never, is_grey, is_clean = (random.draw_flags(probability) for probability in (0, 0.3, 0.2))
    scene = simulator.draw_scene(never, is_grey, random)
    psf, _ = simulator.draw_psfs(never, is_clean, never, random)
    gamma = torch.where(random.draw_flags(0.35), CAMERA_GAMMA, 1.0)
    sigma = degradations.draw_noise_sigma(never, simulator.heavy_noise_fraction, random)
    sigma = torch.where(is_clean, random.draw_log_uniform(MIN_NOISE_LEVEL, 0.01), sigma)
    blurred = degradations.apply_psf(scene**gamma, psf).clamp(min=0) ** (1 / gamma)
    y = degradations.add_white_noise(blurred, sigma, is_grey, random)
    is_exact = gamma.view(-1, 1) == torch.tensor(GAMMAS)
    return Measurements(
        y,
        [degradations.compute_model_error(y, scene, psf, g, never) for g in GAMMAS],
        psf,
        is_grey,
        torch.ones_like(y[:, :1], dtype=torch.bool),
        torch.where(is_exact, sigma.view(-1, 1), torch.nan),
    )


def iterate_examples(simulator: Simulator, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield features and targets without end, for whole frames and for windows of them.

    The targets are the log levels under each gamma, relative to the initial level of
    ``compute_features``, then the log ratio of the model errors under the two gammas.
    """
    rng, random = np.random.default_rng(seed), BatchRandom(torch.Generator().manual_seed(seed), 4)
    while True:
        is_white = rng.random() < WHITE_NOISE_FRACTION
        simulate = simulate_white_noise_batch if is_white else simulate_solver_batch
        batch = simulate(replace(simulator, crop_size=int(rng.choice(CROP_SIZES))), random)
        for index in range(random.count):
            corners = batch.frame_mask[index, 0].nonzero()[[0, -1]].numpy()
            start, shape = corners[0], corners[1] + 1 - corners[0]
            for size in (shape, *(rng.integers(*limits, 2) for limits in WINDOW_SIZE_RANGES)):
                size = np.minimum(size, shape)
                top, left = start + rng.integers(0, shape - size + 1)
                window = slice(top, top + size[0]), slice(left, left + size[1])
                if batch.y[index, 0][window].isfinite().float().mean() > 0.25:
                    yield _make_example(batch, index, window)


def _make_example(
    batch: Measurements, index: int, window: tuple[slice, slice]
) -> tuple[Tensor, Tensor]:
    region, is_grey = (slice(index, index + 1), slice(None), *window), batch.is_grey[index]
    y = batch.y[region][:, : 1 if is_grey else 3]
    values = torch.cat([y[..., rows, columns] for rows, columns in select_patches(y.shape)])
    normalization = Normalization.estimate(values)
    patches = NormalizedPatches.from_values(values, normalization)
    psf = torch.tensor(trim_psf(batch.psf[index, 0].numpy()))
    log_sigma, features = compute_features(patches, psf)

    is_valid = y[:, :1].isfinite()
    errors = torch.cat([error[region] * is_valid for error in batch.errors])
    levels = degradations.measure_noise_levels(errors / is_valid.float().mean().sqrt(), is_grey)
    log_levels = (levels / normalization.span).clamp(min=MIN_NOISE_LEVEL).log()
    log_ratio = (log_levels[0] - log_levels[1])[:3].mean()
    exact = (batch.exact_sigma[index, :, None] / normalization.span).log()
    log_levels = torch.where(exact.isnan(), log_levels, exact)
    return features, torch.cat([log_levels.flatten() - log_sigma, log_ratio[None]])
