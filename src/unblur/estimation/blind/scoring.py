"""Scoring a PSF by the restoration that it gives: a network looks for ringing and ghosts."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from unblur.core.fourier import Shape, get_laplacian_spectrum
from unblur.estimation.blind.blur_map import measure_detail
from unblur.estimation.blind.features import (
    compute_cell_statistics,
    compute_detail_planes,
    compute_local_rms,
)
from unblur.estimation.blind.likelihood import WhittleLikelihood
from unblur.estimation.blind.networks import load_networks
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.support import rescale_psf
from unblur.operators.problem import Problem, build_problem
from unblur.psf.geometry import compute_principal_axes
from unblur.solvers.data_step import DataStep

GAIN_SCALE = 3  # dB for a network output of 1
LIKELIHOOD_WEIGHT = 15  # dB for a log likelihood ratio of 1
MAX_SPURIOUS_LOG_RATIO = 0.07  # fitting a scene's own ripple gives less, so more counts double
MAX_GAIN_PER_VARIANCE = 3.5  # dB for each square pixel along the PSF's major axis
MIN_SIGMA = 0.01
WIENER_WEIGHT = 25
NOISE_PER_DETAIL = 1.85  # white noise's deviation over the median magnitude of its finest detail


@dataclass(frozen=True)
class Candidate:
    """An h×w PSF in the image's pixels, and the dB that it is expected to gain."""

    psf: Tensor
    gain: float
    score: float  # the gain, plus other evidence in the same unit

    def add_evidence(self, decibels: float) -> "Candidate":
        return replace(self, score=self.score + decibels)


@dataclass(frozen=True)
class ScoredMeasurement:
    """N×1×H×W measurements, with the statistics that the scores of all PSFs share."""

    y: Tensor
    sigma: Tensor  # a rough model error, N×1
    detail: Tensor
    statistics: Tensor

    @classmethod
    def from_image(cls, y: Tensor) -> "ScoredMeasurement":
        fine, detail = compute_detail_planes(y)
        noise = NOISE_PER_DETAIL * fine[..., ::3, ::3].abs().flatten(1).median(1, True).values
        return cls(y, (noise**2 + MIN_SIGMA**2).sqrt(), detail, compute_cell_statistics(y))

    def compute_inputs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The score network's, for the ``restore_linearly`` results ``x``."""
        detail, statistics = compute_detail_planes(x)[1], compute_cell_statistics(x)
        scale = compute_local_rms(detail) + 0.006
        planes = [plane / scale for plane in (detail, 2 * self.detail, 0.5 * (x - self.y))]
        return (
            torch.cat([*planes, 3 * x.clamp(-0.5, 1.5) - 1.3], 1),
            torch.cat([statistics, statistics - self.statistics], 1),
        )


@dataclass(frozen=True)
class PsfScorer:
    """Predicts what PSFs of up to about 40 of its pixels gain on ``level``."""

    level: PyramidLevel

    @cached_property
    def weight(self) -> Tensor:
        """Of each cell."""
        return measure_detail(self.level) + 1e-9

    @cached_property
    def likelihood(self) -> WhittleLikelihood:
        return WhittleLikelihood(self.smoothed.y)

    @cached_property
    def smoothed(self) -> PyramidLevel:
        return self.level.smooth_unobserved()

    @cached_property
    def measurement(self) -> ScoredMeasurement:
        return ScoredMeasurement.from_image(self.level.y)

    def map_gain(self, psf: Tensor, psf_weights: Tensor | None = None) -> Tensor:
        """Each cell's gain in dB; see ``build_problem`` for the arguments."""
        y, sigma, gamma = self.level.y, self.measurement.sigma, self.level.gamma
        problem = build_problem(y, psf, sigma, gamma=gamma, psf_weights=psf_weights)
        inputs = self.measurement.compute_inputs(restore_linearly(problem))
        gain: Tensor = GAIN_SCALE * load_networks()["score"](*inputs)[0, 0]
        if psf_weights is not None:
            return gain
        # A tiny PSF leaves a sharp image sharp, which the network takes for a success.
        variance = compute_principal_axes(psf.numpy())[1]
        return gain.clamp(max=MAX_GAIN_PER_VARIANCE * variance)

    def compute_mean(self, values: Tensor) -> float:
        return float((values * self.weight).sum() / self.weight.sum())

    def score_psf(self, psf: Tensor) -> Candidate:
        """For a PSF in the level's pixels."""
        gain, scale = self.compute_mean(self.map_gain(psf)), self.level.scale
        log_ratio = self.likelihood.compute_log_ratio(psf)
        score = gain + LIKELIHOOD_WEIGHT * (log_ratio + max(log_ratio - MAX_SPURIOUS_LOG_RATIO, 0))
        return Candidate(psf if scale == 1 else rescale_psf(psf, scale, recentre=True), gain, score)


def compute_wiener_penalty(sigma: Tensor, shape: Shape) -> Tensor:
    return WIENER_WEIGHT * sigma**2 * (get_laplacian_spectrum(shape, sigma.device) + 2e-3)


def restore_linearly(problem: Problem) -> Tensor:
    """The Wiener restoration, on the frame. It hides no fault of the PSF."""
    penalty = compute_wiener_penalty(problem.sigma, problem.canvas.shape)
    return problem.canvas.crop(DataStep(problem).solve(problem.measurement, penalty))
