"""Detail and uncertainty for any denoiser, by reverse diffusion from the posterior mean."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unblur.core.filters import compute_local_mean
from unblur.core.gamma import to_linear
from unblur.operators.problem import Problem
from unblur.priors import Denoiser
from unblur.priors.diffusion import draw_noise_like
from unblur.solvers.base import Estimate, Solver
from unblur.solvers.data_step import DataStep
from unblur.solvers.texture import draw_textures

DETAIL_STEPS = 6
SAMPLE_COUNT, SAMPLE_STEPS = 8, 2
DETAIL_LEVEL, SAMPLE_LEVEL = 0.024, 0.25  # of the injected noise, at a measurement noise of 0.1
UNSHARP_AMOUNT = 0.086
ORIENTED_NOISE_FRACTION = 0.63  # of the injected level
LEVEL_MARGIN = 0.029  # relative excess of the denoiser's level; without it, blotches remain
# Added last, because the denoiser removes texture of such low amplitude.
ORIENTED_AMPLITUDE, GRAIN_AMPLITUDE = 0.006, 0.0042


@dataclass(frozen=True)
class PosteriorSolver:
    """Runs ``solver`` for the posterior mean, then samples detail and uncertainty around it."""

    solver: Solver
    denoiser: Denoiser
    detail: float
    uncertainty: bool
    generator: torch.Generator

    @property
    def step_count(self) -> int:
        sampling_steps = DETAIL_STEPS * bool(self.detail) + SAMPLE_COUNT * self.uncertainty
        return self.solver.step_count + sampling_steps

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        for estimate in self.solver.iterate(problem):
            yield estimate
        image = posterior_mean = estimate.image
        if self.detail:
            for image in self._sample_detail(problem, posterior_mean):
                yield Estimate(image, estimate.uncertainty)
        if self.uncertainty:
            for uncertainty in self._estimate_uncertainty(problem, posterior_mean):
                yield Estimate(image, uncertainty)

    def _sample_detail(self, problem: Problem, mean: Tensor) -> Iterator[Tensor]:
        """One reverse diffusion that keeps each channel's mean, so colours cannot drift."""
        strength = float(problem.sigma) / 0.1
        gain = min(1, strength**0.5)  # more would show as halos
        levels = (strength**0.5 * np.geomspace(DETAIL_LEVEL, 0.002, DETAIL_STEPS)).tolist()
        # The denoiser adds little to a smooth image, so it is seeded with edges and texture.
        oriented, grain = draw_textures(mean, self.generator)
        size = 2 * round(2 * strength**0.4) + 1
        high_pass = mean - compute_local_mean(compute_local_mean(mean, size), size)
        noise = draw_noise_like(mean, self.generator) + ORIENTED_NOISE_FRACTION * oriented
        noisy = mean + UNSHARP_AMOUNT * gain * high_pass + levels[0] * noise
        edges = mean - compute_local_mean(mean, 3)
        texture = ORIENTED_AMPLITUDE * oriented + GRAIN_AMPLITUDE * grain / max(1, strength**0.3)
        for x in self._reverse_diffusion(problem, mean, noisy, levels, 1 + LEVEL_MARGIN):
            # Restore weak edges that the denoiser removed, unless noise made them unreliable.
            change = x - mean
            projection, energy = (
                compute_local_mean((v * edges).sum(1, keepdim=True), 9) for v in (change, edges)
            )
            change -= edges * projection.clamp(max=0) / (energy + 3e-7) / max(1, strength)
            change += gain * texture
            drift = problem.canvas.crop(change).mean((2, 3), keepdim=True)
            yield mean + self.detail * (change - drift)

    def _estimate_uncertainty(self, problem: Problem, mean: Tensor) -> Iterator[Tensor]:
        """The RMS deviation of samples from ``mean``, pooled over 5×5 pixels."""
        first_level = SAMPLE_LEVEL * (float(problem.sigma) / 0.1) ** 0.5
        levels = (first_level * np.geomspace(1, 0.5, SAMPLE_STEPS)).tolist()
        total = torch.zeros_like(mean)
        for count in range(1, SAMPLE_COUNT + 1):
            noisy = mean + first_level * draw_noise_like(mean, self.generator)
            *_, x = self._reverse_diffusion(problem, mean, noisy, levels)
            total += (x - mean).square()
            yield compute_local_mean(total / count, 5).sqrt()

    def _reverse_diffusion(
        self, problem: Problem, mean: Tensor, noisy: Tensor, levels: list[float], margin: float = 1
    ) -> Iterator[Tensor]:
        """DDIM with a data step after each denoising.

        The blurred ``mean`` replaces the measurement, whose noise would add to the injected noise.
        """
        blurred = problem.operator.apply_forward(to_linear(mean, problem.gamma))
        frame = to_linear(problem.canvas.crop(blurred), 1 / problem.gamma)
        data_step = DataStep(problem.with_measurement(frame))
        for level, next_level in zip(levels, [*levels[1:], 0], strict=True):
            denoised = self.denoiser(noisy, margin * level)
            x = data_step.solve(denoised, (float(problem.sigma) / level) ** 2, cg_iterations=1)
            noisy = x + next_level / level * (noisy - denoised)
            yield x
