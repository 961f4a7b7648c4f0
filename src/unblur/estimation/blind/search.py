"""Estimating the blur from the image alone."""

import math
from dataclasses import replace

import numpy as np
import torch

from unblur.core.arrays import Array
from unblur.core.options import BlurFamily
from unblur.core.planes import Plane
from unblur.estimation.blind.description import describe_field
from unblur.estimation.blind.hypotheses import MAX_UNIFORM_SHARP_FRACTION, BlurSearch
from unblur.estimation.blind.progress import ProgressCallback, ignore_progress, scale_progress
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.region import read_analysis_level
from unblur.priors import Denoiser
from unblur.psf.description import describe_psf
from unblur.psf.field import PsfField
from unblur.psf.loading import NamedPsf
from unblur.psf.region import confine_psfs

CONFIDENT_SCORE = 2.0  # dB at which the confidence is a half


def estimate_blind_psf(
    planes: list[Plane],
    denoiser: Denoiser,
    device: torch.device,
    progress: ProgressCallback = ignore_progress,
    family: BlurFamily | None = None,
    region: Array | None = None,
    gamma: float | None = None,
) -> NamedPsf:
    """Estimate the blur that all ``planes`` share; the PSF is 1×1 if none is found.

    Parameters
    ----------
    denoiser
        The bundled network, on ``device``.
    progress
        Called with the fraction complete in every iteration. Raise from it to cancel.
    family
        If given, the best PSF of this family is returned, however little it gains.
    region
        A boolean H×W mask that confines the blur.
    gamma
        If known.
    """
    level, window = read_analysis_level(planes, region, scale_progress(progress, 0, 0.05))
    hypothesis, confidence, stage = None, 1.0, scale_progress(progress, 0.05, 1)
    if level is not None:
        level = level if gamma is None else replace(level, gamma=gamma, is_gamma_known=True)
        search = BlurSearch(level, family, denoiser, device)
        if region is None:
            hypothesis = search.find_best(_can_vary(planes, level), stage)
        else:
            hypothesis = search.fit_region(region, window, stage)
        confidence = min(1, search.sharp_fraction / MAX_UNIFORM_SHARP_FRACTION)
    progress(1.0)
    if hypothesis is None:
        identity = np.ones((1, 1))
        field = None if region is None else confine_psfs([identity], region)
        return NamedPsf(describe_psf(identity), identity, field, round(confidence, 2))
    confidence = round(1 / (1 + math.exp(CONFIDENT_SCORE - hypothesis.score)), 2)
    if isinstance(blur := hypothesis.blur, PsfField):
        return NamedPsf(describe_field(blur), blur.principal_psf, blur, confidence)
    return NamedPsf(describe_psf(blur), blur, confidence=confidence)


def _can_vary(planes: list[Plane], level: PyramidLevel) -> bool:
    """A field needs one plane that was analysed whole, and inpaints nothing in sharp regions."""
    plane = planes[0]
    has_no_nan = plane.pixels.dtype.kind != "f" or bool(level.observed_mask.all())
    is_whole = len(planes) == 1 and level.y.shape[2:] == plane.shape
    return is_whole and plane.mask is None and has_no_nan
