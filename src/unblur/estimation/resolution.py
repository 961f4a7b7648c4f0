"""The resolution that a photograph's blur and noise leave, found by restoring patches."""

import math

import torch
from torch import Tensor

from unblur.core.resampling import reduce_image
from unblur.estimation.oversampling import is_oversampled
from unblur.estimation.patches import NormalizedPatches, measure_structure
from unblur.operators.problem import build_problem
from unblur.priors.network import UNet
from unblur.solvers.learned_posterior import predict_error_std
from unblur.solvers.unrolled import UnrolledSolver

REDUCTIONS = (2.0, 1.4)  # larger ones lose 1 to 2 dB that the patches do not show
MIN_PIXEL_COUNT = 2_000_000  # a smaller image is quick at full resolution
LOSS_PER_MEGAPIXEL, MAX_LOSS = 0.05, 0.4  # dB; a larger image saves more time
# The added error over the omitted power, as measured; the lower frequencies suffer too.
OMITTED_POWER_WEIGHT = 1.5
STRUCTURE_QUANTILES = (0.9, 0.65, 0.4)  # of the patches that are restored
PROBE_SIZE, PROBE_BORDER = 224, 24


def select_reduction(
    patches: NormalizedPatches,
    psf: Tensor,
    gamma: float,
    noise_levels: Tensor,
    pixel_count: int,
    network: UNet,
    device: torch.device,
) -> float:
    """The largest factor whose omitted frequencies hold little beside the restoration's error."""
    if psf.numel() == 1:
        return 1.0
    if is_oversampled(patches, psf, gamma, noise_levels):
        return REDUCTIONS[0]
    size = max(PROBE_SIZE, 2 * max(psf.shape))
    if pixel_count < MIN_PIXEL_COUNT or min(patches.x.shape[2:]) < size:
        return 1.0
    order, images, variance = measure_structure(patches.x).argsort(), [], 0.0
    inner = (..., slice(PROBE_BORDER, -PROBE_BORDER), slice(PROBE_BORDER, -PROBE_BORDER))
    for quantile in STRUCTURE_QUANTILES:
        y = patches.x[order[int(quantile * len(order))], None, :, :size, :size].to(device)
        problem = build_problem(
            y, psf.to(device), noise_levels, gamma=gamma, white_level=patches.white_level
        )
        *_, estimate = UnrolledSolver(network).iterate(problem)
        images.append(problem.canvas.crop(estimate.image)[inner].clamp(0, 1).cpu())
        std = problem.canvas.crop(predict_error_std(problem, estimate))[inner]
        variance += float(std.square().mean()) / len(STRUCTURE_QUANTILES)
    x, max_loss = torch.cat(images), min(LOSS_PER_MEGAPIXEL * pixel_count / 1e6, MAX_LOSS)
    for factor in REDUCTIONS:
        reduced = reduce_image(x, (round(x.shape[2] / factor),) * 2, 1.0)
        omitted = float(x.square().mean() - reduced.square().mean())  # by Parseval's theorem
        loss = 10 * math.log10(1 + OMITTED_POWER_WEIGHT * max(omitted, 0) / variance)
        if loss < max_loss:
            return factor
    return 1.0
