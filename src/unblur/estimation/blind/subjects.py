"""Finding the regions that share a blur, on the grid of a blur map's cells."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from unblur.estimation.blind.blur_map import BlurMap, to_principal_axes
from unblur.estimation.blind.features import CELL_SIZE
from unblur.estimation.blind.scoring import Candidate
from unblur.psf.geometry import compute_principal_axes, measure_extent

MIN_SUBJECT_FRACTION = 0.025  # of the image's area
MIN_SUBJECT_CELL_COUNT = 50
MIN_BLURRED_PROBABILITY = 0.7
MIN_SUBJECT_SIGMA = 1.15  # pixels; depth of field leaves this much in many good photographs
MIN_MOTION_SIGMA = 1.7
MIN_SUBJECT_SCORE, MIN_MOTION_SCORE = 2.0, 1.5  # dB
LARGE_SUBJECT_FRACTION, MIN_LARGE_SUBJECT_GAIN, MIN_LARGE_SUBJECT_SIGMA = 0.15, 1.3, 1.5
MIN_AREA_RATIO = 60  # of a subject to its PSF; with fewer pixels, a PSF fits the texture
CERTAIN_MOTION_PROBABILITY = 0.8
MAX_MOMENT_DISTANCE = 0.45  # from the subject's mean
SEED_SIGMA_FRACTION = 0.06  # of the shorter side
# How much further from the centre a blurred region may lie than the sharp content does.
MAX_DEFOCUS_ECCENTRICITY, MAX_MOTION_ECCENTRICITY = -0.08, 0.2


def smooth_cells(values: Tensor, weight: Tensor, sigma: float) -> Tensor:
    """The local weighted mean of …×rows×columns ``values``: flat cells take their neighbours'."""

    def apply_gaussians(x: Tensor) -> Tensor:
        narrow, wide = (
            ndimage.gaussian_filter(x.numpy(), s, mode="nearest", axes=(-2, -1))
            for s in (sigma, 4 * sigma)
        )
        return torch.from_numpy(narrow + 0.1 * wide)

    return apply_gaussians(values * weight) / (apply_gaussians(weight) + 1e-12)


def find_subject(blur_map: BlurMap, available: Tensor) -> Tensor | None:
    """The ``available`` cells that share the most prominent blur, unless those are too few."""
    probability = smooth_cells(blur_map.blurred_probability, blur_map.detail, 1)
    size = to_principal_axes(smooth_cells(blur_map.moments, blur_map.weight, 1))[1]
    is_blurred = available & (probability > MIN_BLURRED_PROBABILITY) & (size > MIN_SUBJECT_SIGMA)
    centrality = (1.2 - _compute_eccentricity(is_blurred)).relu()
    prominence = blur_map.detail * is_blurred * centrality * size.clamp(max=3)
    sigma = SEED_SIGMA_FRACTION * min(prominence.shape)
    density = torch.from_numpy(ndimage.gaussian_filter(prominence.numpy(), sigma, mode="constant"))
    seed = np.unravel_index(int((density * is_blurred).argmax()), density.shape)
    moments = smooth_cells(blur_map.moments, blur_map.weight * is_blurred, 2.5)
    distance = (moments - moments[:, seed[0], seed[1], None, None]).norm(dim=0)
    labels, _ = ndimage.label((is_blurred & (distance < MAX_MOMENT_DISTANCE)).numpy())
    subject = torch.from_numpy((labels == labels[seed]) & (labels > 0))
    return subject if is_large_enough(subject) else None


def is_convincing(candidate: Candidate, blur_map: BlurMap, cells: Tensor, scale: float) -> bool:
    """Whether a subject's PSF is large and good enough; ``scale`` is that of the map's pixels."""
    sigma = compute_principal_axes(candidate.psf.numpy())[1] ** 0.5 / scale
    psf_area = math.prod(measure_extent(candidate.psf.numpy())) / scale**2
    if int(cells.sum()) * CELL_SIZE**2 < MIN_AREA_RATIO * psf_area:
        return False
    # The parts of a moving subject differ in speed, but its streaks are unmistakable.
    if blur_map.measure_motion_probability(cells) > CERTAIN_MOTION_PROBABILITY:
        return bool(sigma > MIN_MOTION_SIGMA and candidate.score > MIN_MOTION_SCORE)
    is_good = candidate.score > MIN_SUBJECT_SCORE or (
        sigma > MIN_LARGE_SUBJECT_SIGMA
        and candidate.gain > MIN_LARGE_SUBJECT_GAIN
        and cells.float().mean() > LARGE_SUBJECT_FRACTION
    )
    return bool(sigma > MIN_SUBJECT_SIGMA and is_good)


def is_large_enough(cells: Tensor) -> bool:
    return int(cells.sum()) >= max(MIN_SUBJECT_CELL_COUNT, MIN_SUBJECT_FRACTION * cells.numel())


def is_background(blur_map: BlurMap, cells: Tensor) -> bool:
    """Whether blurred ``cells`` surround what is sharp, as when the blur is deliberate."""
    eccentricity = _compute_eccentricity(cells)
    blurred, sharp = (
        float((eccentricity * weight).sum() / (weight.sum() + 1e-12))
        for weight in (blur_map.detail * cells, blur_map.detail * blur_map.families[0] ** 2)
    )
    is_motion = blur_map.measure_motion_probability(cells) > 0.6
    return blurred - sharp > (MAX_MOTION_ECCENTRICITY if is_motion else MAX_DEFOCUS_ECCENTRICITY)


def select_improved_cells(evidence: Tensor, weight: Tensor, seeds: Tensor) -> Tensor:
    """Smoothed ``evidence``, made negative outside the positive regions that overlap ``seeds``."""
    evidence = smooth_cells(evidence, weight, 0.8)
    labels, _ = ndimage.label(ndimage.binary_opening(evidence.numpy() > 0, np.ones((3, 3), bool)))
    overlap = np.bincount(labels[seeds.numpy()], minlength=labels.max() + 1)
    overlap[0] = 0
    selected = (overlap >= max(1, 0.2 * overlap.max()))[labels]
    holes = torch.from_numpy(ndimage.binary_fill_holes(selected) & ~selected)
    evidence = torch.where(holes, evidence + 1.5, evidence)
    return torch.where(torch.from_numpy(selected) | holes, evidence, evidence.clamp(max=-0.1))


def resize_cells(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """From rows×columns ``values`` to ``shape``, over the same area."""
    return F.interpolate(values.float()[None, None], shape, mode="bilinear", antialias=True)[0, 0]


def _compute_eccentricity(cells: Tensor) -> Tensor:
    """Each cell's distance from the centre, 1 at the top; subjects extend to the bottom border."""
    rows, columns = (torch.linspace(-1, 1, length) for length in cells.shape)
    return torch.hypot(F.leaky_relu(-rows, 0.5)[:, None], columns)
