"""Deconvolving a volume: Richardson-Lucy steps with momentum, alternating with a 3-D network."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from unblur.core.fourier import compute_power
from unblur.operators.volume import VolumeBlur
from unblur.priors.volume import NetworkInput, VolumeNetwork, merge_blocks

WARMUP_ITERATION_COUNT, STAGE_ITERATION_COUNT, MAX_REFINEMENT_COUNT = 4, 8, 40
STAGE_COUNT_RANGE, TRAINED_STAGE_COUNT = (3, 10), 5
# The network's errors are not symmetric, so they cancel between stages that see mirror images.
MIRRORED_AXES = ((), (0, 1, 2), (0,), (1, 2), (1,), (0, 2), (2,), (0, 1))
NETWORK_WEIGHT = 0.7  # of its output, against the data steps' result
HELD_OUT_FRACTION = 0.1
MAX_MISFIT = 4  # reduced chi-square, above which no voxel is held out
MIN_IMPROVEMENT, MIN_EXCESS_IMPROVEMENT = 1e-3, 0.01  # of the held-out error, in each iteration
MAX_STALLED_COUNT = 5
WARMUP_MOMENTUM, MOMENTUM, REFINEMENT_MOMENTUM = 0.6, 0.9, 0.94
TAPER_LENGTHS = (6, 8, 8)  # from an open face, over which the warmup's sharpening sets in
GAIN_RANGE = (0.3, 3.0)  # of one multiplicative update
MIN_SENSITIVITY = 0.01
MIN_VALUE = 1e-4  # of the mean signal; a multiplicative update cannot leave zero
WIENER_WEIGHT = 0.1  # times the relative noise variance
INITIAL_WIENER_WEIGHT = 0.005  # times the relative noise
MIN_INITIAL_FRACTION, MIN_INITIAL_VALUE = 0.4, 0.02  # of each measured value, and of their mean
WIENER_RANGE = (3e-5, 0.05)


@dataclass(frozen=True)
class VolumeProblem:
    """``y = psf * x + noise`` with ``x >= 0``, in units where ``y`` averages about 1.

    The noise variance is ``slope * (psf * x) + intercept``, and ``intercept`` is positive.
    """

    y: Tensor  # Z×Y×X, finite
    psf: Tensor
    slope: float
    intercept: float
    periodic: tuple[bool, ...] = (False, False, False)
    missing: Tensor | None = None
    clipped: Tensor | None = None  # where ``y`` is a lower bound


class VolumeSolver:
    """Holds the object ``x`` on the padded grid, whose padding models light from outside."""

    def __init__(self, problem: VolumeProblem) -> None:
        self.problem = problem
        self.blur = VolumeBlur(problem.psf, problem.y.shape, problem.periodic)
        is_valid = torch.ones_like(problem.y) if problem.missing is None else ~problem.missing
        weight = is_valid.to(problem.y)
        self.sensitivity = self.blur.apply_adjoint(weight).clamp_(min=MIN_SENSITIVITY)
        level = float((problem.y * weight).sum() / weight.sum())
        self.x = torch.full_like(self.sensitivity, max(level, MIN_VALUE))
        # The shifted Poisson model, with the shift bounded since a large one slows convergence.
        self.shift = min(problem.intercept / max(problem.slope, 1e-30), 2 * problem.intercept**0.5)
        self.shift += MIN_VALUE
        variance = problem.slope + problem.intercept
        self.wiener_floor = min(max(WIENER_WEIGHT * variance, WIENER_RANGE[0]), WIENER_RANGE[1])
        # A wider PSF converges more slowly, and less noise lets the iteration go further.
        difficulty = -math.log10(variance * float(problem.psf.square().sum()))
        low, high = STAGE_COUNT_RANGE
        self.stage, self.stage_count = 0, min(max(round(2.2 * difficulty - 3.5), low), high)
        self._velocity = torch.zeros_like(self.x)
        self._wiener_residual = torch.empty(0)

    @property
    def estimate(self) -> Tensor:
        """A view of the observed part of ``x``."""
        return self.x[self.blur.window]

    @property
    def max_step_count(self) -> int:
        stage_step_count = self.stage_count * (STAGE_ITERATION_COUNT + 1)
        return WARMUP_ITERATION_COUNT + stage_step_count + MAX_REFINEMENT_COUNT + 2

    def iterate(self, network: VolumeNetwork) -> Iterator[Tensor]:
        """Yield up to ``max_step_count`` views of the estimate; the last one is the result."""
        yield from self.iterate_warmup()
        for _ in range(self.stage_count):
            previous = self.estimate.clone()
            yield from self.iterate_data_steps()
            inputs = self.encode_stage(previous)
            del previous
            self.finish_stage(network(inputs))
            del inputs
            yield self.estimate
        yield from self.iterate_refinement()
        self._match_flux()
        yield self.estimate

    def iterate_warmup(self) -> Iterator[Tensor]:
        """A Wiener filter, then iterations with a sharpened back projection, to remove the haze.

        Near an open face, sharpening would assign the light from outside to the voxels inside.
        """
        floor = min(max(3 * self.wiener_floor**0.5, 0.05), 0.5)
        sharpened = self.blur.otf.conj() * (1 + floor) / (self.blur.otf.abs() + floor)
        taper = self.x.new_ones(())
        for length, ramp, wraps in zip(
            self.blur.shape, TAPER_LENGTHS, self.problem.periodic, strict=True
        ):
            indices = torch.arange(length, device=taper.device)
            distances = indices.minimum(indices.flip(0)) + ramp * wraps
            taper = taper[..., None] * (distances / ramp).clamp(max=1)
        self._apply_wiener_filter((2 * taper).clamp(max=1))
        yield self.estimate
        for step in range(WARMUP_ITERATION_COUNT):
            spectrum, _ = self._transform_residual()
            interior = self.blur.invert_spectrum(spectrum * sharpened, self.blur.shape)
            update = self.blur.back_project(spectrum).div_(self.sensitivity)
            update[self.blur.window].lerp_(interior, taper)
            self._apply_update(update, WARMUP_MOMENTUM, step == WARMUP_ITERATION_COUNT - 1)
            yield self.estimate

    def iterate_data_steps(self) -> Iterator[Tensor]:
        """Richardson-Lucy iterations. The first also computes the Wiener filtered residual."""
        self._velocity[self.blur.window] = 0  # the padding keeps its momentum across stages
        for step in range(STAGE_ITERATION_COUNT):
            spectrum, weight = self._transform_residual()
            if not step:
                wiener = spectrum * self.blur.otf.conj()
                wiener /= compute_power(self.blur.otf).add_(self.wiener_floor)
                self._wiener_residual = self.blur.invert_spectrum(wiener, self.blur.shape) * weight
                del wiener
            update = self.blur.back_project(spectrum).div_(self.sensitivity)
            self._apply_update(update, MOMENTUM, step == STAGE_ITERATION_COUNT - 1)
            del spectrum, weight, update
            yield self.estimate

    def iterate_refinement(self) -> Iterator[Tensor]:
        """Richardson-Lucy iterations for as long as they predict held-out voxels better.

        They restore the detail that the data support and that the network has smoothed.
        """
        problem, generator = self.problem, torch.Generator().manual_seed(0)
        draws = torch.rand(problem.y.numel(), generator=generator)
        indices = (draws < HELD_OUT_FRACTION).nonzero()[:, 0].to(self.x.device)
        self._velocity[self.blur.window] = 0
        best_x, best_error, best_step = self.x.clone(), math.inf, 0
        for step in range(MAX_REFINEMENT_COUNT):
            residual, predicted = self._compute_residual()
            if not step:
                variance = predicted * problem.slope + problem.intercept
                # Far above the noise nothing is overfitted, so every voxel is fitted and scored.
                is_underfitted = float((residual.square() / variance).mean()) > MAX_MISFIT
                count = variance.numel() if is_underfitted else len(indices)
            errors = residual.square().div_(variance)
            error = float((errors if is_underfitted else errors.take(indices)).sum())
            # An excess over the noise that falls slowly comes from an inexact PSF, not from detail.
            required = max(MIN_IMPROVEMENT * error, MIN_EXCESS_IMPROVEMENT * (error - count))
            if best_error - error > required * (step - best_step):
                best_error, best_step = error, step
                best_x.copy_(self.x)
            elif step - best_step >= MAX_STALLED_COUNT:
                break
            if not is_underfitted:
                residual.put_(indices, residual.new_zeros(len(indices)))
            spectrum = self.blur.compute_spectrum(residual.div_(predicted.add_(self.shift)))
            update = self.blur.back_project(spectrum).div_(self.sensitivity)
            self._apply_update(update, REFINEMENT_MOMENTUM, is_last=False)
            yield self.estimate
        self.x = best_x

    def encode_stage(self, previous: Tensor) -> NetworkInput:
        """The network's input, where ``previous`` is the estimate before the data steps."""
        problem, psf = self.problem, self.problem.psf
        power = float(psf.square().sum())
        # The share of the PSF's power in its differences measures the resolution along an axis.
        axial, *lateral = (float(psf.diff(dim=axis).square().sum()) / power for axis in range(3))
        constants = [
            2 / min(1 + self.stage, TRAINED_STAGE_COUNT) - 1,
            float(self.stage == 0),
            math.log(power) / 2 + 3,
            math.log(axial + 0.01) + 2,
            math.log(sum(lateral) / 2 + 0.01) + 2,
            math.log(self.wiener_floor) / 2 + 3,
        ]
        volumes = previous, self.estimate, self._wiener_residual, self.sensitivity[self.blur.window]
        noise = problem.slope, problem.intercept
        return NetworkInput.encode([self.mirror_volume(v) for v in volumes], noise, constants)

    def mirror_volume(self, volume: Tensor) -> Tensor:
        """To or from the orientation that the network sees in this stage."""
        return volume.flip(MIRRORED_AXES[self.stage % len(MIRRORED_AXES)])

    def finish_stage(self, output: Tensor) -> None:
        """Move the estimate towards the network's ``output``."""
        volume = self.mirror_volume(merge_blocks(output, self.blur.shape))
        self.estimate.lerp_(volume, NETWORK_WEIGHT).clamp_(min=MIN_VALUE)
        self.stage += 1

    def _apply_wiener_filter(self, taper: Tensor) -> None:
        problem, blur = self.problem, self.blur
        y = (
            problem.y
            if problem.missing is None
            else problem.y.where(~problem.missing, self.estimate)
        )
        y = blur.extend_smoothly(y)
        floor = INITIAL_WIENER_WEIGHT * (problem.slope + problem.intercept) ** 0.5
        spectrum = blur.compute_spectrum(y).div_(compute_power(blur.otf).add_(floor))
        filtered = blur.back_project(spectrum)[blur.window].mul_(1 + floor)
        self.x = y.clamp_(min=MIN_INITIAL_VALUE)
        self.estimate.lerp_(filtered.maximum(MIN_INITIAL_FRACTION * self.estimate), taper)

    def _match_flux(self) -> None:
        """Scale ``x`` so that it predicts the measured flux."""
        residual, predicted = self._compute_residual()
        self.x *= (1 + residual.sum() / predicted.sum()).clamp(*GAIN_RANGE)

    def _transform_residual(self) -> tuple[Tensor, Tensor]:
        """The spectrum of ``(y - psf * x) / weight``, and ``weight = psf * x + shift``."""
        residual, predicted = self._compute_residual()
        weight = predicted.add_(self.shift)
        return self.blur.compute_spectrum(residual.div_(weight)), weight

    def _compute_residual(self) -> tuple[Tensor, Tensor]:
        """``y - psf * x``, zero where ``y`` does not constrain it; and ``psf * x``."""
        problem, predicted = self.problem, self.blur.apply_forward(self.x).clamp_(min=0)
        residual = problem.y - predicted
        if problem.missing is not None:
            residual.masked_fill_(problem.missing, 0)
        if problem.clipped is not None:
            residual.masked_fill_(problem.clipped & (residual < 0), 0)
        return residual, predicted

    def _apply_update(self, update: Tensor, momentum: float, is_last: bool) -> None:
        """Multiply ``x`` by ``1 + update``, with Nesterov's momentum on the logarithm."""
        update.add_(1).clamp_(*GAIN_RANGE)
        if not is_last:
            velocity = self._velocity
            torch.add(update.log_(), velocity, alpha=momentum, out=velocity)
            update.add_(velocity, alpha=momentum).clamp_(max=math.log(GAIN_RANGE[1])).exp_()
        self.x.mul_(update).clamp_(min=MIN_VALUE)
