"""The generic sampler, which serves priors without trained heads, and the paper's samplers."""

import numpy as np
import pytest
import torch
from scenes import SHAKE_PSF, apply_blur, compute_psnr, load_photo

import unblur
from unblur.priors.loading import load_prior
from unblur.solvers.texture import draw_textures


def denoise(x, sigma):
    """The bundled prior as a plain callable, which hides its solver and its heads."""
    return load_prior("bundled", "auto", x.device)(x, sigma)


@pytest.mark.parametrize("noise", [0.02, 0.5])
def test_generic_detail_adds_texture_in_proportion_and_keeps_the_mean(noise):
    y, expected = apply_blur(load_photo(74), noise=noise)
    plain, half, full = (
        unblur.restore(y, SHAKE_PSF, prior=denoise, detail=detail).image for detail in (0, 0.5, 1)
    )
    assert np.abs(np.diff(full, 2, axis=0)).mean() > np.abs(np.diff(plain, 2, axis=0)).mean()
    np.testing.assert_allclose(half, (plain + full) / 2, atol=1e-5)
    assert np.abs((full - plain).mean((0, 1))).max() < 1e-4
    assert compute_psnr(full, expected) > compute_psnr(plain, expected) - 1.5


def test_generic_uncertainty_ranks_the_errors_and_grows_with_the_noise():
    mean_stds = []
    for noise in (0.01, 0.1):
        y, expected = apply_blur(load_photo(106), noise=noise)
        result = unblur.restore(y, SHAKE_PSF, prior=denoise, uncertainty=True)
        error, std = np.abs(result.image - expected).mean(2), result.uncertainty.mean(2)
        is_top_decile = std > np.quantile(std, 0.9)
        assert error[is_top_decile].mean() > 1.5 * error[~is_top_decile].mean()
        assert 0.25 < std.mean() / error.mean() < 2
        mean_stds.append(std.mean())
    assert mean_stds[1] > 1.3 * mean_stds[0]


def test_inject_passes_levels_and_steps_to_the_prior():
    levels = []

    def record_level(x, sigma):
        levels.append(sigma)
        return x

    options = {"method": "inject", "levels": [0.3, 0.1], "steps": 3, "ancestral": True}
    unblur.restore(apply_blur(load_photo(64))[0], SHAKE_PSF, prior=record_level, **options)
    assert len(levels) == 6
    assert levels[0] == pytest.approx(3 * levels[3])
    assert levels[0] > levels[1] > levels[2]


@pytest.mark.parametrize("degrees", [0, 30, 90, 135])
def test_draw_textures_orients_noise_along_the_contours(degrees):
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rows, columns = np.mgrid[:96, :96]
    image = torch.tensor(0.3 + 0.2 * np.sin((cosine * columns + sine * rows) / 5)).float()
    oriented, _ = draw_textures(image[None, None], torch.Generator().manual_seed(0))
    gradient_y, gradient_x = np.gradient(oriented[0, 0].numpy())
    normal, tangential = (
        cosine * gradient_x + sine * gradient_y,
        cosine * gradient_y - sine * gradient_x,
    )
    assert normal.std() > 2 * tangential.std()
