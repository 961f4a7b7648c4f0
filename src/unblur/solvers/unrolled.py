"""The default solver: half-quadratic splitting, trained end to end with its network."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from unblur.core.fourier import BAND_CENTRES, compute_band_means, interpolate_bands
from unblur.operators.problem import Problem
from unblur.priors.network import (
    DETAIL_STD,
    FIRST_SOLVER_STAGE,
    SOLVER_STEP_COUNT,
    UNet,
    apply_preconditioning,
)
from unblur.solvers.base import Estimate
from unblur.solvers.data_step import DataStep
from unblur.solvers.plug_and_play import PRIOR_WEIGHT


@dataclass(frozen=True, kw_only=True)
class UnrolledEstimate(Estimate):
    state: list[Tensor]  # the network's features
    logits: Tensor | None  # of the next step's confidence; after the last step, of the error's size


@dataclass(frozen=True)
class UnrolledSolver:
    """Alternates a data step with one of the network's solver stages.

    The network adjusts each step's denoiser level, momentum and penalty in four bands. If it reads
    the misfit, it also weights each pixel's residual in the next data step. ``is_grey`` is for
    batches that mix grey and RGB images; see ``UNet``.
    """

    network: UNet
    is_grey: Tensor | None = None

    @property
    def step_count(self) -> int:
        return SOLVER_STEP_COUNT

    def iterate(self, problem: Problem) -> Iterator[UnrolledEstimate]:
        network, sigma, data_step = self.network, problem.sigma, DataStep(problem)
        first_level, last_level = (2 * sigma).clamp(min=0.16), 1.2 * sigma + 0.004
        descriptor, mask_plane = describe_problem(problem), compute_mask_plane(problem)
        z = anchor = problem.measurement
        state: list[Tensor] = []
        logits = None
        for step in range(self.step_count):
            progress = step / (self.step_count - 1)
            context = build_context(descriptor, 2 * progress - 1, 1 + (step == 0))
            offsets = network.schedule(context).split([1, 1, len(BAND_CENTRES)], 1)
            level_offset, momentum, penalty_offset = offsets
            level = first_level * (last_level / first_level) ** progress
            ratios = problem.noise_levels[:, : len(BAND_CENTRES)] / level.view(-1, 1)
            log_penalty = ((PRIOR_WEIGHT * ratios**2).log() + 2 * penalty_offset).clamp(-12, 5)
            if step:
                anchor = z + momentum.view(-1, 1, 1, 1) * (z - anchor)
            penalty = interpolate_bands(log_penalty, problem.canvas.shape)
            confidence = None
            if network.is_outlier_robust and logits is not None:
                confidence = 2 * (logits / 4).sigmoid()
            x = data_step.solve(anchor, penalty, confidence=confidence)

            level = level * level_offset.exp().view(-1, 1, 1, 1)
            scale = (level**2 + DETAIL_STD**2).sqrt()
            conditioning = [(x - z) / scale, mask_plane]
            if network.is_outlier_robust:
                misfit = data_step.compute_misfit() / sigma
                conditioning += [(problem.measurement - x) / scale, _compute_asinh(misfit) / 2]
            output, logits, state = network.run_stage(
                FIRST_SOLVER_STAGE + step,
                x,
                level,
                conditioning,
                context=context,
                state=state,
                is_grey=self.is_grey,
            )
            anchor, z = z, apply_preconditioning(x, level, output)
            yield UnrolledEstimate(z, state=state, logits=logits)


def _compute_asinh(x: Tensor) -> Tensor:
    """``Tensor.asinh`` is not vectorized on the CPU, and takes five times as long."""
    return (x.abs() + (x * x + 1).sqrt()).log().copysign(x)


def describe_problem(problem: Problem) -> Tensor:
    """N×10 conditioning values: the noise levels, the blur's passband and the gamma."""
    sigma = problem.sigma.view(-1, 1)
    passband = compute_band_means(problem.operator.otf_power[:, 0], problem.canvas.shape)[:, 1:]
    columns = [
        (sigma.log() + 3.5) / 1.5,
        (problem.noise_levels / sigma).log(),
        (passband.expand(len(sigma), -1) + 1e-5).log() / 3 + 1,
        (torch.zeros_like(problem.sigma) + problem.gamma - 1).view(-1, 1),
    ]
    return torch.cat(columns, 1)


def build_context(descriptor: Tensor, *stage_code: float) -> Tensor:
    """Append the two values that identify a stage to the result of ``describe_problem``."""
    columns = [torch.full_like(descriptor[:, :1], value) for value in stage_code]
    return torch.cat([descriptor, *columns], 1)


def compute_mask_plane(problem: Problem) -> Tensor:
    """N×1×H×W: 1 where unobserved, and -1 where clipped."""
    plane = problem.unobserved_mask.mean(1, keepdim=True)
    if problem.clipped_mask is None:
        return plane
    return plane - problem.clipped_mask.mean(1, keepdim=True)
