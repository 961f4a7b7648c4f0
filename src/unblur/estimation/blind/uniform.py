"""The best single PSF of an image or a region: candidates of each family, ranked by their score."""

import math
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

import torch
from torch import Tensor

from unblur.core.options import BlurFamily
from unblur.estimation.blind.blur_map import BlurMap, to_principal_axes
from unblur.estimation.blind.families import fit_defocus, fit_motion, make_elliptical_psf
from unblur.estimation.blind.free_form import estimate_free_form_psf
from unblur.estimation.blind.networks import FAMILIES
from unblur.estimation.blind.progress import ProgressCallback, scale_progress
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.scoring import Candidate, PsfScorer
from unblur.estimation.blind.support import narrow_psf
from unblur.priors import Denoiser
from unblur.psf.geometry import compute_principal_axes
from unblur.psf.parametric import make_disk_psf

MIN_LEVEL_SIZE, INITIAL_LEVEL_SIZE = 100, 700  # pixels on the shorter side
MIN_SIGMA, MAX_SIGMA = 3.0, 7.5  # of a PSF's major axis, at the scale where it is analysed
GAUSSIAN_SCALES, DISK_SCALES = (0.6, 0.75, 0.88, 1.0, 1.13), (0.8, 0.92)  # of the map's size
MIN_FORCED_SIGMA = 0.6
MAX_LENS_SIGMA, RESAMPLED_SIGMAS, OMITTED_SMOOTHING = 2.2, (1.3, 0.9), 0.75
MIN_RESAMPLED_SIZE = 48
MIN_FAMILY_PROBABILITY = 0.1
# Of shake or motion, below which no free form is estimated.
MIN_SHAKE_PROBABILITY, LIKELY_SHAKE_PROBABILITY, MIN_SUBJECT_SHAKE_PROBABILITY = 0.05, 0.3, 0.75
SUFFICIENT_SCORE = 2.0  # dB
MIN_RETRIED_SIZE, COARSE_PENALTY = 400, 1.5  # pixels, and dB, for a search at half the resolution
GAUSSIAN_MARGIN = 1.0  # dB; a free form that imitates a Gaussian scores as well, but rings
FAMILY_WEIGHT = 0.6  # dB for the logarithm of a family's probability

get_score = attrgetter("score")


def estimate_uniform_psf(
    finest: PyramidLevel,
    family: BlurFamily | None,
    denoiser: Denoiser,
    device: torch.device,
    progress: ProgressCallback,
    is_subject: bool = False,
    has_alternative: Callable[[ProgressCallback], bool] = lambda _: False,
) -> Candidate:
    """The PSF of the observed pixels of ``finest``, of any family unless ``family`` is given.

    A subject has too few pixels to keep a free-form PSF from fitting its texture. If the free
    form scores badly, it is searched again, unless ``has_alternative`` finds another explanation.
    """
    level, blur_map = select_analysis_scale(finest)
    probabilities = dict(zip(FAMILIES, blur_map.average(blur_map.families).tolist(), strict=True))
    probabilities["shake"] += probabilities["motion"]
    if family is not None:
        probabilities = {name: float(name == family) for name in FAMILIES}

    def add_prior(candidate: Candidate, name: str) -> Candidate:
        ratio = (probabilities[name] + 0.05) / (max(probabilities.values()) + 0.05)
        return candidate.add_evidence(FAMILY_WEIGHT * math.log(ratio))

    scorer, candidates = PsfScorer(level), {}
    for index, name in enumerate(("soft", "defocus", "motion"), 1):
        # A small Gaussian is also the gentle fallback for any blur.
        if probabilities[name] > MIN_FAMILY_PROBABILITY or (name == "soft" and family is None):
            psfs = _list_family_members(name, scorer, blur_map)
            psfs = psfs if probabilities[name] > MIN_FAMILY_PROBABILITY else psfs[:1]
            candidates[name] = add_prior(max(map(scorer.score_psf, psfs), key=get_score), name)
        progress(index / 30)
    best = max(candidates.values(), key=get_score, default=None)
    seeds = [candidates["motion"].psf] if "motion" in candidates else []
    stage = scale_progress(progress, 0.1, 1)
    if family is None and best is candidates["soft"] and best.score > 0 and not is_subject:
        sigma = math.sqrt(compute_principal_axes(best.psf.numpy())[0])
        if sigma > MAX_LENS_SIGMA:
            return _search_smoothed_image(finest, best, sigma, denoiser, device, stage)
    # The map takes a compact shake for a soft lens, so only a good disk ends the search early.
    is_explained = best is not None and best.score > SUFFICIENT_SCORE
    min_probability = MIN_SHAKE_PROBABILITY * is_explained
    if is_subject or (is_explained and best is candidates.get("defocus")):
        min_probability = MIN_SUBJECT_SHAKE_PROBABILITY if is_subject else LIKELY_SHAKE_PROBABILITY
    if best and (family is not None or probabilities["shake"] < min_probability):
        return best
    free_form = estimate_free_form_psf(
        finest, seeds, denoiser, device, scale_progress(stage, 0, 0.7)
    )
    is_retried = free_form.score < SUFFICIENT_SCORE and min(finest.y.shape[2:]) >= MIN_RETRIED_SIZE
    if is_retried and not has_alternative(scale_progress(stage, 0.7, 0.8)):
        # A camera's sharpening and denoising can leave the finest scale unlike any blur.
        stage = scale_progress(stage, 0.8, 1)
        coarse = estimate_free_form_psf(finest.downsample(2), [], denoiser, device, stage)
        free_form = max(free_form, coarse.add_evidence(-COARSE_PENALTY), key=get_score)
    if "soft" in candidates:
        candidates["soft"] = candidates["soft"].add_evidence(
            GAUSSIAN_MARGIN * probabilities["soft"]
        )
    return max([add_prior(free_form, "shake"), *candidates.values()], key=get_score)


