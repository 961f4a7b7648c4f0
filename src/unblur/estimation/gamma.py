"""A direct test of the gamma: restore a patch under both values, and classify which one rings."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from unblur.core.filters import compute_gradient
from unblur.core.fourier import get_laplacian_spectrum
from unblur.core.gamma import CAMERA_GAMMA, to_linear
from unblur.estimation.probe import ProbePatch
from unblur.operators.problem import Problem, build_problem
from unblur.priors.network import UNet
from unblur.solvers.data_step import DataStep
from unblur.solvers.unrolled import UnrolledSolver

GAMMAS = (1.0, CAMERA_GAMMA)
PATCH_SIZE = 96  # that the classifier is trained on
REFERENCE_SIZE = 128  # at which the log odds are calibrated
MIN_SIGMA = 0.004
WIENER_WEIGHT = 15  # less than a good restoration needs, which makes the ringing visible
CG_ITERATIONS = 5
RESTORED_SIZE, RESTORED_BORDER = 176, 8
# Fitted on validation images. Even the right gamma of 2.2 costs a little more.
MISFIT_WEIGHT, GRADIENT_WEIGHT, RESTORATION_LOG_ODDS = 2, 21, 0.72


def build_gamma_network() -> nn.Module:
    """Maps ``compute_gamma_inputs`` to local evidence for linear light, at a stride of 8 pixels."""
    layers: list[nn.Module] = []
    for input_count, output_count, size, stride in (
        (3, 16, 4, 2),
        (16, 32, 3, 2),
        (32, 32, 3, 1),
        (32, 32, 3, 2),
    ):
        layers += [nn.Conv2d(input_count, output_count, size, stride), nn.GELU()]
    return nn.Sequential(*layers, nn.Conv2d(32, 1, 1))


def compute_gamma_inputs(problem: Problem) -> Tensor:
    """N×3×H×W planes from the Wiener restorations of a one-channel ``problem`` under ``GAMMAS``.

    They are the mean of the two, their difference, and the mean's change from the measurement.
    """
    y = problem.measurement
    laplacian = get_laplacian_spectrum(problem.canvas.shape, y.device)
    penalty = WIENER_WEIGHT * problem.sigma.clamp(min=MIN_SIGMA) ** 2 * (laplacian + 1e-3) + 1e-5
    encoded, linear = (DataStep(replace(problem, gamma=g)).solve(y, penalty) for g in GAMMAS)
    mean = (encoded + linear) / 2
    planes = [4 * (mean - 0.45), (12 * (linear - encoded)).asinh(), 6 * (mean - y)]
    return problem.canvas.crop(torch.cat(planes, 1))


def compute_log_odds(network: nn.Module, inputs: Tensor) -> Tensor:
    """For each of N inputs, the log odds of linear light: the sum of the local evidence."""
    evidence: Tensor = network(inputs.contiguous(memory_format=torch.channels_last))
    return evidence.sum((1, 2, 3)) / 8.1


def classify_gamma(probe: ProbePatch, psf: Tensor, sigma: float, network: nn.Module) -> float:
    """The log odds that ``probe`` was blurred in linear light, given a model error of ``sigma``."""
    y, missing = probe.y.transpose(0, 1), probe.missing  # each channel is blurred separately
    missing = None if missing is None else missing.expand_as(y)
    problem = build_problem(y, psf, sigma, missing=missing)
    inputs = compute_gamma_inputs(replace(problem, cg_iterations=CG_ITERATIONS))
    # Open borders ring under both values, so they are cut off where the patch is large enough.
    for axis, psf_length in enumerate(psf.shape, 2):
        margin = min(psf_length // 2, inputs.shape[axis] // 6)
        inputs = inputs.narrow(axis, margin, inputs.shape[axis] - 2 * margin)
    # The errors of the local evidence are correlated, so their sum overstates a large patch's.
    area_ratio = y[0].numel() / REFERENCE_SIZE**2
    return float(compute_log_odds(network, inputs).mean() / area_ratio**0.25)


def compare_restorations(probe: ProbePatch, psf: Tensor, levels: Tensor, network: UNet) -> float:
    """The log odds of linear light. The right gamma fits better, with sparser gradients."""
    device, costs = next(network.parameters()).device, []
    top, left = (max(length - RESTORED_SIZE, 0) // 2 for length in probe.y.shape[2:])
    window = (..., slice(top, top + RESTORED_SIZE), slice(left, left + RESTORED_SIZE))
    interior = slice(RESTORED_BORDER, -RESTORED_BORDER)
    inner = (..., interior, interior)
    for gamma in GAMMAS:
        y, white_level = probe.y[window].to(device), probe.white_level
        problem = build_problem(y, psf.to(device), levels, gamma=gamma, white_level=white_level)
        *_, estimate = UnrolledSolver(network).iterate(problem)
        blurred = problem.operator.apply_forward(to_linear(estimate.image, gamma))
        misfit = problem.canvas.crop(to_linear(blurred, 1 / gamma) - problem.measurement)[inner]
        power = problem.canvas.crop(compute_gradient(estimate.image))[inner].square().sum(0)
        sparsity = ((power.mean(1) + 1e-5) ** 0.3).mean().log()
        costs.append(
            MISFIT_WEIGHT * (misfit.square().mean() + 1e-9).log() + GRADIENT_WEIGHT * sparsity
        )
    return float(costs[0] - costs[1]) + RESTORATION_LOG_ODDS
