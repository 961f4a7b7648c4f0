import numpy as np
import pytest
import torch
from scenes import SHAKE_PSF, apply_blur
from skimage import draw

from unblur.core.fourier import compute_otf, fft
from unblur.core.normalization import Normalization
from unblur.estimation.blind.edges import EDGE_STRATEGIES, estimate_salient_edges, fit_psf_to_edges
from unblur.estimation.blind.fit import PsfLeastSquares
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.support import compute_centroid, make_delta_psf, rescale_psf
from unblur.operators.convolution import Convolution
from unblur.psf.geometry import compute_principal_axes, compute_psf_distance
from unblur.psf.parametric import make_gaussian_psf, make_motion_psf


def draw_disks(size=128):
    scene, rng = np.full((size, size), 0.1, np.float32), np.random.default_rng(0)
    for _ in range(25):
        pixels = draw.disk(rng.uniform(0, size, 2), rng.uniform(6, 14), shape=scene.shape)
        scene[pixels] = rng.uniform(0.1, 0.9)
    return scene


def test_salient_edges_recover_blurred_steps():
    scene = torch.zeros(1, 1, 64, 64)
    scene[..., 20:44] = 1
    operator = Convolution.from_psf(torch.tensor(make_gaussian_psf(1.5)).float(), (64, 64))
    _, edges = estimate_salient_edges(operator.apply_forward(scene), operator, 2e-3)
    profile = edges[1, 0, 0, 32]
    assert not edges[0].any()
    assert (int(profile.argmax()), int(profile.argmin())) == (19, 43)
    assert profile.count_nonzero() <= 6


@pytest.mark.parametrize("strategy", EDGE_STRATEGIES)
def test_fit_psf_to_edges_recovers_motion(strategy):
    expected = make_motion_psf(5, 30)
    gamma = 2.2 if strategy.has_sparse_intensity else 1
    linear = apply_blur(draw_disks() ** gamma, expected, 0.001)[0].clip(0)
    y = torch.tensor(linear ** (1 / gamma))[None, None]
    level = PyramidLevel.from_values(y, Normalization(0, 1))
    psf, gain = make_delta_psf((9, 9)), strategy.compute_gain(level)
    for completed_levels in range(3):
        psf = fit_psf_to_edges(level, strategy, gain, psf, completed_levels)
    assert compute_psf_distance(expected, psf.numpy()) < 0.5
    assert compute_principal_axes(psf.numpy())[2] == pytest.approx(30, abs=10)


def test_psf_least_squares_recovers_psf_from_true_scene():
    scene = fft(torch.randn(1, 64, 64, generator=torch.Generator().manual_seed(0)))
    expected, initial = torch.tensor(SHAKE_PSF).float(), make_delta_psf(SHAKE_PSF.shape)
    residual = scene * compute_otf(expected - initial, (64, 64))
    psf = PsfLeastSquares(initial, scene, residual, (64, 64)).solve_nonnegative()
    torch.testing.assert_close(psf, expected, atol=1e-4, rtol=0)


def test_rescale_psf_scales_or_removes_centroid_offset():
    psf = torch.tensor(np.pad(make_gaussian_psf(1), ((2, 0), (0, 0)))).float()
    assert compute_centroid(rescale_psf(psf, 2)) == pytest.approx((2, 0), abs=0.01)
    assert compute_centroid(rescale_psf(psf, 2, recentre=True)) == pytest.approx((0, 0), abs=0.01)
