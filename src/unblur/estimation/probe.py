"""One small patch of an image, on which a hypothesis is tested by restoring it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unblur.core.filters import compute_gradient, compute_local_mean
from unblur.estimation.patches import NormalizedPatches
from unblur.operators.problem import Problem, build_problem


@dataclass(frozen=True)
class ProbePatch:
    """1×C×H×W normalized values, with their 1×1×H×W missing mask and white level."""

    y: Tensor
    missing: Tensor | None
    white_level: float | None

    @classmethod
    def from_patches(cls, patches: NormalizedPatches) -> "ProbePatch":
        """The patch with the most gradient energy."""
        luminance, missing = patches.x.mean(1, keepdim=True), patches.missing
        gradient = compute_gradient(compute_local_mean(luminance, 5))[..., :-1, :-1]
        index = int(gradient.square().sum((0, 2, 3, 4)).argmax())
        return cls(
            patches.x[index, None],
            None if missing is None else missing[index, None].any(1, keepdim=True),
            patches.white_level,
        )

    def build_problem(
        self, psf: Tensor, gamma: float, sigma: float, device: torch.device
    ) -> Problem:
        """The luminance's deconvolution problem on ``device``, with white noise of ``sigma``."""
        return build_problem(
            self.y.mean(1, keepdim=True).to(device),
            psf.to(device),
            sigma,
            gamma=gamma,
            missing=None if self.missing is None else self.missing.to(device),
            white_level=self.white_level,
        )