def select_analysis_scale(finest: PyramidLevel) -> tuple[PyramidLevel, BlurMap]:
    """A region at the scale at which the blur has the size that the networks know, and its map."""
    size = min(finest.y.shape[2:])
    octave, visited = max(0, math.ceil(math.log2(size / INITIAL_LEVEL_SIZE))), set()
    while True:
        visited.add(octave)
        level = finest.downsample(2**octave).crop_to_corners()
        blur_map = BlurMap.estimate(level)
        sigma = to_principal_axes(blur_map.average(blur_map.moments))[1]
        octave += int(sigma > MAX_SIGMA) - int(sigma < MIN_SIGMA)
        if octave in visited or octave < 0 or size / 2**octave < MIN_LEVEL_SIZE:
            return level, blur_map


def _list_family_members(family: str, scorer: PsfScorer, blur_map: BlurMap) -> list[Tensor]:
    minor, major, angle = map(float, to_principal_axes(blur_map.average(blur_map.moments)))
    major, degrees = max(major, MIN_FORCED_SIGMA), math.degrees(angle)
    if family == "soft":
        return [make_elliptical_psf(s * minor, s * major, degrees) for s in GAUSSIAN_SCALES]
    if family == "motion":
        return [fit_motion(major, degrees, scorer.likelihood)]
    disks = (make_disk_psf(max(1, scale * (minor + major))) for scale in DISK_SCALES)
    likely = fit_defocus((minor + major) / 2, scorer.likelihood)
    return [likely, *(torch.tensor(disk, dtype=torch.float32) for disk in disks)]


def _search_smoothed_image(
    finest: PyramidLevel,
    gaussian: Candidate,
    sigma: float,
    denoiser: Denoiser,
    device: torch.device,
    progress: ProgressCallback,
) -> Candidate:
    """For a ``gaussian`` of ``sigma`` wider than any lens's: the image was enlarged or smoothed.

    That hides its shake, except at a coarser scale. Its noise was smoothed too, so the PSF omits
    most of the smoothing, whose removal would turn that noise into blotches.
    """
    candidates = [gaussian]
    for index, resampled_sigma in enumerate(RESAMPLED_SIGMAS):
        factor = min(sigma / resampled_sigma, min(finest.y.shape[2:]) / MIN_RESAMPLED_SIZE)
        stage = scale_progress(progress, *(i / len(RESAMPLED_SIGMAS) for i in (index, index + 1)))
        level = finest.downsample(factor)
        candidates.append(estimate_free_form_psf(level, [], denoiser, device, stage))
    best = max(candidates, key=get_score)
    return replace(best, psf=narrow_psf(best.psf, OMITTED_SMOOTHING * sigma))
