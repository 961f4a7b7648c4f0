"""The likelihood of a PSF given an image's power spectrum, by which candidates are compared."""

import torch
from torch import Tensor

from unblur.core.fourier import compute_otf, compute_power, get_frequencies, get_plane_shape
from unblur.estimation.spectrum import (
    SCENE_EXPONENT,
    compute_windowed_otf_power,
    compute_windowed_spectrum,
)

MAX_FREQUENCY = 0.35  # cycles per pixel
MAX_FREQUENCY_COUNT = 12_000
TAIL_INDEX = 5  # of the Lomax distribution that replaces the periodogram's exponential one
MIN_OTF_POWER = 1e-3  # even at the zeros of an accurate PSF
SCORING_ITERATIONS = 8


class WhittleLikelihood:
    """Whittle's likelihood of ``power = scene * |H|² + noise`` for a 1×1×H×W image ``y``.

    ``scene`` and ``noise`` are fitted for each PSF. ``scene`` is smooth in radius and angle, so
    only the ripple of ``|H|²`` is evidence: a smooth OTF, such as a Gaussian's, scores about zero.
    """

    def __init__(self, y: Tensor) -> None:
        self._shape = get_plane_shape(y)
        frequencies = torch.broadcast_tensors(*get_frequencies(self._shape, y.device))
        frequency_y, frequency_x = (frequency.flatten() for frequency in frequencies)
        radius = torch.hypot(frequency_y, frequency_x)
        indices = ((radius > 3 / min(self._shape)) & (radius < MAX_FREQUENCY)).nonzero()[:, 0]
        self._indices = indices = indices[:: len(indices) // MAX_FREQUENCY_COUNT + 1]
        self._power = compute_power(compute_windowed_spectrum(y[0, 0])).flatten()[indices] + 1e-9
        self._log_radius = log_radius = radius[indices].log() + 2
        angle = torch.atan2(frequency_y, frequency_x)[indices]
        harmonics = [function(n * angle) for n in (2, 4) for function in (torch.sin, torch.cos)]
        self._basis = torch.stack([log_radius**0, log_radius, log_radius**2 / 4, *harmonics], 1)
        # High frequencies are numerous and mostly noise, so each gets a lower weight.
        self._weights = (radius[indices] + 0.03) ** -1.5
        self._null_log_likelihood = self._compute_log_likelihood(torch.ones(1, 1))

    def compute_log_ratio(self, psf: Tensor) -> float:
        """The log likelihood ratio of an h×w ``psf`` to no blur, averaged over frequencies."""
        return self._compute_log_likelihood(psf) - self._null_log_likelihood

    def _compute_log_likelihood(self, psf: Tensor) -> float:
        otf_power = compute_windowed_otf_power(compute_otf(psf, self._shape), self._shape)
        model = self._fit_model(otf_power.flatten()[self._indices].clamp(min=0) + MIN_OTF_POWER)
        # Straight edges and periodic patterns cause peaks that no PSF explains: use heavy tails.
        costs = model.log() + (TAIL_INDEX + 1) * (self._power / model / TAIL_INDEX).log1p()
        return -float(costs @ self._weights / self._weights.sum())

    def _fit_model(self, otf_power: Tensor) -> Tensor:
        """The expected power at each sampled frequency, fitted by Fisher scoring."""
        power, log_radius = self._power, self._log_radius
        log_noise = power[log_radius > 0.7].median().log()
        whitened = power / otf_power * (SCENE_EXPONENT * log_radius).exp()
        coefficients = torch.zeros(self._basis.shape[1])
        coefficients[0], coefficients[1] = whitened[log_radius < 0].median().log(), -SCENE_EXPONENT
        for _ in range(SCORING_ITERATIONS):
            signal = (self._basis @ coefficients).exp() * otf_power
            model = signal + log_noise.exp()
            signal_fraction = (signal / model)[:, None]
            jacobian = torch.cat([self._basis * signal_fraction, 1 - signal_fraction], 1)
            weighted = jacobian.T * (self._weights / self._weights.mean())
            information = weighted @ jacobian + 5 * torch.eye(jacobian.shape[1])
            gradient = weighted @ (power / model - 1).clamp(max=TAIL_INDEX)
            step = torch.linalg.solve(information, gradient).clamp(-1, 1)
            coefficients, log_noise = coefficients + step[:-1], log_noise + step[-1]
        return model
