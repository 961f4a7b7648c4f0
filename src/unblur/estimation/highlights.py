"""A photograph's lamps, which mislead the estimators of noise and gamma.

Their streaks hold most of a night scene's contrast, and clipping makes them deviate from any PSF.
"""

from dataclasses import dataclass, replace

import torch.nn.functional as F
from torch import Tensor

from unblur.core.filters import compute_local_max, compute_local_mean, interpolate_missing
from unblur.estimation.patches import NormalizedPatches

CELL_SIZE = 4
LAMP_CONTRAST, SCENE_QUANTILE = 1.35, 0.96  # a lamp is this much brighter than the scene
MAX_FADED_FRACTION = 0.5  # more is a bright scene, whose remainder is too small to analyse
MARGIN_FRACTION, MAX_CLIPPING_MARGIN = 0.6, 0.04
STREAK_FRACTION = 0.6  # of the PSF's size, over which a streak extends beyond its bright part


@dataclass(frozen=True)
class Lamps:
    """N×1 maps, with one value for each cell of ``CELL_SIZE`` pixels."""

    mask: Tensor  # the lamps and their streaks
    scene_weight: Tensor  # falls smoothly from 1 to 0 around them

    def fade_contrast(self, patches: NormalizedPatches) -> NormalizedPatches:
        cells = F.avg_pool2d(patches.x, CELL_SIZE, ceil_mode=True)
        cells = compute_local_mean(compute_local_mean(interpolate_missing(cells, self.mask), 9), 9)
        background, weight = (
            F.interpolate(values, patches.x.shape[2:], mode="bilinear")
            for values in (cells, self.scene_weight * ~self.mask)
        )
        return replace(patches, x=background.lerp(patches.x, weight))


def find_lamps(x: Tensor, psf_size: int) -> Lamps | None:
    """In normalized N×C×H×W patches. None unless they show a dim scene with lamps."""
    if min(x.shape[2:]) < 16 * CELL_SIZE:
        return None
    binned = F.avg_pool2d(x, 2, ceil_mode=True)  # so that peaks of noise do not pass for lamps
    peaks = F.max_pool2d(binned.amax(1, keepdim=True), CELL_SIZE // 2, ceil_mode=True)
    is_lamp = peaks > LAMP_CONTRAST * _measure_scene_level(x)
    if not is_lamp.any():
        return None
    size = int(STREAK_FRACTION * psf_size / CELL_SIZE) | 1
    mask = compute_local_max(is_lamp.float(), size)
    weight = (1 - 2 * compute_local_mean(compute_local_mean(mask, size), size + 2)).relu() ** 2
    return None if weight.mean() < 1 - MAX_FADED_FRACTION else Lamps(mask > 0, weight)


def estimate_clipping_margin(patches: NormalizedPatches) -> float:
    """How far below the white level a pixel may count as clipped.

    Compression lowers the thin streaks of lamps. In a bright scene, such values are measurements.
    """
    if patches.white_level is None:
        return 0.0
    gap = patches.white_level - LAMP_CONTRAST**0.5 * _measure_scene_level(patches.x)
    return min(max(MARGIN_FRACTION * gap, 0), MAX_CLIPPING_MARGIN)


def _measure_scene_level(x: Tensor) -> float:
    return float(x[..., ::8, ::8].amax(1).quantile(SCENE_QUANTILE))
