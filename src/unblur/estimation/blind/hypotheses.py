"""The explanations of an image's blur: one PSF, a camera's roll, or blurred subjects.

Each hypothesis is scored by the gain that a network predicts from its linear restoration. The best
one is taken, and no blur at all unless it gains enough.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unblur.core.arrays import Array
from unblur.core.fourier import get_plane_shape
from unblur.core.options import BlurFamily
from unblur.core.planes import Window
from unblur.estimation.blind import subjects
from unblur.estimation.blind.blur_map import BlurMap, to_principal_axes
from unblur.estimation.blind.progress import ProgressCallback, scale_progress
from unblur.estimation.blind.pyramid import MAX_REGION_SIZE, PyramidLevel
from unblur.estimation.blind.roll import estimate_roll
from unblur.estimation.blind.scoring import Candidate, PsfScorer
from unblur.estimation.blind.support import rescale_psf, threshold_psf
from unblur.estimation.blind.uniform import estimate_uniform_psf
from unblur.priors import Denoiser
from unblur.psf.field import PsfField
from unblur.psf.geometry import trim_psf
from unblur.psf.mosaic import quantize_psfs
from unblur.psf.region import confine_psfs

OVERVIEW_PIXEL_COUNT = 500_000
SHARP_PROBABILITY = 0.6  # from which a cell counts as sharp
# Of the image's detail that lies in sharp cells. Between the two, a PSF may be confined.
MAX_UNIFORM_SHARP_FRACTION, MIN_SUBJECT_SHARP_FRACTION = 0.22, 0.08
MAX_SUBJECT_COUNT = 3
MAX_SUBJECT_NOISE = 0.027
MIN_BLURRED_FRACTION = 0.3  # of a region; with less, the map has missed the blur that the user sees
MIN_SCORE = 0.5  # dB
MAX_UNPENALIZED_NOISE, NOISE_WEIGHT = 0.02, 35
MIN_REGION_SCORE = -0.5  # the user has said that it is blurred
MIN_ROLL_PROBABILITY, MIN_MOTION_PROBABILITY = 0.2, 0.4  # of motion or shake
SUFFICIENT_GAIN = 5.0  # dB over the whole image; such a PSF is right everywhere
MIN_ROLL_GAIN = 1.5  # dB
GAIN_BY_ROLL_EVIDENCE = (1.5, 7.5), (0, 6)  # to dB, since the score network underrates fields
ROLL_PENALTY, CONFINEMENT_PENALTY = 0.3, 1.2  # dB, against one PSF for the whole image
REGION_BIAS = 1.0  # dB in favour of restoring a cell that the user has marked
MAX_SCORED_PSF_SIZE = 56


@dataclass(frozen=True)
class Hypothesis:
    blur: Array | PsfField
    gain: float  # dB over the whole image
    score: float  # where it applies; see Candidate


@dataclass(frozen=True)
class BlurSearch:
    """The hypotheses for ``finest``. ``denoiser`` is the bundled network, on ``device``."""

    finest: PyramidLevel
    family: BlurFamily | None
    denoiser: Denoiser
    device: torch.device

    @cached_property
    def overview(self) -> PyramidLevel:
        return self.finest.downsample(math.sqrt(self.finest.y.numel() / OVERVIEW_PIXEL_COUNT))

    @cached_property
    def blur_map(self) -> BlurMap:
        return BlurMap.estimate(self.overview)

    @cached_property
    def sharp_fraction(self) -> float:
        return self.blur_map.measure_sharp_fraction(SHARP_PROBABILITY)

    @property
    def noise_penalty(self) -> float:
        """The extra dB that a blur needs: noise hides detail, which the networks take for blur."""
        return NOISE_WEIGHT * max(self.finest.noise_floor - MAX_UNPENALIZED_NOISE, 0)

    def find_best(self, is_local: bool, progress: ProgressCallback) -> Hypothesis | None:
        """Blur that varies is considered only if ``is_local``."""
        if self.family is not None:
            return _to_uniform_hypothesis(self._estimate_psf(self.finest, progress))
        hypotheses: list[Hypothesis] = []
        is_motion = self.blur_map.measure_motion_probability() > MIN_ROLL_PROBABILITY
        can_roll = is_local and is_motion
        rolls: list[Hypothesis] | None = None

        def fit_roll_once(stage: ProgressCallback) -> list[Hypothesis]:
            nonlocal rolls
            rolls = self.fit_roll(stage) if rolls is None else rolls
            return rolls

        def has_sufficient_roll(stage: ProgressCallback) -> bool:
            return can_roll and any(roll.gain > SUFFICIENT_GAIN for roll in fit_roll_once(stage))

        is_mostly_blurred = self.sharp_fraction < MAX_UNIFORM_SHARP_FRACTION
        # The sharp regions around a subject are returned unchanged, so they must be clean enough.
        can_confine = is_local and self.finest.noise_floor < MAX_SUBJECT_NOISE
        if can_confine and not is_mostly_blurred:
            hypotheses += self.fit_subjects(scale_progress(progress, 0, 0.2))
        if is_mostly_blurred or (not hypotheses and self._is_blurred_at_finer_scale()):
            stage = scale_progress(progress, 0.2, 0.8)
            hypotheses += self.fit_uniform(
                can_confine and is_mostly_blurred, has_sufficient_roll, stage
            )
        if can_roll and not any(map(self._is_sufficient, hypotheses)):
            hypotheses += fit_roll_once(scale_progress(progress, 0.8, 1))
        return max(hypotheses, key=lambda hypothesis: hypothesis.gain, default=None)

    def fit_uniform(
        self,
        can_confine: bool,
        has_alternative: Callable[[ProgressCallback], bool],
        progress: ProgressCallback,
    ) -> list[Hypothesis]:
        """One PSF for the whole image, and for all but its few sharp regions."""
        blur_map = self.blur_map
        cells = blur_map.blurred_probability > subjects.MIN_BLURRED_PROBABILITY
        has_sharp_regions = can_confine and self.sharp_fraction > MIN_SUBJECT_SHARP_FRACTION
        is_defocus = blur_map.measure_motion_probability(cells) < MIN_MOTION_PROBABILITY
        has_sharp_regions &= is_defocus or not self.finest.has_clipped_pixels  # streaks look sharp
        if has_sharp_regions and is_defocus and subjects.is_background(blur_map, cells):
            return []
        candidate = estimate_uniform_psf(
            self.finest, None, self.denoiser, self.device, progress, False, has_alternative
        )
        if candidate.score < MIN_SCORE + self.noise_penalty:
            return []
        hypotheses = [_to_uniform_hypothesis(candidate)]
        if (
            has_sharp_regions
            and (improvement := self._map_improvement(candidate.psf, cells)).max() > 0
        ):
            hypotheses.append(self._confine([candidate], [improvement]))
        return hypotheses

    def fit_roll(self, progress: ProgressCallback) -> list[Hypothesis]:
        sigma = float(to_principal_axes(self.blur_map.average(self.blur_map.moments))[1])
        roll = estimate_roll(self.overview, sigma, progress)
        if roll is None:
            return []
        gain = roll.gain + float(np.interp(roll.evidence, *GAIN_BY_ROLL_EVIDENCE))
        if gain < MIN_ROLL_GAIN + self.noise_penalty:
            return []
        field = roll.trajectory.rescale(get_plane_shape(self.finest.y)).render_field()
        field = replace(field, psfs=quantize_psfs(field.psfs))
        return [Hypothesis(field, gain - ROLL_PENALTY, gain)]

    def fit_subjects(self, progress: ProgressCallback) -> list[Hypothesis]:
        blur_map, shape = self.blur_map, get_plane_shape(self.finest.y)
        available = torch.ones_like(blur_map.detail, dtype=torch.bool)
        candidates, improvements = [], []
        for index in range(MAX_SUBJECT_COUNT):
            cells = subjects.find_subject(blur_map, available)
            if cells is None:
                break
            available &= ~cells
            if subjects.is_background(blur_map, cells):
                continue
            stage = scale_progress(progress, 1 - 0.5**index, 1 - 0.5 ** (index + 1))
            level = self.finest.restrict(subjects.resize_cells(cells, shape) > 0.5)
            candidate = self._estimate_psf(level, stage)
            if subjects.is_convincing(candidate, blur_map, cells, self.overview.scale):
                improvement = self._map_improvement(candidate.psf, cells)
                if subjects.is_large_enough(improvement > 0):
                    available &= improvement <= 0
                    candidates.append(candidate)
                    improvements.append(improvement)
        return [self._confine(candidates, improvements)] if candidates else []

    def fit_region(
        self, region: Array, window: Window, progress: ProgressCallback
    ) -> Hypothesis | None:
        """For a boolean ``region`` of the image, of which ``finest`` is the ``window``.

        A box holds some background, so the PSF applies only where it improves the image.
        """
        blur_map, marked = self.blur_map, torch.from_numpy(region[window].copy())
        cells = subjects.resize_cells(marked, blur_map.detail.shape) > 0.5
        probability = subjects.smooth_cells(blur_map.blurred_probability, blur_map.detail, 1)
        blurred = cells & (probability > 0.5)
        mask = marked & (subjects.resize_cells(blurred, marked.shape) > 0.5)
        if mask.sum() < MIN_BLURRED_FRACTION * marked.sum():
            blurred, mask = cells, marked
        candidate = self._estimate_psf(self.finest.restrict(mask), progress)
        if self.family is None and candidate.score < MIN_REGION_SCORE:
            return None
        improvement = self._map_improvement(candidate.psf, blurred, REGION_BIAS)
        improved = marked & (subjects.resize_cells(improvement, marked.shape) > 0)
        labels = np.zeros(region.shape, np.uint8)
        labels[window] = (improved if improved.any() else mask).numpy()
        field = confine_psfs([_finalize_psf(candidate)], labels)
        return Hypothesis(field, candidate.gain, candidate.score)

    def _confine(self, candidates: list[Candidate], improvements: list[Tensor]) -> Hypothesis:
        """Each PSF applies where it improves the image, and more than the others do."""
        evidence = torch.stack([torch.zeros_like(improvements[0]), *improvements])
        shape, detail = get_plane_shape(self.finest.y), self.blur_map.detail
        labels = torch.stack([subjects.resize_cells(e, shape) for e in evidence]).max(0).indices
        field = confine_psfs([_finalize_psf(c) for c in candidates], labels.numpy())
        gain = float((evidence.amax(0) * detail).sum() / detail.sum())
        return Hypothesis(field, gain - CONFINEMENT_PENALTY, candidates[0].score)

    def _estimate_psf(self, level: PyramidLevel, progress: ProgressCallback) -> Candidate:
        is_subject = level is not self.finest
        return estimate_uniform_psf(
            level, self.family, self.denoiser, self.device, progress, is_subject
        )

    def _map_improvement(self, psf: Tensor, seeds: Tensor, bias: float = 0) -> Tensor:
        """For each cell, positive where restoring with ``psf`` helps."""
        gain, probability = self._map_gain(psf), self.blur_map.blurred_probability
        evidence = bias + (gain + 4 * (probability - 0.7)).minimum(10 * (probability - 0.5))
        return subjects.select_improved_cells(evidence, self.blur_map.detail, seeds)

    def _map_gain(self, psf: Tensor) -> Tensor:
        """On the cells of the blur map."""
        size = max(psf.shape) / self.overview.scale
        level = self.overview.downsample(size / MAX_SCORED_PSF_SIZE)
        gain = PsfScorer(level).map_gain(rescale_psf(psf, 1 / level.scale))
        return subjects.resize_cells(gain, self.blur_map.detail.shape)

    def _is_sufficient(self, hypothesis: Hypothesis) -> bool:
        """In a large image, a PSF has been scored only on the region that it was fitted to."""
        if isinstance(hypothesis.blur, PsfField) or hypothesis.gain < SUFFICIENT_GAIN:
            return False
        if max(self.finest.y.shape) <= MAX_REGION_SIZE:
            return True
        gain = self._map_gain(torch.from_numpy(hypothesis.blur).float())
        detail = self.blur_map.detail
        return bool((gain * detail).sum() > SUFFICIENT_GAIN * detail.sum())

    def _is_blurred_at_finer_scale(self) -> bool:
        """Whether a large image has a blur that is too small to show in the overview."""
        if self.overview.scale < 1.3:
            return False
        blur_map = BlurMap.estimate(self.finest.crop_to_corners())
        return blur_map.measure_sharp_fraction(SHARP_PROBABILITY) < MIN_SUBJECT_SHARP_FRACTION


def _to_uniform_hypothesis(candidate: Candidate) -> Hypothesis:
    # Recurring streaks and a deep ripple in the spectrum also show that the blur is uniform.
    gain = max(candidate.gain, (candidate.gain + candidate.score) / 2)
    return Hypothesis(_finalize_psf(candidate), gain, candidate.score)


def _finalize_psf(candidate: Candidate) -> Array:
    """Quantized to 16 bits, so that every output format stores it exactly."""
    return trim_psf(quantize_psfs(threshold_psf(candidate.psf, 0.0005).numpy()))
