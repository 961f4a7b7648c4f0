"""Sampling patches of valid data from a plane that is too large to analyse whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, product

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from unblur.core.filters import interpolate_missing
from unblur.core.normalization import Normalization
from unblur.core.planes import Window
from unblur.estimation.coverage import (
    PatchReader,
    find_covered_windows,
    map_valid_cells,
    scan_coverage,
)

PATCH_SIZE = 256
MAX_PATCH_COUNT = 16
MIN_PATCH_COVERAGE = 0.5  # fraction of a patch's cells that hold a valid pixel
MIN_MISSING_FRACTION = 2e-4  # fewer missing pixels do not affect the statistics


@dataclass(frozen=True)
class NormalizedPatches:
    """The input of the estimators: N×C×H×W patches in about 0 to 1."""

    x: Tensor  # interpolated where missing
    missing: Tensor | None = None
    white_level: float | None = None  # values from this level up were clipped

    @classmethod
    def from_values(cls, values: Tensor, normalization: Normalization) -> "NormalizedPatches":
        """From ``values`` in the image's units, NaN where missing."""
        x, missing = interpolate_patches(normalization.normalize_values(values))
        return cls(x, missing, normalization.find_white_level(values))


def interpolate_patches(patches: Tensor) -> tuple[Tensor, Tensor | None]:
    """N×C×H×W ``patches`` with NaN interpolated, and the mask of those, unless negligible."""
    missing = ~patches.isfinite()
    if not missing.any():
        return patches, None
    is_significant = missing.float().mean() > MIN_MISSING_FRACTION
    return interpolate_missing(patches, missing), missing if is_significant else None


def measure_structure(patches: Tensor) -> Tensor:
    """For each of N×C×H×W ``patches``, the mean absolute difference of adjacent 4×4 means."""
    if min(patches.shape[2:]) < 8:
        return patches.new_zeros(len(patches))
    return F.avg_pool2d(patches, 4).diff().abs().nan_to_num(0, 0).mean((1, 2, 3))


def select_patches(shape: tuple[int, ...], psf_size: int = 0) -> list[Window]:
    """Equal windows on a regular grid over ``shape``, large enough for a PSF of ``psf_size``."""
    size = _get_patch_size(psf_size)
    counts = [max(1, math.ceil(1.5 * length / size - 0.7)) for length in shape[-2:]]
    while counts[0] * counts[1] > max(4, MAX_PATCH_COUNT * (PATCH_SIZE / size) ** 2):
        counts[int(counts[1] >= counts[0])] -= 1

    def select_slices(length: int, count: int) -> list[slice]:
        extent = min(size, length)
        fractions = (np.arange(count) + 0.5) / count
        if count > 1 and length < count * size:  # they overlap anyway, so include the borders
            fractions = np.linspace(0, 1, count)
        starts = (fractions * (length - extent)).astype(int)
        return [slice(start, start + extent) for start in starts]

    return list(product(select_slices(shape[-2], counts[0]), select_slices(shape[-1], counts[1])))


def sample_valid_patches(
    read_patches: PatchReader, shape: tuple[int, int], psf_size: int = 0
) -> tuple[Sequence[Window], Tensor]:
    """Windows that hold valid data, and their N×C×H×W values, NaN where missing.

    These are the windows of ``select_patches``, less those that are mostly missing. If that
    removes most of them, the plane is scanned for its valid region instead.

    Parameters
    ----------
    read_patches
        Reads windows of a plane of ``shape``, as ``Plane.read_patches`` does.
    """
    windows = select_patches(shape, psf_size)
    patches = read_patches(windows)
    coverage = map_valid_cells(patches).float().mean((1, 2))
    is_usable = coverage >= MIN_PATCH_COVERAGE
    # Fill is recognised by its boundary, so a patch that lies inside it is merely constant.
    is_constant = (patches == patches[..., :1, :1]).flatten(1).all(1)
    if coverage.min() < 1 or is_constant.float().mean() > 0.5:
        is_usable &= ~is_constant
    if is_usable.all():
        return windows, patches
    if is_usable.float().mean() >= 0.5:
        return list(compress(windows, is_usable)), patches[is_usable]
    seeds = list(compress(windows, (coverage > 0) & ~is_constant))
    cells = scan_coverage(read_patches, shape, seeds)
    covered = find_covered_windows(
        cells, shape, _get_patch_size(psf_size), 2 * psf_size, MAX_PATCH_COUNT
    )
    return (covered, read_patches(covered)) if covered else (windows, patches)


def _get_patch_size(psf_size: int) -> int:
    return max(PATCH_SIZE, 64 * math.ceil(psf_size / 20))
