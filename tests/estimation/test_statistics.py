import numpy as np
import pytest
import torch
from scenes import SHAKE_PSF, apply_blur, compress_jpeg, load_photo

from unblur.estimation.noise import FEATURE_COUNT
from unblur.estimation.patches import NormalizedPatches
from unblur.estimation.spectrum import RadialBands, compute_windowed_spectrum
from unblur.estimation.statistics import (
    compute_block_statistics,
    compute_features,
    estimate_log_sigmas,
    measure_blockiness,
)

PSF = torch.tensor(SHAKE_PSF).float()


@pytest.mark.parametrize("missing_fraction", [0, 0.4])
def test_block_statistics_measure_noise_on_quadratic_surface(missing_fraction):
    generator = torch.Generator().manual_seed(0)
    x = 30 * torch.linspace(-1, 1, 200) ** 2 + 0.02 * torch.randn(
        1, 1, 200, 200, generator=generator
    )
    missing = torch.rand(x.shape, generator=generator) < missing_fraction
    variance, degrees_of_freedom, _ = compute_block_statistics(
        x + missing, missing if missing_fraction else None
    )
    sigmas = estimate_log_sigmas(variance[:, 0], degrees_of_freedom, (0.05, 0.5, 0.85)).exp()
    assert sigmas.tolist() == pytest.approx([0.02] * 3, rel=0.05)


def test_block_statistics_exclude_clipped_areas():
    x = 0.02 * torch.randn(1, 1, 100, 200, generator=torch.Generator().manual_seed(0))
    x[..., 60:] = 0
    variance, degrees_of_freedom, _ = compute_block_statistics(x, None)
    sigma = estimate_log_sigmas(variance[:, 0], degrees_of_freedom).exp()
    assert float(sigma) == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize("sigma", [0.005, 0.03])
def test_radial_bands_floor_equals_white_noise(sigma):
    y = torch.tensor(apply_blur(load_photo(256, grey=True), noise=sigma)[0])[None]
    log_floor = RadialBands(PSF, y.shape[1:]).fit_spectra(compute_windowed_spectrum(y))[0]
    assert log_floor[-2:].exp().tolist() == pytest.approx([sigma] * 2, rel=0.25)


def test_blockiness_detects_jpeg_grid_at_any_offset():
    y = apply_blur(load_photo(200, grey=True))[0]
    clean, compressed = (
        torch.tensor(x[3:, 5:]).float()[None] for x in (y, compress_jpeg(y, 50) / 255)
    )
    assert (measure_blockiness(compressed) > measure_blockiness(clean) + 0.5).all()


@pytest.mark.parametrize("channel_count", [1, 3])
def test_compute_features_returns_noise_level_and_network_input(channel_count):
    y = torch.tensor(apply_blur(load_photo(128), noise=0.02)[0]).permute(2, 0, 1)[
        None, :channel_count
    ]
    log_sigma, features = compute_features(NormalizedPatches(y), PSF)
    assert np.exp(float(log_sigma)) == pytest.approx(0.02, rel=0.1)
    assert features.shape == (FEATURE_COUNT,)
