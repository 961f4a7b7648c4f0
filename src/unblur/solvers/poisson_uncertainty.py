"""The error of the Poisson solver's result, from the flux and the noise at each scale.

A pixel's error is mostly flux that was put into its neighbours. That is all of a marginal source,
the matched filter's noise for a brighter one, and the PSF's error for the brightest. The constants
are fitted on generated fields, so that two deviations cover 95% of the errors.
"""

from torch import Tensor

from unblur.core.filters import compute_local_max
from unblur.solvers.poisson_basis import MultiscaleBasis

MAX_POINT_ERROR, MAX_GAUSSIAN_ERROR = 25, 3  # relative, of sources far below their noise
POINT_NOISE_GAIN, POINT_MODEL_ERROR = 1.7, 0.09  # each for a PSF width of one pixel
GAUSSIAN_NOISE_GAINS, GAUSSIAN_MODEL_ERROR = (5, 6, 4, 0.6, 0.16), 0.5
NEIGHBOUR_FRACTION = 0.05  # of a point's flux that counts towards the adjacent pixels' error
MIN_CANDIDATE_SNR, MAX_CANDIDATE_SNR = 3, 15
PEAK_FRACTION, CANDIDATE_ERROR = 0.8, 0.3  # of a peak's height; of a candidate's flux
CORRECTION_ERROR = 1.3  # relative: the residual's flux is noise, or a source that was missed


def estimate_uncertainty(
    basis: MultiscaleBasis,
    coefficients: list[Tensor],
    weights: list[Tensor],
    correction: Tensor,
    matched: Tensor,
) -> Tensor:
    """The standard deviation of the error, on the canvas.

    Parameters
    ----------
    weights
        The mean inverse variance of the pixels that observe each coefficient.
    correction
        What the residual's flux added to the result.
    matched
        The matched filter's response to the compact light that is not in points.
    """
    width, flux = basis.psf_width, coefficients[0]
    point_noise, *flux_noises = (
        (scale.energy * weight).rsqrt() for scale, weight in zip(basis.scales, weights, strict=True)
    )
    for axis in (2, 3):
        flux = flux + NEIGHBOUR_FRACTION * (flux.roll(1, axis) + flux.roll(-1, axis))
    point_error = _compute_soft_min(MAX_POINT_ERROR * flux, POINT_NOISE_GAIN * width * point_noise)
    point_error += POINT_MODEL_ERROR * width * flux
    # A marginal peak there may be a star, whose flux belongs in one or two pixels.
    snr = matched * point_noise
    is_candidate = (snr > MIN_CANDIDATE_SNR) & (snr > PEAK_FRACTION * compute_local_max(snr, 5))
    point_error += is_candidate * CANDIDATE_ERROR * snr.clamp(max=MAX_CANDIDATE_SNR) * point_noise
    errors = [
        _compute_soft_min(MAX_GAUSSIAN_ERROR * c, gain * noise / (scale.sigma**2 + width**2))
        + GAUSSIAN_MODEL_ERROR * (width / scale.sigma) ** 2 * c
        for scale, c, noise, gain in zip(
            basis.scales[1:], coefficients[1:], flux_noises, GAUSSIAN_NOISE_GAINS, strict=True
        )
    ]
    return point_error.hypot(basis.synthesize_extended(errors)).hypot(CORRECTION_ERROR * correction)


def _compute_soft_min(a: Tensor, b: Tensor) -> Tensor:
    return a * b / (a + b)
