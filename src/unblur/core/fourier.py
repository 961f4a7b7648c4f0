"""Fourier-domain helpers for any number of spatial axes, which come last in every tensor.

Spectra are those of real signals: their last axis has ``n // 2 + 1`` frequencies.
"""

from functools import lru_cache, reduce
from typing import TypeAlias

import torch
from scipy.fft import next_fast_len
from torch import Tensor

Shape: TypeAlias = tuple[int, ...]

BAND_CENTRES = (0.03, 0.09, 0.22, 0.5)  # in cycles per pixel
NETWORK_STRIDE = 16  # of the bundled prior


def fft(x: Tensor, ndim: int = 2) -> Tensor:
    """The real FFT over the last ``ndim`` axes."""
    spectrum: Tensor = torch.fft.rfftn(x, dim=tuple(range(-ndim, 0)))
    return spectrum


def ifft(spectrum: Tensor, shape: Shape) -> Tensor:
    """The inverse of ``fft`` for a signal of spatial ``shape``."""
    x: Tensor = torch.fft.irfftn(spectrum, shape)
    return x


def compute_power(spectrum: Tensor) -> Tensor:
    return spectrum.real**2 + spectrum.imag**2


def get_plane_shape(x: Tensor) -> tuple[int, int]:
    return x.shape[-2], x.shape[-1]


def get_fft_length(length: int, multiple: int = NETWORK_STRIDE) -> int:
    """The smallest multiple of ``multiple``, at least ``length``, with only small prime factors."""
    return next_fast_len(-(-length // multiple)) * multiple


def compute_otf(psf: Tensor, shape: Shape) -> Tensor:
    """The spectrum of PSFs centred at ``n // 2``, wrapped onto a periodic grid of ``shape``."""
    for axis, length in enumerate(shape, -len(shape)):
        offsets = torch.arange(psf.shape[axis], device=psf.device) - psf.shape[axis] // 2
        wrapped_shape = list(psf.shape)
        wrapped_shape[axis] = length
        psf = psf.new_zeros(wrapped_shape).index_add_(axis, offsets % length, psf)
    return fft(psf, len(shape))


def get_frequencies(shape: Shape, device: torch.device) -> tuple[Tensor, ...]:
    """Each axis' frequencies in cycles per pixel, shaped to broadcast over a spectrum."""
    axes = [torch.fft.fftfreq(length, device=device) for length in shape[:-1]]
    axes.append(torch.fft.rfftfreq(shape[-1], device=device))
    return tuple(
        values.view([-1 if other == axis else 1 for other in range(len(shape))])
        for axis, values in enumerate(axes)
    )


def get_radial_frequency(shape: Shape, device: torch.device) -> Tensor:
    return reduce(torch.hypot, get_frequencies(shape, device))


def get_laplacian_spectrum(shape: Shape, device: torch.device) -> Tensor:
    """The power spectrum of ``compute_gradient``: ``4 * sum(sin(pi * f) ** 2)``."""
    terms = ((torch.pi * f).sin() ** 2 for f in get_frequencies(shape, device))
    return 4 * reduce(torch.add, terms)


@lru_cache(4)
def get_band_weights(shape: Shape, device: torch.device) -> Tensor:
    """A triangular window in log frequency for each of ``BAND_CENTRES``. They sum to 1."""
    log_frequency = get_radial_frequency(shape, device).clamp(min=1e-6).log()
    centres = log_frequency.new_tensor(BAND_CENTRES).log().view(-1, *[1] * len(shape))
    ramps = ((log_frequency - centres[:-1]) / centres.diff(dim=0)).clamp(0, 1)
    ones = torch.ones_like(log_frequency)[None]
    return -torch.cat([ones, ramps, 0 * ones]).diff(dim=0)


def compute_band_means(values: Tensor, shape: Shape) -> Tensor:
    """Average a real-valued spectrum over each band; the bands replace its spatial axes."""
    weights = get_band_weights(shape, values.device).flatten(1).to(values)
    return torch.div(values.flatten(-len(shape)) @ weights.T, weights.sum(1).clamp(min=1e-6))


def interpolate_bands(log_values: Tensor, shape: Shape) -> Tensor:
    """From N×4 logarithms at ``BAND_CENTRES`` to values at every frequency, N×1×spectrum."""
    weights = get_band_weights(shape, log_values.device)
    return (log_values @ weights.flatten(1)).exp().view(-1, 1, *weights.shape[1:])
