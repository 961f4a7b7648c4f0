"""Denoising a sharp photograph in one pass, with a network that is trained on camera noise.

Demosaicing correlates that noise and colours it, so a prior for white noise keeps it as texture.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from unblur.operators.problem import Problem
from unblur.priors.network import DENOISER_STAGE, UNet, apply_preconditioning, to_error_factor
from unblur.solvers.base import Estimate
from unblur.solvers.unrolled import build_context, describe_problem

CAMERA_DENOISER_PATH = Path(__file__).parents[1] / "priors" / "camera_noise.safetensors"


@dataclass(frozen=True)
class CameraNoiseSolver:
    """For a problem without blur or missing pixels. ``is_grey`` is as in ``UNet``."""

    network: UNet
    is_grey: Tensor | None = None

    @property
    def step_count(self) -> int:
        return 1

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        y = problem.measurement
        level = problem.noise_levels[:, 1:].square().mean(1).sqrt().view(-1, 1, 1, 1)
        context = build_context(describe_problem(problem), 0, 0)
        output, logits, _ = self.network.run_stage(
            DENOISER_STAGE, y, level, context=context, is_grey=self.is_grey
        )
        assert logits is not None
        std = 0.2 * level**0.7 * to_error_factor(logits)
        yield Estimate(apply_preconditioning(y, level, output), std.expand_as(y))
