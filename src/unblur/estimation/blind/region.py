"""Selecting the plane and the window from which the blur is estimated."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from unblur.core.arrays import Array, is_lazy
from unblur.core.colour import is_grey_rgb
from unblur.core.fourier import get_plane_shape
from unblur.core.normalization import Normalization
from unblur.core.planes import Plane, Window, get_bounding_box
from unblur.estimation.blind.progress import ProgressCallback, ignore_progress
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.noise_floor import measure_noise_floor
from unblur.estimation.patches import NormalizedPatches, measure_structure, sample_valid_patches

MIN_IMAGE_SIZE = 48
MAX_WINDOW_SIZE, MAX_LAZY_WINDOW_SIZE = 8400, 4096
MAX_PLANE_COUNT = 12  # that are compared, unless none of them has any structure
REGION_CONTEXT = 32  # pixels that are read around the user's region
MIN_CONTRAST = 1e-3  # the normalized standard deviation, below which an image is constant


def read_analysis_level(
    planes: list[Plane], region: Array | None, progress: ProgressCallback = ignore_progress
) -> tuple[PyramidLevel | None, Window]:
    """A window of the plane with the most structure, or None if it is too small or constant.

    The window covers the boolean H×W ``region``, or else the valid pixels around the patch with
    the most structure.
    """
    plane, patch = _select_plane(planes, progress)
    if region is None:
        size = MAX_LAZY_WINDOW_SIZE if is_lazy(plane.pixels) else MAX_WINDOW_SIZE
        axes = zip(patch, plane.shape, strict=True)
        starts = [max(0, min(axis.start - size // 2, length - size)) for axis, length in axes]
        rows, columns = (slice(start, start + size) for start in starts)
    else:
        rows, columns = get_bounding_box(region, REGION_CONTEXT)
    values = plane.read_patches([(rows, columns)])
    values = values[:, :1] if is_grey_rgb(values) else values
    if region is None:
        values = values[(..., *get_bounding_box(np.isfinite(values[0].numpy()).any(0), 0))]
    if min(values.shape[2:]) < MIN_IMAGE_SIZE:
        return None, (rows, columns)

    def read_patches(windows: Sequence[Window]) -> Tensor:
        return torch.cat([values[(..., *window)] for window in windows])

    _, sample = sample_valid_patches(read_patches, get_plane_shape(values))
    normalization = Normalization.estimate(sample)
    floor = measure_noise_floor(NormalizedPatches.from_values(sample, normalization))
    level = replace(PyramidLevel.from_values(values, normalization), noise_floor=floor)
    return level if level.y.std() > MIN_CONTRAST else None, (rows, columns)


def _select_plane(planes: list[Plane], progress: ProgressCallback) -> tuple[Plane, Window]:
    stride = math.ceil(len(planes) / MAX_PLANE_COUNT)
    candidates: list[tuple[float, Plane, Window]] = []
    for first_index in range(stride):
        for plane in planes[first_index::stride]:
            progress(len(candidates) / len(planes))
            windows, patches = sample_valid_patches(plane.read_patches, plane.shape)
            scores = measure_structure(patches)
            candidates.append((float(scores.mean()), plane, windows[int(scores.argmax())]))
        score, best_plane, window = max(candidates, key=lambda candidate: candidate[0])
        if score > 0:
            break
    return best_plane, window
