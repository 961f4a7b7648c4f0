"""PSFs that are read from light streaks: the images of small lamps (Hu et al. 2014)."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from unblur.core.arrays import Array
from unblur.core.fourier import compute_otf, ifft
from unblur.estimation.blind.fit import crop_at_origin
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.support import narrow_psf, recentre_psf, threshold_psf
from unblur.psf.geometry import compute_principal_axes

MAX_STREAK_WIDTH = 13  # pixels; wider structure is background
MIN_STREAK_LENGTH, MAX_STREAK_LENGTH = 6, 56
MIN_CONTRAST = 0.08  # of the streak's peak above the background, in linear light
EDGE_FRACTIONS = (0.025, 0.08, 0.25)  # of the highest contrast, at which streaks are outlined
MAX_STREAK_COUNT = 60
MIN_SIMILARITY = 0.85  # the correlation of two streaks of one PSF
LAMP_SIGMAS = (0.8, 1.25)
EVIDENCE_BY_FILL = ((0.2, 0.5), (3.0, 1.0))  # dB for the logarithm of the streaks' count
GRID_SHAPE = (80, 80)


def find_streak_psfs(level: PyramidLevel, count: int) -> list[tuple[Tensor, int]]:
    """PSFs from up to ``count`` groups of similar streaks, each with the size of its group."""
    streaks = _find_streaks(level)
    if not streaks:
        return []
    spectra = torch.stack([compute_otf(streak / streak.norm(), GRID_SHAPE) for streak in streaks])
    peaks = [ifft(spectra * s.conj(), GRID_SHAPE).flatten(1).max(1) for s in spectra]
    similarity = torch.stack([peak.values for peak in peaks])
    # Any two small blobs are similar, so a longer shape counts for more.
    lengths = torch.tensor([float(max(streak.shape)) for streak in streaks])
    is_free = torch.ones(len(streaks), dtype=torch.bool)
    psfs: list[tuple[Tensor, int]] = []
    while is_free.any() and len(psfs) < count * len(LAMP_SIGMAS):
        support = (similarity**12 * is_free).sum(1) * lengths * is_free
        reference = int(support.argmax())
        is_member = is_free & (similarity[reference] > MIN_SIMILARITY)
        is_free &= ~is_member
        shifts = np.unravel_index(peaks[reference].indices[is_member].numpy(), GRID_SHAPE)
        images = ifft(spectra[is_member], GRID_SHAPE)
        aligned = torch.stack(
            [x.roll((-int(y), -int(z)), (0, 1)) for x, y, z in zip(images, *shifts, strict=True)]
        )
        # The smallest lamps give the sharpest streaks.
        weight = aligned.sum((1, 2), keepdim=True) ** -4
        mean = crop_at_origin((aligned * weight).sum(0).clamp(min=0), (GRID_SHAPE[0] // 2 - 1,) * 2)
        for sigma in LAMP_SIGMAS:
            psf = threshold_psf(narrow_psf(mean / mean.sum(), sigma), 0.025, 0.02)
            psfs.append((recentre_psf(psf, 2, MAX_STREAK_LENGTH), len(aligned)))
    return psfs


def weigh_streaks(psf: Tensor, streak_count: int) -> float:
    """The evidence in dB that a recurring shape gives. Scenes repeat bars, but not thin curves."""
    minor_variance, major_variance, _ = compute_principal_axes(psf.numpy())
    # The area that the PSF covers, relative to that of a Gaussian with its covariance.
    fill = (
        1 / float(psf.square().sum()) / (4 * math.pi * (minor_variance * major_variance) ** 0.5 + 1)
    )
    return float(np.interp(fill, *EVIDENCE_BY_FILL)) * min(math.log(streak_count), 2)


def _find_streaks(level: PyramidLevel) -> list[Tensor]:
    """The brightest isolated structures, above their background in linear light."""
    linear = (level.y[0, 0].clamp(min=0) ** level.gamma).numpy()
    contrast = ndimage.white_tophat(linear, (MAX_STREAK_WIDTH, MAX_STREAK_WIDTH))
    contrast *= level.observed_mask[0, 0].numpy()
    streaks: dict[int, Array] = {}  # by the position of their peak; the widest outline wins
    for fraction in EDGE_FRACTIONS:
        threshold = fraction * contrast.max()
        labels, _ = ndimage.label(contrast > threshold, np.ones((3, 3)))
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            if MIN_STREAK_LENGTH <= max(a.stop - a.start for a in box) <= MAX_STREAK_LENGTH:
                streak = (contrast[box] - threshold) * (labels[box] == label)
                if streak.max() > max(MIN_CONTRAST, 2 * threshold):
                    row, column = np.unravel_index(streak.argmax(), streak.shape)
                    position = (box[0].start + row) * linear.shape[1] + box[1].start + column
                    streaks.setdefault(int(position), streak)
    brightest = sorted(streaks.values(), key=np.sum, reverse=True)[:MAX_STREAK_COUNT]
    return [torch.from_numpy(streak).float() for streak in brightest]
