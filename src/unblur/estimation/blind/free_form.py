"""Estimating a PSF of any shape: from edges and light streaks, from coarse to fine, then by EM."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unblur.estimation.blind.edges import EDGE_STRATEGIES, fit_psf_to_edges
from unblur.estimation.blind.families import select_psf_model
from unblur.estimation.blind.likelihood import WhittleLikelihood
from unblur.estimation.blind.progress import ProgressCallback, scale_progress
from unblur.estimation.blind.pyramid import COLOUR_GAMMA, SCALE_STEP, PyramidLevel, build_pyramid
from unblur.estimation.blind.refinement import (
    COARSE_SIGMA_RANGE,
    FINE_SIGMA_RANGE,
    NIGHT_MODEL_ERROR,
    PsfRefiner,
)
from unblur.estimation.blind.scoring import Candidate, PsfScorer
from unblur.estimation.blind.streaks import find_streak_psfs, weigh_streaks
from unblur.estimation.blind.support import (
    make_delta_psf,
    recentre_psf,
    rescale_psf,
    threshold_psf,
    widen_psf,
)
from unblur.estimation.highlights import find_lamps
from unblur.estimation.noise import estimate_noise_levels
from unblur.estimation.patches import NormalizedPatches
from unblur.priors import Denoiser
from unblur.psf.geometry import measure_extent

MIN_PSF_SIZE, MAX_PSF_SIZE = 33, 260  # bounds on the largest PSF, a sixth of the image
COARSEST_PSF_SIZE = 7  # of the largest PSF, at the coarsest level
MAX_LEVEL_PSF_SIZE = 52  # a larger PSF is not propagated to a finer level
# The first pass of EM fits a long PSF's low frequencies, for which area counts more than detail.
COARSE_REGION_SIZE, COARSE_FACTOR, MIN_COARSE_PSF_SIZE = 352, 1.5, 18
LONG_PSF_WIDENING = 0.45  # pixels; EM leaves a long path thin and speckled
MAX_CHEAP_PIXEL_COUNT = 400**2  # on larger levels, only the leading edge strategies continue
MAX_SCORE_DEFICIT = 1.0  # dB
STREAK_GROUP_COUNT = 2
MIN_CONCLUSIVE_EVIDENCE = 1.5  # dB, from streaks
INITIAL_PENALTY, REFINED_PENALTY = 1.2, 0.3  # dB; a free form is fitted to look sharp
REFINEMENT_MARGIN = 0.7  # dB; the score network cannot resolve the accuracy that EM adds


def estimate_free_form_psf(
    finest: PyramidLevel,
    seeds: Sequence[Tensor],
    denoiser: Denoiser,
    device: torch.device,
    progress: ProgressCallback,
) -> Candidate:
    """The best initial estimate, refined unless that fails. ``seeds`` are further initial ones."""
    size = min(finest.y.shape[2:])
    max_size = min(max(size / 6, MIN_PSF_SIZE), size / 3, MAX_PSF_SIZE)
    level, psfs = _search_pyramid(finest, max_size, scale_progress(progress, 0, 0.35))
    scorer = PsfScorer(level)
    starts = [(psf, 1) for psf in (*psfs, *(rescale_psf(seed, 1 / level.scale) for seed in seeds))]
    candidates = []
    for psf, streak_count in starts + find_streak_psfs(level, STREAK_GROUP_COUNT):
        progress(0.38)
        evidence = weigh_streaks(psf, streak_count)
        candidates.append((psf, evidence, scorer.score_psf(psf).add_evidence(evidence)))
    initial, evidence, best = max(candidates, key=lambda candidate: candidate[2].score)
    best = replace(best, psf=rescale_psf(initial, level.scale, recentre=True))
    best = best.add_evidence(-INITIAL_PENALTY)
    if evidence > MIN_CONCLUSIVE_EVIDENCE and level.has_clipped_pixels:  # clipped lamps mislead EM
        return best
    max_radius = max(_get_radius(max_size / level.scale), max(initial.shape) // 2)
    refiner = PsfRefiner(scorer.smoothed, max_radius, denoiser, device)
    if lamps := find_lamps(refiner.level.y, max(initial.shape)):
        refiner = replace(refiner, model_error=NIGHT_MODEL_ERROR)
    coarse = replace(refiner, level=_select_coarse_region(finest, refiner.level, initial))
    factor = coarse.level.scale / level.scale
    stage, gamma = scale_progress(progress, 0.4, 0.6), level.gamma
    psf = rescale_psf(initial, 1 / factor)
    # In linear light, the lamps would outweigh the scene while the PSF is still rough.
    psf = coarse.refine_psf(psf, 1.0 if lamps else gamma, COARSE_SIGMA_RANGE, stage)
    if not level.is_gamma_known:
        patches = NormalizedPatches(coarse.level.y, None, level.white_level)
        gamma = estimate_noise_levels(patches, psf, None, level.gamma == COLOUR_GAMMA).gamma
    stage = scale_progress(progress, 0.6, 0.98)
    psf = refiner.refine_psf(rescale_psf(psf, factor), gamma, FINE_SIGMA_RANGE, stage)
    if factor > 1 and level.scale == 1:  # from a coarser level, enlarging it widens it enough
        psf = widen_psf(psf, LONG_PSF_WIDENING)
    refined = scorer.score_psf(select_psf_model(psf, scorer.likelihood, max_radius))
    refined = refined.add_evidence(evidence / 2 - REFINED_PENALTY)
    return refined if refined.score > best.score - REFINEMENT_MARGIN else best


def _select_coarse_region(finest: PyramidLevel, level: PyramidLevel, psf: Tensor) -> PyramidLevel:
    """For ``psf``, in the pixels of ``level``, which is a region of ``finest``."""
    factor = COARSE_FACTOR * level.scale / finest.scale
    is_long = max(measure_extent(psf.numpy())) >= COARSE_FACTOR * MIN_COARSE_PSF_SIZE
    if is_long and min(finest.y.shape[2:]) >= factor * COARSE_REGION_SIZE:
        return finest.downsample(factor).crop_to_corners(COARSE_REGION_SIZE).smooth_unobserved()
    return level.crop_to_corners(COARSE_REGION_SIZE)


def _get_radius(psf_size: float) -> int:
    return max(COARSEST_PSF_SIZE // 2, math.ceil(psf_size / 2))


def _search_pyramid(
    finest: PyramidLevel, max_size: float, progress: ProgressCallback
) -> tuple[PyramidLevel, list[Tensor]]:
    """The level at which the search ends, and the edge strategies' PSFs of at most ``max_size``."""
    level_count = 1 + math.ceil(math.log(max_size / COARSEST_PSF_SIZE, SCALE_STEP))
    levels = build_pyramid(finest, level_count)
    reference = levels[max(0, level_count - 5)]
    gains = {strategy: strategy.compute_gain(reference) for strategy in EDGE_STRATEGIES}
    psfs = dict.fromkeys(EDGE_STRATEGIES, make_delta_psf((COARSEST_PSF_SIZE,) * 2))
    for completed_levels, depth in enumerate(reversed(range(level_count))):
        level = levels[depth].crop_to_corners()
        max_radius = _get_radius(max_size / SCALE_STEP**depth)
        for index, (strategy, psf) in enumerate(psfs.items()):
            if completed_levels:
                psf = threshold_psf(rescale_psf(psf, SCALE_STEP), 0.02)
                psf = recentre_psf(psf, 3, max_radius)
            limits = ((completed_levels + n / len(psfs)) / level_count for n in (index, index + 1))
            stage = scale_progress(progress, *limits)
            psfs[strategy] = fit_psf_to_edges(
                level, strategy, gains[strategy], psf, completed_levels, stage
            )
        if depth and max(max(psf.shape) for psf in psfs.values()) > MAX_LEVEL_PSF_SIZE:
            best = max(psfs.values(), key=WhittleLikelihood(level.y).compute_log_ratio)
            if max(measure_extent(best.numpy())) > MAX_LEVEL_PSF_SIZE:
                break
        if depth and len(psfs) > 1 and levels[depth - 1].y.numel() > MAX_CHEAP_PIXEL_COUNT:
            scorer = PsfScorer(level)
            scores = {strategy: scorer.score_psf(psf).score for strategy, psf in psfs.items()}
            min_score = max(scores.values()) - MAX_SCORE_DEFICIT
            psfs = {strategy: psfs[strategy] for strategy in psfs if scores[strategy] > min_score}
    return level, list(psfs.values())
