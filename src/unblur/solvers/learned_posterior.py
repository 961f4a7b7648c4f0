"""Uncertainty from the network's error head, and detail from its learned posterior sampler."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from unblur.core.fourier import BAND_CENTRES, fft, ifft, interpolate_bands
from unblur.operators.problem import Problem
from unblur.priors.diffusion import draw_noise_like
from unblur.priors.network import SAMPLER_STAGE, SOLVER_STEP_COUNT, UNet, to_error_factor
from unblur.solvers.base import Estimate
from unblur.solvers.fringes import remove_fringes
from unblur.solvers.unrolled import (
    UnrolledEstimate,
    UnrolledSolver,
    build_context,
    compute_mask_plane,
    describe_problem,
)

SAMPLER_LEVELS = (1.5, 0.6)  # of each step's noise, relative to the predicted error
SAMPLER_STAGE_CODE = (2, 0)


@dataclass(frozen=True)
class LearnedPosteriorSolver:
    """The unrolled solver, then ``detail`` times a sample's deviation from its estimate.

    ``network`` needs an error head, and for a non-zero ``detail`` a sampler.
    """

    network: UNet
    detail: float
    uncertainty: bool
    generator: torch.Generator

    @property
    def step_count(self) -> int:
        return SOLVER_STEP_COUNT + 1

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        for estimate in UnrolledSolver(self.network).iterate(problem):
            yield estimate
        image, std = estimate.image, predict_error_std(problem, estimate)
        if self.detail and self.network.sampler is not None:
            posterior = ErrorPosterior(self.network.sampler, problem, estimate)
            deviation = std * posterior.draw_sample(draw_noise_like(std, self.generator))
            drift = problem.canvas.crop(deviation).mean((2, 3), keepdim=True)
            image = image + self.detail * (deviation - drift)
        uncertainty = std.expand_as(image) if self.uncertainty else None
        yield Estimate(remove_fringes(problem, image), uncertainty)


def get_typical_error_std(problem: Problem) -> Tensor:
    """The solver's RMS error on an average image, N×1×1×1."""
    return 0.1 * problem.sigma**0.3


def predict_error_std(problem: Problem, estimate: UnrolledEstimate) -> Tensor:
    """The RMS error of the solver's last ``estimate`` at each pixel, N×1×H×W."""
    if estimate.logits is None:
        raise ValueError("estimate has no logits: the network has no error head")
    return get_typical_error_std(problem) * to_error_factor(estimate.logits)


@dataclass(frozen=True)
class ErrorPosterior:
    """A diffusion model of the luminance error of ``estimate``, N×1×H×W.

    The error is in units of ``predict_error_std``, so flat regions receive almost no noise.
    """

    network: UNet
    problem: Problem
    estimate: UnrolledEstimate
    is_grey: Tensor | None = None

    def denoise_error(self, noisy: Tensor, level: Tensor) -> Tensor:
        """The expected error, given the error plus white noise of ``level``, N×1×1×1.

        A linear data step first removes the frequencies that the measurement determines.
        """
        problem, shape = self.problem, self.problem.canvas.shape
        typical_std, total_std = get_typical_error_std(problem), (level**2 + 1).sqrt()
        output_scale = level / total_std
        log_variances = 2 * problem.noise_levels[:, : len(BAND_CENTRES)].log()
        precision = problem.operator.otf_power / interpolate_bands(log_variances, shape)
        response = 1 / (1 + (typical_std * output_scale) ** 2 * precision)
        consistent = ifft(fft(noisy) * response, shape) / total_std
        log_std = (predict_error_std(problem, self.estimate) / typical_std).log()
        output = self.network.run_stage(
            SAMPLER_STAGE,
            self.estimate.image,
            typical_std,
            [consistent, compute_mask_plane(problem), log_std, noisy / total_std],
            context=build_context(describe_problem(problem), *SAMPLER_STAGE_CODE),
            state=self.estimate.state,
            is_grey=self.is_grey,
            embedded_sigma=0.1 * level,
        )
        return consistent / total_std + output_scale * output.image.mean(1, keepdim=True)

    def draw_sample(self, noise: Tensor) -> Tensor:
        """Run DDIM through ``SAMPLER_LEVELS`` from unit-variance ``noise``."""
        x = SAMPLER_LEVELS[0] * noise
        for level, next_level in zip(SAMPLER_LEVELS, [*SAMPLER_LEVELS[1:], 0], strict=True):
            denoised = self.denoise_error(x, torch.full_like(self.problem.sigma, level))
            x = denoised.lerp(x, next_level / level)
        return x
