"""The least-squares PSF of an image, given an estimate of the sharp scene."""

import torch
from torch import Tensor

from unblur.core.fourier import (
    Shape,
    compute_otf,
    compute_power,
    get_fft_length,
    get_plane_shape,
    ifft,
)

ITERATION_COUNT = 40


class PsfLeastSquares:
    """``sum(weight * |Y - K X|² + penalty * |K|²)`` as a quadratic on the PSF's own support.

    Parameters
    ----------
    psf
        The current h×w estimate, of odd size, whose spectrum is ``K``.
    scene, residual
        The spectra ``X`` and ``Y - K X`` on a canvas of ``shape``, with any leading axes. The
        residual has been zeroed at invalid pixels.
    weight, penalty
        Scalars, or values for each frequency.
    """

    def __init__(
        self,
        psf: Tensor,
        scene: Tensor,
        residual: Tensor,
        shape: Shape,
        weight: Tensor | float = 1.0,
        penalty: Tensor | float = 0.0,
    ) -> None:
        height, width = get_plane_shape(psf)
        power = compute_power(scene).flatten(0, -3).sum(0) * weight
        cross_power = (residual * scene.conj()).flatten(0, -3).sum(0) * weight
        autocorrelation = crop_at_origin(ifft(power + penalty, shape), (height - 1, width - 1))
        scale = float(autocorrelation[height - 1, width - 1]) + 1e-20
        rhs = ifft(cross_power + power * compute_otf(psf, shape), shape)
        self._initial_psf = psf
        self._fft_shape = (get_fft_length(2 * height, 4), get_fft_length(2 * width, 4))
        self._hessian_spectrum = compute_otf(autocorrelation / scale, self._fft_shape).real
        self._rhs = crop_at_origin(rhs, (height // 2, width // 2)) / scale

    def solve_nonnegative(self, ridge: float = 0.0, l1_weights: Tensor | float = 0.0) -> Tensor:
        """Minimise by accelerated projected gradients. Penalties are relative to the diagonal."""
        step_size = 1 / (float(self._hessian_spectrum.max()) + ridge)
        # A gradient step is one filter and one offset.
        response = (1 - step_size * (self._hessian_spectrum + ridge)).to(torch.complex64)
        offset = step_size * (self._rhs - l1_weights)
        psf = extrapolated = self._initial_psf
        for iteration in range(ITERATION_COUNT):
            spectrum = torch.fft.rfft2(extrapolated, self._fft_shape).mul_(response)
            updated = ifft(spectrum, self._fft_shape)[: len(psf), : psf.shape[1]] + offset
            momentum = iteration / (iteration + 3)
            extrapolated, psf = torch.lerp(psf, updated.relu_(), 1 + momentum), updated
        return psf


def crop_at_origin(x: Tensor, radii: Shape) -> Tensor:
    """The part of a periodic array within ``radii`` of its origin, centred."""
    rows, columns = (torch.arange(-r, r + 1) % n for r, n in zip(radii, x.shape, strict=True))
    return x[rows[:, None], columns]
