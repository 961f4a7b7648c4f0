"""Plug-and-play solvers, which accept any Gaussian denoiser as the prior."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from unblur.core.fourier import BAND_CENTRES, interpolate_bands
from unblur.operators.problem import Problem
from unblur.priors import Denoiser
from unblur.priors.diffusion import draw_noise_like
from unblur.solvers.base import Estimate
from unblur.solvers.data_step import DataStep

PRIOR_WEIGHT = 0.23  # DPIR's lambda (Zhang et al. 2021)
MIN_ADMM_STEPS = 8
# The paper's levels for noise 0.1 and for noise 0.5.
INJECTION_LEVELS = ((0.15, 0.1, 0.05), (0.5, 0.3, 0.1))


@dataclass(frozen=True)
class HqsSolver:
    """Half-quadratic splitting on DPIR's schedule of geometrically falling denoiser levels."""

    denoiser: Denoiser
    step_count: int = 8

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        sigma, z, data_step = float(problem.sigma), problem.measurement, DataStep(problem)
        band_levels = problem.noise_levels[:, : len(BAND_CENTRES)]
        for level in np.geomspace(max(2 * sigma, 49 / 255), sigma, self.step_count).tolist():
            log_penalty = (PRIOR_WEIGHT * (band_levels / level) ** 2).log()
            x = data_step.solve(z, interpolate_bands(log_penalty, problem.canvas.shape))
            z = self.denoiser(x, level)
            yield Estimate(z)


@dataclass(frozen=True)
class AdmmSolver:
    """``x ← prox(z - u)``, ``z ← D(x + u, level)``, ``u ← u + x - z``, with penalty ``rho``.

    With an ``injection_generator``, each data step sees the measurement plus noise of ``level``.
    """

    denoiser: Denoiser
    levels: Sequence[float]
    rho: float
    injection_generator: torch.Generator | None = None

    @property
    def step_count(self) -> int:
        return len(self.levels)

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        # The measurement is shifted by the PSF's centroid, which a few iterations do not undo.
        z = problem.operator.apply_adjoint(problem.measurement)
        u, data_step = torch.zeros(()), DataStep(problem)
        y = problem.canvas.crop(problem.measurement)
        for level in self.levels:
            if self.injection_generator is not None:
                noise = level * draw_noise_like(y, self.injection_generator)
                data_step = DataStep(problem.with_measurement(y + noise))
            x = data_step.solve(z - u, self.rho)
            z = self.denoiser(x + u, level)
            u = u + x - z
            yield Estimate(z)


def get_injection_levels(sigma: float) -> list[float]:
    """The paper's schedules, interpolated to the noise level ``sigma``."""
    return [
        float(np.interp(sigma, (0, 0.1, 0.5), (low / 4, low, high)))
        for low, high in zip(*INJECTION_LEVELS, strict=True)
    ]


def repeat_levels(levels: Sequence[float]) -> list[float]:
    """Stretch ``levels`` over at least ``MIN_ADMM_STEPS`` iterations."""
    count = max(MIN_ADMM_STEPS, len(levels))
    return [levels[step * len(levels) // count] for step in range(count)]


def add_dither(denoiser: Denoiser, generator: torch.Generator) -> Denoiser:
    """A blind denoiser infers its level from high-frequency noise, which the data step removes."""
    return lambda x, level: denoiser(x + 0.7 * level * draw_noise_like(x, generator), 1.2 * level)
