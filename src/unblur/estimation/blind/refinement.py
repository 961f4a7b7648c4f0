"""Refining a PSF by expectation-maximisation, with the network as the scene's prior."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from unblur.core.fourier import compute_otf, fft, get_laplacian_spectrum, ifft
from unblur.core.gamma import to_linear
from unblur.estimation.blind.fit import PsfLeastSquares
from unblur.estimation.blind.progress import ProgressCallback, ignore_progress
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.support import recentre_psf, rescale_psf, threshold_psf
from unblur.operators.problem import Problem, build_problem
from unblur.priors import Denoiser
from unblur.solvers.data_step import DataStep

# The denoiser's first and last noise level in each of the two passes.
COARSE_SIGMA_RANGE, FINE_SIGMA_RANGE = (0.15, 0.066), (0.056, 0.026)
ITERATION_COUNT = 6
MOMENTUM = 0.6  # halves the iterations that are needed
MODEL_ERROR = 0.008  # assumed standard deviation, mostly due to the PSF
NIGHT_MODEL_ERROR = 0.014
POSTERIOR_VARIANCE_WEIGHT = 0.18
SPARSITY_WEIGHT = 4e-8  # for an image of 256×256 pixels


@dataclass(frozen=True)
class PsfRefiner:
    """Refines PSFs on ``level``, within ``max_radius`` of their centre."""

    level: PyramidLevel
    max_radius: int
    denoiser: Denoiser
    device: torch.device  # of the denoiser; everything else runs on the CPU
    model_error: float = MODEL_ERROR

    def refine_psf(
        self,
        psf: Tensor,
        gamma: float,
        sigma_range: tuple[float, float],
        progress: ProgressCallback = ignore_progress,
    ) -> Tensor:
        """The refined h×w PSF."""
        y = self.level.y
        white_level = self.level.white_level if self.level.has_clipped_pixels else None
        # Subpixel centring smooths a PSF, so it precedes the iterations that sharpen it.
        psf = threshold_psf(rescale_psf(psf, 1, recentre=True), 0.01)
        psf = recentre_psf(psf, 3, self.max_radius)
        z, previous = build_problem(y, psf, self.model_error).measurement, None
        for iteration, sigma in enumerate(np.geomspace(*sigma_range, ITERATION_COUNT).tolist()):
            problem = build_problem(y, psf, self.model_error, gamma=gamma, white_level=white_level)
            data_step = DataStep(problem)
            for _ in range(1 if iteration else 2):
                progress(iteration / ITERATION_COUNT)
                x = data_step.solve(z, 0.25 * (self.model_error / sigma) ** 2, cg_iterations=2)
                z = self.denoiser(x.to(self.device), sigma).to(y.device)
            psf = fitted = self._update_psf(problem, psf, to_linear(z, gamma), sigma)
            if previous is not None:
                psf = fitted + MOMENTUM * (fitted - previous)
            psf, previous = threshold_psf(psf, 0.006, 0.01), fitted
        return threshold_psf(fitted, 0.006, 0.01)

    def _update_psf(self, problem: Problem, psf: Tensor, scene: Tensor, sigma: float) -> Tensor:
        """The maximisation step, for a linear ``scene`` on the canvas, denoised at ``sigma``."""
        shape, variance_ratio = problem.canvas.shape, (self.model_error / sigma) ** 2
        spectrum, otf_power = fft(scene), problem.operator.otf_power[0, 0]
        residual = problem.linear_measurement - ifft(spectrum * compute_otf(psf, shape), shape)
        residual *= problem.canvas.pad(self.level.valid_mask)
        high_pass = get_laplacian_spectrum(shape, scene.device).clamp(max=0.1)
        weight = high_pass / (otf_power + 0.3 * variance_ratio)
        # The scene's posterior variance. Without it, the estimate is biased towards no blur.
        variance = POSTERIOR_VARIANCE_WEIGHT * sigma**2 / (1 + otf_power / variance_ratio)
        penalty = variance * scene.numel() * weight
        objective = PsfLeastSquares(psf, spectrum, fft(residual), shape, weight, penalty)
        # A reweighted L1 norm removes the speckle that the image leaves undetermined.
        envelope = torch.from_numpy(ndimage.gaussian_filter(psf.numpy(), 0.7))
        sparsity = SPARSITY_WEIGHT * 256 / scene.numel() ** 0.5 / (envelope + 0.02 * envelope.max())
        return threshold_psf(objective.solve_nonnegative(l1_weights=sparsity), 0)
