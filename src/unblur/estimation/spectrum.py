"""Windowed power spectra, and a fit of their signal and noise floor in radial bands."""

from functools import lru_cache

import torch
from torch import Tensor

from unblur.core.fourier import Shape, compute_otf, compute_power, fft, get_radial_frequency, ifft

BAND_EDGES = (0.012, 0.035, 0.07, 0.12, 0.2, 0.33, 0.8)  # in cycles per pixel
BAND_COUNT = len(BAND_EDGES) - 1
ATTENUATION_BIN_COUNT = 20
SCENE_EXPONENT = 2.4  # a natural scene's power is proportional to f ** -SCENE_EXPONENT
MIN_VARIANCE = 1e-4**2  # smaller variances are not distinguished
MAX_EFFECTIVE_SAMPLE_COUNT = 1500  # in a band, since the model is only approximate


@lru_cache(4)
def get_hann_window(shape: Shape) -> tuple[Tensor, Tensor]:
    """An H×W Hann window of unit energy, and its autocorrelation."""
    rows, columns = (torch.hann_window(n + 1)[1:] for n in shape)
    window = rows[:, None] * columns
    window = window / window.norm()
    return window, ifft(compute_power(fft(window)), shape)


def compute_windowed_spectrum(x: Tensor) -> Tensor:
    """The spectrum of …×H×W ``x`` under a Hann window, after subtracting its weighted mean."""
    window, _ = get_hann_window(tuple(x.shape[-2:]))
    mean = (x * window).sum((-2, -1), keepdim=True) / window.sum()
    return fft((x - mean) * window)


def compute_windowed_otf_power(otf: Tensor, shape: Shape) -> Tensor:
    """``|otf|²`` with the spectral leakage of a Hann window of ``shape``."""
    return fft(ifft(compute_power(otf), shape) * get_hann_window(shape)[1]).real


class RadialBands:
    """Frequencies binned by radius and by the PSF's attenuation.

    In each band, ``power = signal * |H|² / f ** SCENE_EXPONENT + floor``. Model errors fill the
    zeros of ``H``, so the floor measures them, whatever their cause.
    """

    def __init__(self, psf: Tensor, shape: Shape) -> None:
        self.otf = compute_otf(psf, shape)
        otf_power = compute_windowed_otf_power(self.otf, shape).clamp(min=1e-7)
        frequency = get_radial_frequency(shape, psf.device).clamp(min=1e-3)
        slot_count = BAND_COUNT + 1  # the last holds the frequencies outside all bands
        band = (torch.bucketize(frequency, torch.tensor(BAND_EDGES)) - 1).flatten() % slot_count
        band_sizes = band.bincount(minlength=slot_count).clamp(min=1)
        mean_otf_power = band.bincount(otf_power.flatten(), slot_count) / band_sizes
        self.log_otf_power = (mean_otf_power + 1e-7)[:BAND_COUNT].log()
        profile = (otf_power * frequency**-SCENE_EXPONENT).flatten()
        profile = profile / (band.bincount(profile, slot_count) / band_sizes)[band]
        attenuation = 2 * profile.log() + ATTENUATION_BIN_COUNT - 5
        attenuation = attenuation.clamp(0, ATTENUATION_BIN_COUNT - 1).long()
        self._bin_indices = band * ATTENUATION_BIN_COUNT + attenuation
        self._bin_sizes = self._sum_bins(torch.ones_like(profile))
        self._profiles = self._sum_bins(profile) / self._bin_sizes.clamp(min=1)

    def fit_spectra(self, spectra: Tensor) -> Tensor:
        """Fit …×spectrum windowed ``spectra`` by Whittle's likelihood.

        Returns 5×``BAND_COUNT`` values: the floor's log amplitude, its uncertainty, the log
        amplitudes of the signal and of the total, and the misfit.
        """
        sums = self._sum_bins(compute_power(spectra).flatten(0, -3).mean(0) + MIN_VARIANCE)
        counts = self._bin_sizes.sum(1).clamp(min=1)
        log_ratios = torch.arange(-9, 5, 0.2)[:, None]  # of the floor to the signal
        model = self._profiles + log_ratios.exp()[..., None]
        log_signal = ((sums / model).sum(2) / counts).clamp(min=1e-12).log()
        cost = log_signal + (self._bin_sizes * model.log()).sum(2) / counts
        # The window correlates adjacent frequencies.
        sample_counts = counts * spectra[..., 0, 0].numel() / 8
        posterior = (-sample_counts.clamp(max=MAX_EFFECTIVE_SAMPLE_COUNT) * cost).softmax(0)
        log_floor = (posterior * (log_signal + log_ratios)).sum(0)
        uncertainty = (posterior * (log_signal + log_ratios - log_floor) ** 2).sum(0).sqrt()
        log_total = (sums.sum(1) / counts).clamp(min=MIN_VARIANCE).log()
        bin_means = (sums / self._bin_sizes.clamp(min=1)).clamp(min=MIN_VARIANCE)
        misfit = cost.amin(0) - (self._bin_sizes * bin_means.log()).sum(1) / counts
        log_powers = torch.stack([log_floor, (posterior * log_signal).sum(0), log_total])
        floor, signal, total = log_powers.clamp(min=-20) / 2
        return torch.stack([floor, uncertainty, signal, total, misfit.clamp(0, 1).sqrt()])

    def _sum_bins(self, values: Tensor) -> Tensor:
        bin_count = (BAND_COUNT + 1) * ATTENUATION_BIN_COUNT
        sums = self._bin_indices.bincount(values.flatten(), bin_count)
        return sums.view(-1, ATTENUATION_BIN_COUNT)[:BAND_COUNT]
