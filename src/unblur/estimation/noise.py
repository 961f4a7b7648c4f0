"""Estimating the error of the model ``psf * scene``, and whether the blur acted in linear light.

White noise is only part of that error: compression, demosaicing and an inexact PSF usually add
more. A small network, trained on simulated images, predicts all of it from statistics.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from unblur.core.fourier import BAND_CENTRES
from unblur.core.gamma import CAMERA_GAMMA
from unblur.estimation.gamma import build_gamma_network, classify_gamma, compare_restorations
from unblur.estimation.highlights import find_lamps
from unblur.estimation.patches import NormalizedPatches
from unblur.estimation.probe import ProbePatch
from unblur.estimation.statistics import (
    BLOCK_SIZE,
    compute_block_statistics,
    compute_features,
    estimate_log_sigmas,
)
from unblur.priors.network import UNet

WEIGHTS_PATH = Path(__file__).with_name("networks.safetensors")
FEATURE_COUNT, HIDDEN_WIDTH, LEVEL_COUNT = 129, 192, len(BAND_CENTRES) + 1
MIN_SPECTRUM_SIZE = 24  # pixels on each axis
MEDIAN_DIFFERENCE_PER_SIGMA = 0.95  # between adjacent pixels of white Gaussian noise
MIN_NOISE_LEVEL = 5e-4
MIN_MODEL_ERROR = 0.004  # no real PSF is exact, even where the image does not show it
LOW_BAND_SHRINKAGE = 0.6  # of the two lowest bands' log excess over the third
MAX_WHITE_LEVEL_RATIO = 1.6
MIN_PROBE_SIZE = 48  # pixels on each axis
MAX_PROBE_SIGMA = 0.06  # a larger error masks the ringing
MIN_PROBED_LOG_ODDS = -5  # below it, the statistics alone decide for a gamma of 1
# Tuned on validation images: the statistics' weight and an offset, for one patch and for several.
STATISTICS_CALIBRATIONS, PROBE_WEIGHT = ((0.3, 0.6), (0.5, -0.5)), 0.42
AMBIGUOUS_STATISTICS_WEIGHT = 0.1  # such statistics mostly show whether the image is a JPEG
MIN_NIGHT_EVIDENCE = 7  # clipped lamps come from a camera, but the dim remainder shows little
MAX_UNCERTAIN_LOG_ODDS, MAX_RESTORED_LOG_ODDS = 2, 3.5
MIN_NONLINEAR_LOG_ODDS = 2.5  # for images that may be linear data
MIN_CONFIDENT_PIXEL_COUNT = 64**2  # with fewer, the network is overconfident about the gamma


@dataclass(frozen=True)
class NoiseEstimate:
    """The model error's standard deviations, and the gamma under which they hold."""

    levels: Tensor  # in four luminance bands, then in chrominance
    gamma: float
    may_be_texture: bool = False  # set where the levels were lowered for that reason

    @property
    def white_noise(self) -> float:
        """The highest band's level: it holds no signal, so it has no model error."""
        return float(self.levels[len(BAND_CENTRES) - 1])

    @property
    def is_camera_noise(self) -> bool:
        """Whether the error is surely noise, and not white; for an image without blur."""
        is_white = self.levels.max() < MAX_WHITE_LEVEL_RATIO * self.levels.min()
        return not (is_white or self.may_be_texture)

    def get_solver_levels(self, user_noise: float | None, psf: Tensor) -> Tensor:
        """1×5 levels: the model error plus white noise, which ``user_noise`` replaces if given."""
        levels = self.levels
        if user_noise is not None:
            levels = (user_noise**2 + (levels**2 - self.white_noise**2).clamp(min=0)).sqrt()
        min_level = max(MIN_NOISE_LEVEL, MIN_MODEL_ERROR * (1 - float(psf.max())))
        return levels.clamp(min=min_level)[None]


def build_noise_network() -> nn.Module:
    """Maps features to relative log levels under each gamma, and the log odds of linear light."""
    layers: list[nn.Module] = []
    for input_count, dropout in ((FEATURE_COUNT, 0.1), (HIDDEN_WIDTH, 0.1), (HIDDEN_WIDTH, 0)):
        layers += [nn.Linear(input_count, HIDDEN_WIDTH), nn.SiLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(HIDDEN_WIDTH, 2 * LEVEL_COUNT + 1))


@cache
def _load_networks() -> nn.ModuleDict:
    with torch.device("meta"):
        networks = nn.ModuleDict({"noise": build_noise_network(), "gamma": build_gamma_network()})
    networks.load_state_dict(load_file(WEIGHTS_PATH), assign=True)
    return networks.eval().requires_grad_(False)


