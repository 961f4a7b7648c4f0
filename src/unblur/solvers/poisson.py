"""Photometric deconvolution: non-negative sources of any size on a smooth background.

The sources are points and Gaussians. They maximise the likelihood under shot and read noise, less
a penalty that excludes whatever a matched filter would not detect. A last step returns the flux of
the residual to the scene, so that flux is conserved locally.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.filters import compute_gradient, compute_local_max, compute_window_sums
from unblur.core.fourier import fft, ifft
from unblur.operators.problem import Problem
from unblur.solvers.base import Estimate
from unblur.solvers.poisson_basis import MultiscaleBasis
from unblur.solvers.poisson_noise import PhotonNoise
from unblur.solvers.poisson_uncertainty import estimate_uncertainty

# For points, then for each Gaussian. Falling thresholds keep extended light out of the points.
THRESHOLDS = (4.2, 4.6, 3.5, 2, 1, 0)  # matched-filter S/N
INITIAL_FRACTIONS = (0.3, 0.05, 0.05, 0.2, 0.2, 0.2)  # of the light above the background
STEP_COUNT, ITERATIONS_PER_STEP = 16, 5  # weights and penalties are updated once in each step
FIRST_DEBIASED_STEP = 6  # until then the problem is convex, and selects each source's scale
AVERAGED_STEP_COUNT = 5  # the last iterates oscillate about the solution
MAX_NEIGHBOUR_GAIN = 2  # of a coefficient's significance over that of its brightest neighbour
FIRST_BROAD_SCALE, EDGE_PENALTY = 3, 0.1  # of those scales' change over one PSF width
MAX_LOG_CHANGE = 0.7  # of a coefficient, by momentum
MIN_SOURCE_LEVEL = 0.3  # in sky deviations; damps the steps of coefficients near zero
BACKGROUND_CELL_SIZE, BACKGROUND_CELL_COUNT = 5, 7  # in PSF widths; cells across an erosion
PEAK_SIGMA = 2  # in PSF widths; broader light starts in the Gaussians alone
FLUX_SIGMA = 1  # in PSF widths, over which the residual's flux is spread
FLUX_PEDESTAL = 5  # in sky deviations; sets the background's share of that flux


@dataclass(frozen=True)
class PoissonSolver:
    """Preconditioned gradient ascent with momentum, on the logarithms of the coefficients."""

    noise: PhotonNoise
    variance: Tensor | None = None  # measured, on the frame
    smooth: float = 1.0  # scales THRESHOLDS
    uncertainty: bool = False
    step_count: int = STEP_COUNT

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        y, operator, canvas = problem.measurement, problem.operator, problem.canvas
        basis, sigma = MultiscaleBasis.from_operator(operator), self.noise.sky_variance.to(y).sqrt()
        measured_variance = None if self.variance is None else canvas.extend(self.variance)
        # Data with values below the black level have had a sky subtracted, or have read noise.
        is_positive = y.amin((2, 3), keepdim=True) >= self.noise.black_level - 1e-3 * sigma
        black = torch.where(is_positive, self.noise.black_level, -torch.inf)
        envelope = canvas.extend(estimate_lower_envelope(canvas.crop(y), basis.psf_width))
        background = (envelope - sigma).maximum(black)
        target = y - operator.apply_forward(background)

        def backproject(values: Tensor) -> list[Tensor]:
            return basis.analyze_image(operator.apply_adjoint(values))

        def compute_residual(predicted: Tensor) -> Tensor:
            residual, clipped = target - predicted, problem.clipped_mask
            return residual if clipped is None else residual - clipped * residual.clamp(max=0)

        min_level, observed = MIN_SOURCE_LEVEL * sigma, 1 - problem.unobserved_mask
        peaks = target - basis.smooth_image(target, PEAK_SIGMA)
        initial = zip(INITIAL_FRACTIONS, [peaks, *basis.analyze_image(target)[1:]], strict=True)
        coefficients = [fraction * mean.maximum(min_level) for fraction, mean in initial]
        velocities, averages = ([torch.zeros_like(c) for c in coefficients] for _ in range(2))
        for iteration in range(ITERATIONS_PER_STEP * self.step_count):
            step, phase = divmod(iteration, ITERATIONS_PER_STEP)
            sources = basis.synthesize_extended(coefficients[1:]).add_(coefficients[0])
            predicted = operator.apply_forward(sources)
            if phase == 0 and step:
                yield Estimate(background + sources)
            if phase == 0 or not step:
                variance = self.noise.compute_variance(y - target + predicted, measured_variance)
                weight = observed / variance
                if problem.clipped_mask is not None:  # a lower bound that holds has no curvature
                    weight *= 1 - problem.clipped_mask * (predicted > target)
                # The floor keeps coefficients that no pixel observes where they are.
                min_weight = 1e-3 / variance.mean((2, 3), keepdim=True).maximum(100 * sigma**2)
                mean_weights = [w.maximum(min_weight) for w in backproject(weight)]
                penalties = self._compute_penalties(basis, coefficients, mean_weights, step)
                curvatures = backproject(weight * (predicted.relu() + min_level))
                rates = [
                    1 / (curvature.relu() + penalty + 100 * min_weight * sigma)
                    for curvature, penalty in zip(curvatures, penalties, strict=True)
                ]
            gradients = backproject(weight * compute_residual(predicted))
            momentum = iteration / (iteration + 3)
            for c, velocity, gradient, penalty, rate in zip(
                coefficients, velocities, gradients, penalties, rates, strict=True
            ):
                change = gradient.sub_(penalty).mul_(rate).clamp_(-0.7, 2).add_(1).log_()
                velocity.mul_(momentum).add_(change).clamp_(-MAX_LOG_CHANGE, MAX_LOG_CHANGE)
                c.mul_(change.add_(velocity, alpha=momentum).exp_()).clamp_(min=1e-6 * sigma)
            if step >= self.step_count - AVERAGED_STEP_COUNT:
                for average, c in zip(averages, coefficients, strict=True):
                    average.add_(c, alpha=1 / (AVERAGED_STEP_COUNT * ITERATIONS_PER_STEP))

        sources = averages[0] + basis.synthesize_extended(averages[1:]).relu()
        residual = compute_residual(operator.apply_forward(sources))
        base = (background - FLUX_PEDESTAL * sigma).maximum(black)
        x = base + add_residual_flux(problem, sources + (background - base), residual, basis)
        std = None
        if self.uncertainty:
            fine = [c * (n < FIRST_BROAD_SCALE) for n, c in enumerate(averages[1:], 1)]
            unresolved = residual + operator.apply_forward(basis.synthesize_extended(fine))
            matched = operator.apply_adjoint(weight * unresolved)
            correction = x - background - sources
            std = estimate_uncertainty(basis, averages, mean_weights, correction, matched)
        yield Estimate(x, std)

    def _compute_penalties(
        self, basis: MultiscaleBasis, coefficients: list[Tensor], weights: list[Tensor], step: int
    ) -> list[Tensor]:
        """The L1 weights: each threshold times the noise of its matched filter's gradient.

        They later vanish for significant sources, whose flux they would bias.
        """
        penalties = []
        broad = [c * (n >= FIRST_BROAD_SCALE) for n, c in enumerate(coefficients[1:], 1)]
        edges = torch.hypot(*compute_gradient(basis.synthesize_extended(broad)))
        for scale, c, weight, threshold in zip(
            basis.scales, coefficients, weights, THRESHOLDS, strict=True
        ):
            penalty = (scale.energy * weight).sqrt_().mul_(self.smooth * threshold)
            if not scale.sigma:  # points would otherwise fit the ringing at sharp edges
                penalty += EDGE_PENALTY * basis.psf_width * edges * weight
            if threshold and step >= FIRST_DEBIASED_STEP:
                # Without the second bound, noise beside a bright source would count as significant.
                bound = MAX_NEIGHBOUR_GAIN * scale.energy * scale.cell_area
                signal = ifft(fft(c) * scale.power, scale.shape).minimum(
                    bound * compute_local_max(c, 3)
                )
                penalty /= 1 + (signal * weight / penalty).square()
            penalties.append(penalty)
        return penalties


def estimate_lower_envelope(y: Tensor, psf_width: float) -> Tensor:
    """A smooth surface below the local means of N×C×H×W ``y``."""
    size = round(BACKGROUND_CELL_SIZE * psf_width)
    cells = F.avg_pool2d(y, [min(size, length) for length in y.shape[2:]], ceil_mode=True)
    cells = -compute_local_max(-cells, BACKGROUND_CELL_COUNT)
    for _ in range(BACKGROUND_CELL_COUNT // 2):
        cells = compute_window_sums(F.pad(cells, [1] * 4, "replicate"), 3) / 9
    envelope: Tensor = F.interpolate(cells, y.shape[2:], mode="bicubic")
    return envelope


def add_residual_flux(
    problem: Problem, x: Tensor, residual: Tensor, basis: MultiscaleBasis
) -> Tensor:
    """One Richardson-Lucy step on smoothed data, which gives non-negative ``x`` their flux."""
    observed, operator = 1 - problem.unobserved_mask, problem.operator
    smooth_image = partial(basis.smooth_image, sigma=FLUX_SIGMA)
    predicted = smooth_image(observed * operator.apply_forward(x))
    min_level = 1e-3 * x.mean((2, 3), keepdim=True)  # bounds the ratio in holes and margins
    ratio = smooth_image(observed * residual) / predicted.maximum(min_level)
    return x * (1 + operator.apply_adjoint(smooth_image(ratio))).relu()
