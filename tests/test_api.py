"""The quality of ``restore`` on known inputs."""

from typing import get_args

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scenes import SHAKE_PSF, apply_blur, compress_jpeg, compute_psnr, load_photo, to_uint8
from scipy import ndimage

import unblur
from unblur.core.options import Method
from unblur.psf.geometry import compute_psf_distance
from unblur.psf.parametric import make_gaussian_psf, make_motion_psf

METHODS = [method for method in get_args(Method) if method != "dncnn"]


@pytest.mark.parametrize("grey", [False, True])
def test_restore_estimates_the_noise_and_deblurs(grey):
    y, expected = apply_blur(load_photo(grey=grey))
    result = unblur.restore(y, SHAKE_PSF)
    assert compute_psnr(result.image, expected) > compute_psnr(y, expected) + 5
    assert result.noise == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_improves_the_image(method):
    y, expected = apply_blur(load_photo(), noise=0.02)
    min_gain = 0.5 if method == "poisson" else 1  # its prior is of sources on a sky
    assert (
        compute_psnr(unblur.restore(y, SHAKE_PSF, method=method, gamma=1).image, expected)
        > compute_psnr(y, expected) + min_gain
    )


def test_border_error_is_within_twice_the_interior_error():
    y, expected = (x[60:156, 60:156] for x in apply_blur(load_photo(240)))
    error = np.abs(unblur.restore(y, SHAKE_PSF).image - expected).mean(2)
    border = np.ones(error.shape, bool)
    border[10:-10, 10:-10] = False
    assert error[border].mean() < 2 * error[~border].mean()


@pytest.mark.parametrize("seed", range(20))
def test_a_tiny_noiseless_image_improves(seed):
    top, left = np.random.default_rng(seed).integers(0, 260, 2)
    y, expected = apply_blur(
        load_photo(300, grey=True)[top : top + 36, left : left + 36], np.ones((5, 5)) / 25, 0
    )
    assert compute_psnr(unblur.restore(y, np.ones((5, 5))).image, expected) > compute_psnr(
        y, expected
    )


@pytest.mark.parametrize("method", get_args(Method))
@pytest.mark.parametrize("shape", [(4, 4), (4, 5), (6, 6)])
def test_an_impulse_returns_to_its_pixel(method, shape):
    impulse = np.zeros((33, 34))
    impulse[15, 18] = 1
    psf = np.random.default_rng(0).uniform(0.5, 1, shape)
    y, prior = ndimage.convolve(impulse, psf / psf.sum()), "bundled" if method == "dncnn" else None
    assert unblur.restore(y, psf, method=method, prior=prior).image.argmax() == impulse.argmax()


def test_result_reports_the_corrected_psf():
    actual_psf = make_motion_psf(11, 36)
    y, _ = apply_blur(load_photo(160), actual_psf, noise=0.002)
    result = unblur.restore(y, "motion:11,30")
    np.testing.assert_allclose(result.initial_psf, make_motion_psf(11, 30))
    correction = compute_psf_distance(result.initial_psf, result.psf)
    assert result.blur == f"motion:11,30, corrected by {correction:.1%}"
    errors = [compute_psf_distance(actual_psf, psf) for psf in (result.psf, result.initial_psf)]
    assert errors[0] < 0.9 * errors[1]


def test_the_psf_is_not_flipped():
    psf = np.zeros((7, 7))
    psf[:, 0] = psf[-1] = 1 / 13
    y, expected = apply_blur(load_photo(), psf)
    correct, flipped = (
        compute_psnr(unblur.restore(y, k).image, expected) for k in (psf, psf[::-1, ::-1])
    )
    assert correct > flipped + 5


@pytest.mark.parametrize("shape", [(45, 47), (33, 63), (7, 9), (100, 36)])
def test_odd_sizes_keep_their_frame(shape):
    colour = (0.8, 0.2, 0.3)
    scene = np.full((shape[0] + 4, shape[1] + 4, 3), colour, np.float32)
    scene[5:-5, 5:-5] = 0.5
    y, _ = apply_blur(scene, make_gaussian_psf(0.5), 0.003)
    result = unblur.restore(y, "gaussian:0.5").image
    assert result.shape == y.shape
    assert (
        np.abs(np.concatenate([*result[[0, -1]], *result.swapaxes(0, 1)[[0, -1]]]) - colour).max()
        < 0.04
    )


@pytest.mark.parametrize("level", [1, 8, 25, 80])
def test_estimated_noise_is_as_good_as_given_noise(level):
    y, expected = apply_blur(load_photo(170), noise=level / 255)
    given, estimated = (
        compute_psnr(unblur.restore(y, SHAKE_PSF, noise=n, gamma=1).image, expected)
        for n in (level / 255, None)
    )
    assert estimated > given - 0.1


def test_a_jpeg_improves_without_amplified_blocks():
    y, expected = apply_blur(load_photo(256), noise=0.004)
    compressed = compress_jpeg(y, 75)
    result = unblur.restore(compressed, SHAKE_PSF).image

    def measure_blockiness(x):
        steps = np.abs(np.diff(x.astype(float), axis=1))
        return steps[:, 7::8].mean() / steps.mean()

    assert compute_psnr(result / 255, expected) > compute_psnr(compressed / 255, expected) + 3
    assert measure_blockiness(result) < measure_blockiness(compressed)


@pytest.mark.parametrize("gamma", [1, 2.2])
def test_a_clipped_lamp_leaves_no_dark_ring(gamma):
    scene = 0.25 + 0.2 * load_photo(160, grey=True)
    distance = np.hypot(*np.ogrid[-80:80, -80:80])
    linear = np.where(distance < 4, 8, scene**gamma)
    y, expected = (np.clip(x, 0, 1) ** (1 / gamma) for x in apply_blur(linear, noise=0.001))
    darkening = expected - unblur.restore(to_uint8(y), SHAKE_PSF, gamma=gamma).image / 255
    assert ndimage.uniform_filter(darkening, 3).max() < 0.08


@pytest.mark.parametrize("gamma", [1, 2.2])
def test_gamma_is_estimated_from_the_image(gamma):
    linear, _ = apply_blur(load_photo(300) ** gamma, noise=0)
    shot = np.random.default_rng(0).normal(linear, np.sqrt(1e-4 * linear.clip(0) + 1e-6))
    assert unblur.restore(compress_jpeg(shot.clip(0) ** (1 / gamma), 92), SHAKE_PSF).gamma == gamma


def test_smooth_reduces_gradients_monotonically():
    y, _ = apply_blur(load_photo())
    edges = [
        np.abs(np.diff(unblur.restore(y, SHAKE_PSF, smooth=s).image, axis=0)).mean()
        for s in (0.5, 1, 3)
    ]
    assert edges[0] > edges[1] > edges[2]


def test_grey_text_is_restored_better_than_by_the_faster_prior():
    page = Image.new("L", (128, 128), 230)
    ImageDraw.Draw(page).text((0, 0), "Sphinx of black\nquartz, judge 42\n" * 4, 25, font_size=15)
    psf = make_gaussian_psf(1.4)
    y, expected = apply_blur(np.asarray(page) / 255, psf)
    default, faster = (unblur.restore(y, psf, prior=prior).image for prior in (None, "bundled"))
    assert compute_psnr(default, expected) > compute_psnr(faster, expected) + 0.5