def estimate_noise_levels(
    patches: NormalizedPatches,
    psf: Tensor,
    gamma: float | None,
    is_photo: bool = False,
    prior: UNet | None = None,
) -> NoiseEstimate:
    """Estimate the levels of ``y - (psf * x ** gamma) ** (1 / gamma)`` from patches of ``y``.

    Parameters
    ----------
    psf
        h×w, with unit sum.
    gamma
        None selects 1 or ``CAMERA_GAMMA``.
    is_photo
        If so, lamps are ignored, and an uncertain gamma is estimated between the two, which bounds
        the loss. Otherwise it is 1, which keeps linear data linear.
    prior
        The bundled one. If given, a photograph's uncertain gamma is also tested by restoring.
    """
    lamps = find_lamps(patches.x, max(psf.shape)) if is_photo and psf.numel() > 1 else None
    patches = lamps.fade_contrast(patches) if lamps else patches
    x = patches.x
    if min(x.shape[2:]) < MIN_SPECTRUM_SIZE:
        return NoiseEstimate(_estimate_white_noise(patches).expand(LEVEL_COUNT), gamma or 1.0)
    log_sigma, features = compute_features(patches, psf)
    networks = _load_networks()
    encoded_offsets, linear_offsets, logit = networks["noise"](features).split(LEVEL_COUNT)
    log_levels = log_sigma + torch.stack([encoded_offsets, linear_offsets])
    if gamma is None:
        evidence = float(logit) * min(1, x[:, 0].numel() / MIN_CONFIDENT_PIXEL_COUNT)
        if lamps and len(x) > 1 and patches.white_level is not None:
            evidence = max(evidence, MIN_NIGHT_EVIDENCE)
        sigma = float(log_levels[:, 1:3].exp().mean(1).min())
        is_ambiguous = evidence > MIN_PROBED_LOG_ODDS
        can_probe = is_ambiguous and sigma < MAX_PROBE_SIGMA and min(x.shape[2:]) >= MIN_PROBE_SIZE
        slope, offset = STATISTICS_CALIBRATIONS[len(x) > 1]
        log_odds = slope * evidence + offset
        if can_probe:
            probe = ProbePatch.from_patches(patches)
            ringing = PROBE_WEIGHT * classify_gamma(probe, psf, sigma, networks["gamma"])
            log_odds += ringing
            # With several patches, the statistics are more reliable than one restoration.
            is_uncertain = is_photo and len(x) == 1 and abs(log_odds) < MAX_RESTORED_LOG_ODDS
            if is_uncertain and prior is not None:
                levels = log_levels.mean(0).exp().clamp(min=MIN_MODEL_ERROR)
                log_odds = ringing + compare_restorations(probe, psf, levels, prior)
                log_odds += AMBIGUOUS_STATISTICS_WEIGHT * evidence
        gamma = _select_gamma(log_odds, can_interpolate=is_photo and can_probe)
    weight = min(max((gamma - 1) / (CAMERA_GAMMA - 1), 0), 1)
    log_levels = log_levels[0].lerp(log_levels[1], weight)
    if psf.numel() > 1:  # a PSF's error is concentrated at edges, so its RMS oversmooths the rest
        log_levels[:2] -= LOW_BAND_SHRINKAGE * (log_levels[:2] - log_levels[2]).relu()
    levels = log_levels.exp()
    # A single bright point has the spectrum of strong noise, although the image hardly varies.
    return NoiseEstimate(levels.clamp(max=2 * float(x.std())), gamma)


def _select_gamma(log_odds: float, can_interpolate: bool) -> float:
    """The error of a wrong gamma grows quadratically, so a value in between risks the least."""
    if not can_interpolate:
        return CAMERA_GAMMA if log_odds > MIN_NONLINEAR_LOG_ODDS else 1.0
    weight = min(max(0.5 + log_odds / (2 * MAX_UNCERTAIN_LOG_ODDS), 0), 1)
    return round(1 + (CAMERA_GAMMA - 1) * weight, 2)


def _estimate_white_noise(patches: NormalizedPatches) -> Tensor:
    """One standard deviation, for patches that are too small to have a spectrum."""
    if min(patches.x.shape[2:]) < BLOCK_SIZE:
        differences = patches.x.flatten(2).diff().abs()
        median = float(differences.median()) if differences.numel() else 0.0
        return torch.tensor(median / MEDIAN_DIFFERENCE_PER_SIGMA)
    variance, degrees_of_freedom, _ = compute_block_statistics(patches.x, patches.missing)
    return estimate_log_sigmas(variance.mean(1), degrees_of_freedom).exp()
