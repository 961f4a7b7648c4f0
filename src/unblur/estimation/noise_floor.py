"""A bound on an image's noise that texture cannot raise, for images without blur."""

from dataclasses import replace

import torch.nn.functional as F

from unblur.estimation.blind.features import compute_detail_planes
from unblur.estimation.noise import NoiseEstimate
from unblur.estimation.patches import NormalizedPatches

BLOCK_SIZE = 8
FLAT_QUANTILE = 0.01
MIDTONE_RANGE = (0.06, 0.92)  # noise is clipped outside it
NOISE_PER_DETAIL = 1.5  # white noise's deviation over its detail in the flattest blocks
MAX_NOISE_PER_FLOOR = 1.5  # a camera's noise varies with the brightness
MAX_INVISIBLE_NOISE = 0.0125  # of white
MAX_MISSING_FRACTION = 0.05  # of a block
MIN_FADE = 0.3


def measure_noise_floor(patches: NormalizedPatches) -> float:
    """The white noise that would explain the flattest measured blocks of ``patches``.

    Noise is everywhere, while even a finely textured scene has some flatter parts.
    """
    size = min(BLOCK_SIZE, *patches.x.shape[2:])
    detail = compute_detail_planes(patches.x)[1]
    power, mean = (F.avg_pool2d(x.mean(1), size) for x in (detail**2, patches.x))
    if patches.missing is not None:  # interpolated pixels have no noise
        fraction = F.avg_pool2d(patches.missing.float().mean(1), size)
        is_measured = fraction <= fraction.min().clamp(min=MAX_MISSING_FRACTION)
        power, mean = power[is_measured], mean[is_measured]
    is_midtone = (mean > MIDTONE_RANGE[0]) & (mean < MIDTONE_RANGE[1])
    power = power[is_midtone] if is_midtone.float().mean() > 0.1 else power
    return NOISE_PER_DETAIL * float(power.quantile(FLAT_QUANTILE).sqrt())


def bound_noise_estimate(
    estimate: NoiseEstimate, patches: NormalizedPatches, is_automatic: bool
) -> tuple[NoiseEstimate, bool]:
    """The bounded estimate for a sharp photograph, and whether to leave that unchanged.

    Without the zeros of a PSF, the estimator cannot tell fine texture from noise.
    """
    floor = measure_noise_floor(patches)
    levels = estimate.levels * min(1, MAX_NOISE_PER_FLOOR * floor / (estimate.white_noise + 1e-12))
    if not is_automatic:
        return replace(estimate, levels=levels), False
    if min(floor, 2 * float(levels[1:].max())) < MAX_INVISIBLE_NOISE:
        return replace(estimate, levels=levels), True
    fade = min(max(floor / MAX_INVISIBLE_NOISE - 1, MIN_FADE), 1)  # such a floor is often texture
    return replace(estimate, levels=fade * levels, may_be_texture=fade < 1), False
