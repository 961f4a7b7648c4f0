"""A global search for a camera trajectory with roll.

Alternating between the scene and the blur stays near its start when the blur varies. A likelihood
of patches needs no estimate of the scene, so many starts are affordable.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import torch
from torch import Tensor

from unblur.core.fourier import get_plane_shape
from unblur.core.gamma import to_linear
from unblur.estimation.blind.local_spectra import LocalSpectra
from unblur.estimation.blind.path_network import PATCH_SIZE, load_path_network
from unblur.estimation.blind.progress import ProgressCallback, ignore_progress, scale_progress
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.scoring import PsfScorer
from unblur.estimation.blind.trajectory import (
    HARMONIC_COUNT,
    Trajectory,
    compute_pose_maps,
    get_grid_shape,
    get_time_basis,
)

MIN_IMAGE_SIZE = 2 * PATCH_SIZE
MAX_PIXEL_COUNT = 400_000
MAX_SIGMA = 6.0  # pixels; a larger blur is searched at a coarser scale
GRID_SIZE = 8  # patches along the longer side
POSE_COUNT = 20
MIN_AMPLITUDE, MAX_AMPLITUDE = 2.0, 14.0  # of the random starts
START_COUNT, STEP_COUNT = 150, 22
# Each round's numbers of trajectories with and without roll, its patches, and its step in pixels.
ROUNDS = (((10, 3), 20, 0.4), ((2, 1), 64, 0.15))
BATCH_SIZE = 200  # paths; their spectra stay in the processor's cache
WHITTLE_WEIGHT, SMOOTHNESS_WEIGHT = 80, 0.015
# Pixels at the corners, after each round. One PSF describes less than the last.
MIN_ROLL_AMPLITUDES = (1.2, 2.0)
SCORING_NODE_COUNT = 6


class TrajectoryLikelihood:
    """The mean log likelihood of patches of ``level``, up to a constant.

    The network is seldom far wrong, and Whittle's likelihood is the more precise.
    """

    def __init__(self, level: PyramidLevel, generator: torch.Generator) -> None:
        self._network, shape = load_path_network(), get_plane_shape(level.y)
        axes = zip(get_grid_shape(shape, GRID_SIZE), shape, strict=True)
        starts = (torch.linspace(0, length - PATCH_SIZE, count).long() for count, length in axes)
        corners = torch.cartesian_prod(*starts)
        corners = corners[torch.randperm(len(corners), generator=generator)]
        patches = torch.cat(
            [level.y[..., r : r + PATCH_SIZE, c : c + PATCH_SIZE] for r, c in corners.tolist()]
        )
        self._embeddings = torch.cat([self._network.embed_patches(y) for y in patches.split(8)])
        self._pose_maps = compute_pose_maps(corners + PATCH_SIZE / 2, shape)
        self._spectra = LocalSpectra(to_linear(patches[:, 0], level.gamma), self._pose_maps, shape)

    def evaluate(self, coefficients: Tensor, patch_count: int) -> Tensor:
        """For N×3×HARMONIC_COUNT ``coefficients``, on a random sample of the patches."""
        values = []
        for batch in coefficients.split(BATCH_SIZE // patch_count):
            paths = self._pose_maps[:patch_count] @ batch[:, None] @ get_time_basis(POSE_COUNT)
            products = self._network.embed_paths(paths) * self._embeddings[:patch_count]
            costs = self._spectra.compute_costs(batch, patch_count)
            values.append(products.sum(2).mean(1) - WHITTLE_WEIGHT * costs)
        return torch.cat(values)


@dataclass(frozen=True)
class RollEstimate:
    trajectory: Trajectory
    gain: float  # dB
    evidence: float  # the log likelihood ratio to the best trajectory without roll


def estimate_roll(
    level: PyramidLevel, sigma: float, progress: ProgressCallback = ignore_progress
) -> RollEstimate | None:
    """The best trajectory, or None if it has no roll.

    ``sigma`` is the blur's typical standard deviation, in the pixels of ``level``.
    """
    level = level.downsample(max(math.sqrt(level.y.numel() / MAX_PIXEL_COUNT), sigma / MAX_SIGMA))
    if min(shape := get_plane_shape(level.y)) < MIN_IMAGE_SIZE:
        return None
    generator = torch.Generator().manual_seed(0)
    likelihood = TrajectoryLikelihood(level, generator)
    rounds = _search_coefficients(likelihood, generator, progress)
    for min_amplitude in MIN_ROLL_AMPLITUDES:
        coefficients, evidence = next(rounds)
        if (trajectory := Trajectory(coefficients, shape)).roll_amplitude < min_amplitude:
            return None
    scorer = PsfScorer(level)

    def score_trajectory(candidate: Trajectory) -> RollEstimate:
        arrays = candidate.render_field(SCORING_NODE_COUNT).compute_weights(shape)
        gain = scorer.compute_mean(scorer.map_gain(*map(torch.from_numpy, arrays)))
        return RollEstimate(candidate, gain, evidence)

    # The likelihood hardly tells a path from its reflection, but a restoration does.
    return max(map(score_trajectory, (trajectory, trajectory.reflect())), key=attrgetter("gain"))


def _search_coefficients(
    likelihood: TrajectoryLikelihood, generator: torch.Generator, progress: ProgressCallback
) -> Iterator[tuple[Tensor, float]]:
    """After each round, the best local optimum from random starts, and its evidence for roll."""
    order = torch.arange(1, HARMONIC_COUNT + 1)
    starts = torch.randn(START_COUNT, 3, HARMONIC_COUNT, generator=generator) / order**2.5
    exponents = torch.rand(START_COUNT, 1, 1, generator=generator)
    amplitudes = MIN_AMPLITUDE * (MAX_AMPLITUDE / MIN_AMPLITUDE) ** exponents
    coefficients = starts * amplitudes / starts.norm(dim=(1, 2), keepdim=True)

    def compute_costs(values: Tensor, patch_count: int) -> Tensor:
        roughness = (values * (order - 1) ** 1.5).square().sum((1, 2))
        return SMOOTHNESS_WEIGHT * roughness - likelihood.evaluate(values, patch_count)

    no_roll = torch.tensor([1.0, 1.0, 0.0])[:, None]
    pools: tuple[Tensor, ...] = coefficients, coefficients[: START_COUNT // 4] * no_roll
    for index, (counts, patch_count, step_size) in enumerate(ROUNDS):
        get_costs = partial(compute_costs, patch_count=patch_count)
        best = [p[get_costs(p).argsort()[:n]] for p, n in zip(pools, counts, strict=True)]
        step = step_size * torch.cat([torch.ones_like(best[0]), no_roll.expand_as(best[1])])
        stage = scale_progress(progress, index / len(ROUNDS), (index + 1) / len(ROUNDS))
        pools = _minimize(get_costs, torch.cat(best), step, stage).split(counts)
        costs, costs_without_roll = map(get_costs, pools)
        yield pools[0][costs.argmin()], float(costs_without_roll.min() - costs.min())


def _minimize(
    compute_costs: Callable[[Tensor], Tensor], x: Tensor, step: Tensor, progress: ProgressCallback
) -> Tensor:
    """By Adam's update, since torch.optim takes seconds to import."""
    mean, variance = torch.zeros_like(x), torch.zeros_like(x)
    for index in range(STEP_COUNT):
        progress(index / STEP_COUNT)
        with torch.enable_grad():
            variable = x.clone().requires_grad_()
            (gradient,) = torch.autograd.grad(compute_costs(variable).sum(), variable)
        mean = mean.lerp(gradient, 0.3)
        variance = variance.lerp(gradient**2, max(0.1, 1 / (index + 1)))
        x = x - step * mean / (variance.sqrt() + 1e-8)
    return x
