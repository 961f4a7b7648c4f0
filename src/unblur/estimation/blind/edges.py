"""An initial PSF, by alternating with an L0-sparse edge image (Xu, Zheng and Jia 2013)."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.filters import compute_divergence, compute_gradient
from unblur.core.fourier import fft, get_laplacian_spectrum, ifft
from unblur.core.gamma import CAMERA_GAMMA, to_linear
from unblur.estimation.blind.fit import PsfLeastSquares
from unblur.estimation.blind.progress import ProgressCallback, ignore_progress
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.support import threshold_psf
from unblur.operators.canvas import Canvas
from unblur.operators.convolution import Convolution

STEPS_PER_LEVEL = 6
# Sizes and counts. The small levels decide the PSF's shape.
ITERATION_COUNT_BY_SIZE = (199, 200, 300, 420), (12, 6, 6, 4)
MAX_SPARSITY_PENALTY, MIN_SPARSITY_PENALTY, PENALTY_DECAY = 1e-2, 1e-3, 1.08
SPLITTING_ITERATIONS = 7


@dataclass(frozen=True)
class EdgeStrategy:
    """One preprocessing of the image. Each fails on different images, so all are run."""

    target_contrast: float  # RMS gradient at a coarse scale; a lower one keeps fewer edges
    excludes_clipped: bool = False
    has_sparse_intensity: bool = False  # lights on a dark background (Pan et al. 2014)

    def get_values(self, level: PyramidLevel) -> Tensor:
        return to_linear(level.y, CAMERA_GAMMA if self.has_sparse_intensity else 1)

    def compute_gain(self, level: PyramidLevel) -> float:
        """The factor that gives the values of ``level`` the target contrast."""
        coarse = F.avg_pool2d(self.get_values(level), max(1, min(level.y.shape[2:]) // 45))
        contrast = float(compute_gradient(coarse)[..., :-1, :-1].square().mean().sqrt())
        return self.target_contrast / (contrast + 1e-6)


EDGE_STRATEGIES = (
    EdgeStrategy(0.1, excludes_clipped=True),
    EdgeStrategy(0.06),
    EdgeStrategy(0.045, has_sparse_intensity=True),
)


def estimate_salient_edges(
    y: Tensor, operator: Convolution, sparsity_penalty: float, background: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Minimise ``|A x - y|² + sparsity_penalty * |∇x|₀`` by half-quadratic splitting.

    ``y`` is 1×1×H×W on the canvas. With ``background``, pixels above that value are penalised too.
    Returns ``x`` and its thresholded gradient, 2×1×1×H×W.
    """
    data_rhs, x = fft(y) * operator.otf.conj(), y
    regularizer = get_laplacian_spectrum(operator.shape, y.device) + (background is not None)
    for iteration in range(1, SPLITTING_ITERATIONS + 1):
        weight, squared_threshold = sparsity_penalty * 2**iteration, 0.5**iteration
        edges = compute_gradient(x)
        edges *= edges.square().sum(0) > squared_threshold
        if iteration < SPLITTING_ITERATIONS:
            rhs = -compute_divergence(edges)
            if background is not None:
                rhs += torch.where(x > background + squared_threshold**0.5, x, background)
            inverse = 1 / (operator.otf_power + weight * regularizer)
            x = ifft((data_rhs + weight * fft(rhs)) * inverse, operator.shape)
    return x, edges


def fit_psf_to_edges(
    level: PyramidLevel,
    strategy: EdgeStrategy,
    gain: float,
    psf: Tensor,
    completed_levels: int,
    progress: ProgressCallback = ignore_progress,
) -> Tensor:
    """Update the h×w ``psf`` on one level. With more ``completed_levels``, weaker edges count."""
    y, x = gain * strategy.get_values(level), None
    valid_mask = level.valid_mask if strategy.excludes_clipped else level.observed_mask
    background = y.median() if strategy.has_sparse_intensity else None
    canvas = Canvas.for_frame(y.shape[2:], psf.shape)
    extended, margin_mask = canvas.extend(y), canvas.pad(torch.zeros_like(y), 1.0)
    interior_mask = canvas.pad(F.pad(valid_mask[..., 2:-2, 2:-2], [2] * 4))
    iteration_count = round(float(np.interp(y.numel() ** 0.5, *ITERATION_COUNT_BY_SIZE)))
    for iteration in range(iteration_count):
        progress(iteration / iteration_count)
        step = int((completed_levels + iteration / iteration_count) * STEPS_PER_LEVEL)
        penalty = max(MAX_SPARSITY_PENALTY / PENALTY_DECAY**step, MIN_SPARSITY_PENALTY)
        operator = Convolution.from_psf(psf, canvas.shape)
        completed = extended.lerp(operator.apply_forward(extended if x is None else x), margin_mask)
        x, edges = estimate_salient_edges(completed, operator, penalty, background)
        spectrum = fft(edges)
        residual = compute_gradient(completed) - ifft(spectrum * operator.otf, canvas.shape)
        objective = PsfLeastSquares(psf, spectrum, fft(residual * interior_mask), canvas.shape)
        psf = threshold_psf(objective.solve_nonnegative(ridge=0.1), 0.05, 0.03)
    return psf
