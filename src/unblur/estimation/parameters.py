"""The parameters that are estimated once for each plane, so that all its tiles share them."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from unblur.core.arrays import Array
from unblur.core.gamma import CAMERA_GAMMA
from unblur.core.normalization import Normalization
from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane
from unblur.estimation.highlights import estimate_clipping_margin
from unblur.estimation.noise import LEVEL_COUNT, NoiseEstimate, estimate_noise_levels
from unblur.estimation.noise_floor import bound_noise_estimate
from unblur.estimation.patches import NormalizedPatches, measure_structure
from unblur.estimation.psf_correction import correct_psf
from unblur.estimation.resolution import select_reduction
from unblur.estimation.sample import PlaneSample
from unblur.operators.problem import get_effective_sigma
from unblur.priors.network import UNet
from unblur.psf.description import is_bell_shaped
from unblur.solvers.poisson_noise import PhotonNoise

MIN_POISSON_FRACTION = 1 / 3  # of a channel's planes; the rest may be empty or out of focus
# The least model error of a PSF that is known to be inexact, in each band. The noise estimate
# misses much of it, and the prior would turn that into mottling.
INEXACT_PSF_NOISE_LEVELS = (0.016, 0.012, 0.008, 0.004, 0.008)


@dataclass(frozen=True)
class ImageParameters:
    """What the solvers need to know about one plane."""

    psf: Tensor  # of odd size, after any correction
    normalization: Normalization
    noise_levels: Tensor  # 1×5, normalized
    noise: float  # the white noise's standard deviation, in the image's units
    gamma: float
    method: str  # the solver that runs: "network", or any method but "auto"
    is_grey: bool  # three identical channels
    photon_noise: PhotonNoise | None  # normalized; set for the Poisson solver
    is_clean: bool = False  # a photograph with neither blur nor visible noise
    reduction: float = 1.0  # the factor by which the solver's grid is coarser than the image's
    uses_camera_denoiser: bool = False  # for a photograph without blur, whose noise is not white
    clipping_margin: float = 0.0  # by which the solver lowers the white level
    uses_teacher: bool = False  # instead of the bundled prior


def estimate_parameters(
    planes: list[Plane],
    psfs: list[Array],
    options: RestoreOptions,
    network: UNet,
    device: torch.device,
    has_roll: bool = False,
) -> list[ImageParameters]:
    """Estimate the parameters of each plane. Planes that share a PSF share its correction.

    Parameters
    ----------
    psfs
        One h×w PSF for all channels, or one for each.
    options
        Its ``noise`` and ``gamma`` override the estimates.
    network
        The bundled prior, on ``device``.
    has_roll
        Whether each PSF is only the centre of a field that covers the plane.
    """
    if options.method == "poisson" and (options.average or options.gamma not in (None, 1)):
        name = "average" if options.average else "gamma"
        raise ValueError(
            f"the method poisson needs linear pixel values, not {name}={getattr(options, name)}"
        )
    parameters: dict[int, ImageParameters] = {}
    for psf_index, psf in enumerate(psfs):
        group = {n: p for n, p in enumerate(planes) if p.channel % len(psfs) == psf_index}
        members = list(group.values())
        estimates = _estimate_group(members, psf, options, network, device, has_roll)
        parameters.update(zip(group, estimates, strict=True))
    return [parameters[n] for n in range(len(planes))]


def _estimate_group(
    planes: list[Plane],
    psf: Array,
    options: RestoreOptions,
    network: UNet,
    device: torch.device,
    has_roll: bool,
) -> list[ImageParameters]:
    """For planes with one PSF, which is corrected on the plane with the best contrast to noise."""
    estimates, best_score, reference, is_scientific = [], 0.0, None, False
    for plane in planes:
        sample = PlaneSample.from_plane(plane, psf, options)
        if has_roll and sample.is_photo and options.gamma is None and options.method != "poisson":
            # The estimator takes the PSF's variation for a wrong gamma.
            sample = replace(sample, options=replace(options, gamma=CAMERA_GAMMA))
        estimate, patches = _estimate_plane(sample, sample.needs_photometry, network)
        estimates.append(estimate)
        is_scientific |= estimate.photon_noise is not None or sample.is_photon_data
        noise_levels = estimate.noise_levels / options.smooth
        score = float(measure_structure(patches.x).max() / get_effective_sigma(noise_levels))
        if reference is None or score > best_score:
            best_score, reference = score, (patches, estimate.psf, estimate.gamma, noise_levels)
        if sample.is_photo and estimate.method == "network" and options.allows_reduction:
            arguments = (patches, estimate.psf, estimate.gamma, estimate.noise_levels)
            factor = select_reduction(*arguments, math.prod(plane.shape), network, device)
            estimates[-1] = replace(estimate, reduction=factor)
    estimates = _unify_methods(planes, estimates, psf, options, network)
    # The baseline methods and periodic blur are textbook settings, whose PSFs are exact. The
    # correction is validated on photographs, and would bias measurements.
    if reference is None or options.method != "auto":
        return estimates
    inexactness = float(has_roll)  # interpolating between PSFs is never exact
    is_correctable = not is_scientific and options.boundary == "open"
    if is_correctable and (corrected := correct_psf(*reference, network, device)) is not None:
        estimates = [replace(e, psf=corrected) for e in estimates]
        inexactness = max(inexactness, 1 - float(corrected.max()))  # a narrow PSF has little error
    floor = inexactness * options.smooth * torch.tensor(INEXACT_PSF_NOISE_LEVELS)
    return [  # the teacher tolerates a PSF's error
        e if e.uses_teacher else replace(e, noise_levels=e.noise_levels.maximum(floor))
        for e in estimates
    ]


def _unify_methods(
    planes: list[Plane],
    estimates: list[ImageParameters],
    psf: Array,
    options: RestoreOptions,
    network: UNet,
) -> list[ImageParameters]:
    """Give each channel one solver, so that the planes of a series remain comparable."""
    votes = defaultdict(list)
    for plane, estimate in zip(planes, estimates, strict=True):
        votes[plane.channel].append(estimate.photon_noise is not None)
    is_poisson = {channel: fmean(v) >= MIN_POISSON_FRACTION for channel, v in votes.items()}

    def estimate_again(plane: Plane) -> ImageParameters:
        sample = PlaneSample.from_plane(plane, psf, options)
        return _estimate_plane(sample, is_poisson[plane.channel], network)[0]

    return [
        estimate
        if is_poisson[plane.channel] == (estimate.photon_noise is not None)
        else estimate_again(plane)
        for plane, estimate in zip(planes, estimates, strict=True)
    ]


def _estimate_plane(
    sample: PlaneSample, is_poisson: bool, network: UNet
) -> tuple[ImageParameters, NormalizedPatches]:
    """The parameters under the uncorrected PSF, and the patches that they come from."""
    options = sample.options
    psf, normalization, patches = sample.psf, sample.normalization, sample.patches
    is_linear = (
        sample.has_pedestal
        or (not sample.is_photo and is_bell_shaped(psf.double().numpy()))
        or psf.numel() == 1  # without blur, the gamma has no effect
        or sample.is_calibrated
    )
    if is_poisson:
        sigma = sample.photon_noise.sky_variance.mean().sqrt()
        estimate = NoiseEstimate(sigma.expand(LEVEL_COUNT), 1.0)
    elif options.gamma or is_linear or (patches.x.shape[1] == 1 and sample.has_shot_noise):
        estimate = estimate_noise_levels(patches, psf, options.gamma or 1.0, sample.is_photo)
    else:
        zero_based, zero_based_patches = sample.zero_based, patches
        if zero_based != normalization:
            zero_based_patches = NormalizedPatches.from_values(sample.values, zero_based)
        estimate = estimate_noise_levels(zero_based_patches, psf, None, sample.is_photo, network)
        if estimate.gamma != 1:
            normalization, patches = zero_based, zero_based_patches
        estimate = replace(estimate, levels=estimate.levels * zero_based.span / normalization.span)

    is_clean = False
    is_photograph = sample.has_display_range or patches.x.shape[1] == 3
    is_sharp_photo = psf.numel() == 1 and is_photograph and not is_poisson
    if is_sharp_photo and (patches.missing is None or options.mask is None):
        estimate, is_clean = bound_noise_estimate(estimate, patches, options.is_automatic)

    user_noise = None if options.noise is None else options.noise / normalization.span
    automatic_method = "poisson" if is_poisson else "network"
    is_default_prior = options.method == "auto" and options.prior is None and not is_poisson
    has_camera_noise = is_sharp_photo and estimate.is_camera_noise and options.noise is None
    parameters = ImageParameters(
        psf=psf,
        normalization=normalization,
        noise_levels=estimate.get_solver_levels(user_noise, psf) * options.smooth,
        noise=estimate.white_noise * normalization.span if options.noise is None else options.noise,
        gamma=estimate.gamma,
        method=automatic_method if options.method == "auto" else options.method,
        is_grey=sample.is_grey,
        photon_noise=sample.photon_noise if is_poisson else None,
        is_clean=is_clean,
        clipping_margin=estimate_clipping_margin(patches) if sample.is_photo else 0.0,
        uses_camera_denoiser=is_default_prior and has_camera_noise,
        # Grey images are mostly documents and measurements, where accuracy outweighs time.
        uses_teacher=is_default_prior and patches.x.shape[1] == 1,
    )
    return parameters, patches
