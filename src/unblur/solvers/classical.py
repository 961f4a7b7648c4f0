"""Baselines without a network: Wiener, total variation and Richardson-Lucy."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from unblur.core.filters import compute_divergence, compute_gradient
from unblur.core.fourier import fft, get_laplacian_spectrum, ifft
from unblur.core.gamma import to_linear
from unblur.operators.problem import Problem
from unblur.solvers.base import Estimate
from unblur.solvers.data_step import DataStep

TV_THRESHOLD = 0.06  # of the shrinkage; it sets the rate of convergence, not the solution
TV_RIDGE = 1e-4  # keeps the mean defined


@dataclass(frozen=True)
class WienerSolver:
    """Minimises ``|P A x - y|² + weight |∇x|²``: optimal for a spectrum that falls as ``1/f²``."""

    weight: float
    step_count: int = 1

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        y = problem.measurement
        penalty = self.weight * (get_laplacian_spectrum(problem.canvas.shape, y.device) + 1e-6)
        mean = problem.canvas.crop(y).mean((2, 3), keepdim=True).expand_as(y)
        yield Estimate(DataStep(problem).solve(mean, penalty, cg_iterations=16))


@dataclass(frozen=True)
class TotalVariationSolver:
    """ADMM for ``|P A x - y|² / 2 + weight |∇x|₁``, isotropic over directions and channels."""

    weight: float
    step_count: int = 30

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        x, shape, data_step = problem.measurement, problem.canvas.shape, DataStep(problem)
        hessian = get_laplacian_spectrum(shape, x.device) + TV_RIDGE
        penalty = self.weight * x.shape[1] ** 0.5 / TV_THRESHOLD * hessian
        z, u = compute_gradient(x), torch.zeros(())
        for _ in range(self.step_count):
            rhs = TV_RIDGE * x - compute_divergence(z - u)
            x = data_step.solve(ifft(fft(rhs) / hessian, shape), penalty)
            v = compute_gradient(x) + u
            magnitude = v.square().sum((0, 2), keepdim=True).sqrt()
            z = v * (1 - TV_THRESHOLD / magnitude.clamp(min=TV_THRESHOLD))
            u = v - z
            yield Estimate(x)


@dataclass(frozen=True)
class RichardsonLucySolver:
    """``x ← x Aᵀ(y / A x) / Aᵀ1``: Poisson maximum likelihood, regularised by early stopping."""

    step_count: int

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        pedestal = 1e-4 - problem.linear_measurement.min().clamp(max=0)  # counts must be positive
        extended = problem.linear_measurement + pedestal
        counts = problem.canvas.crop(extended)
        sensitivity = problem.apply_adjoint(torch.ones_like(counts)).clamp(min=0.05)
        x = problem.operator.apply_forward(extended).clamp(min=1e-6)
        for _ in range(self.step_count):
            excess = counts / problem.apply_forward(x).clamp(min=1e-6) - 1
            x = x * (1 + problem.apply_adjoint(excess) / sensitivity).clamp(min=0)
            yield Estimate(to_linear(x - pedestal, 1 / problem.gamma))
