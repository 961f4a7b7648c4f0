from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import SHAKE_PSF, apply_blur, compute_psnr, load_photo, to_uint8
from scipy import ndimage
from skimage.registration import phase_cross_correlation

import unblur
from unblur.core.normalization import Normalization
from unblur.core.planes import Plane
from unblur.estimation.blind import free_form
from unblur.estimation.blind.blur_map import BlurMap
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.search import estimate_blind_psf
from unblur.estimation.blind.support import compute_centroid, widen_psf
from unblur.io.maps import write_psf
from unblur.psf.geometry import compute_psf_distance
from unblur.psf.loading import load_psf
from unblur.psf.parametric import make_disk_psf, make_gaussian_psf, make_motion_psf
from unblur.simulation.samples import make_camera_shake_psf


@pytest.mark.parametrize(
    ("psf", "description", "min_psnr_gain"),
    [
        (SHAKE_PSF, "found shake", 4),
        (make_motion_psf(13, 30), "found straight motion of 13 px", 4),
        (make_disk_psf(4), "found defocus of radius 4.", 3),
        (make_gaussian_psf(2), "found", 1),
    ],
)
def test_blind_restore_removes_blur_without_shifting(psf, description, min_psnr_gain):
    y, truth = apply_blur(load_photo(160, grey=True), psf, 0.005)
    result = unblur.restore(y)
    assert result.blur.startswith(description)
    assert compute_psnr(result.image, truth) > compute_psnr(y, truth) + min_psnr_gain
    shift, *_ = phase_cross_correlation(result.image, truth, upsample_factor=10, normalization=None)
    assert np.abs(shift).max() <= 0.5


@pytest.mark.parametrize("has_blurred_background", [False, True])
def test_blind_restore_preserves_sharp_image(has_blurred_background):
    image = load_photo(160)
    if has_blurred_background:
        subject = image[50:120, 40:110].copy()
        image = ndimage.gaussian_filter(image, (4, 4, 0))
        image[50:120, 40:110] = subject
    result = unblur.restore(image)
    assert result.blur == "no blur found"
    assert compute_psnr(result.image, image) > 38


def test_blind_restore_denoises_sharp_image():
    y, truth = apply_blur(load_photo(128), np.ones((1, 1)), 0.05)
    assert compute_psnr(unblur.restore(y).image, truth) > compute_psnr(y, truth) + 6


def test_saved_psf_reproduces_blind_result(command, tmp_path):
    Image.fromarray(to_uint8(apply_blur(load_photo(128), noise=0.005)[0])).save("a.png")
    assert "found shake" in command("a.png", "-o", "blind.png", "--save-psf", "psf.png")[1]
    assert command("a.png", "-o", "given.png", "--psf", "psf.png")[0] == 0
    np.testing.assert_array_equal(Image.open("blind.png"), Image.open("given.png"))
    psf = load_psf("psf.png")
    for suffix in ("png", "npy", "tif", "fits", "csv", "txt"):
        write_psf(tmp_path / f"copy.{suffix}", psf)
        np.testing.assert_allclose(load_psf(tmp_path / f"copy.{suffix}"), psf, rtol=1e-12)


def test_estimate_blind_psf_finds_island_and_reports_progress(denoiser, cpu):
    y = apply_blur(load_photo(160, grey=True), noise=0.005)[0]
    empty = np.full((1, 500, 5000), np.nan, np.float32)
    island = empty.copy()
    island[0, 30 : 30 + len(y), 4800 : 4800 + len(y)] = y
    planes, fractions, shapes = [Plane(empty), Plane(island)], [], []

    def record_call(x, sigma):
        shapes.append(x.shape)
        return denoiser(x, sigma)

    psf = estimate_blind_psf(planes, record_call, cpu, fractions.append)
    assert compute_psf_distance(SHAKE_PSF, psf.values) < 0.5
    assert 0 < max(max(shape) for shape in shapes) < 200
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert len(set(fractions)) > 50


def test_estimate_blind_psf_propagates_cancellation(cpu):
    def cancel(fraction_complete):
        if fraction_complete > 0.1:
            raise InterruptedError

    plane = Plane(apply_blur(load_photo(128, grey=True))[0][None])
    with pytest.raises(InterruptedError):
        estimate_blind_psf([plane], None, cpu, cancel)


def test_estimate_blind_psf_returns_identity_for_all_nan(cpu):
    plane = Plane(np.full((3, 100, 100), np.nan, np.float32))
    assert estimate_blind_psf([plane], None, cpu).name == "no blur found"


def make_level(y):
    return PyramidLevel.from_values(torch.tensor(y).float()[None, None], Normalization(0, 1))


def test_line_along_the_border_is_not_a_sharp_region():
    y = apply_blur(load_photo(200, grey=True))[0]
    y[:2] *= 0.2
    assert BlurMap.estimate(make_level(y)).measure_sharp_fraction(0.6) < 0.05


@pytest.mark.parametrize(("size", "length", "scale"), [(600, 40, 1.5), (600, 15, 1), (500, 40, 1)])
def test_long_psf_of_a_large_image_is_first_refined_over_a_wider_area(size, length, scale):
    finest = make_level(np.random.default_rng(0).random((size, size)))
    psf = torch.tensor(make_motion_psf(length, 0)).float()
    region = free_form._select_coarse_region(finest, finest.crop_to_corners(), psf)
    assert (region.scale, region.y.shape[2:]) == (scale, (free_form.COARSE_REGION_SIZE,) * 2)


def test_widen_psf_keeps_the_sum_and_the_centroid_of_a_psf_that_touches_its_border():
    psf = torch.rand(5, 7, generator=torch.Generator().manual_seed(0))
    widened = widen_psf(psf, free_form.LONG_PSF_WIDENING)
    assert widened.max() < psf.max()
    assert float(widened.sum()) == pytest.approx(float(psf.sum()))
    assert compute_centroid(widened) == pytest.approx(compute_centroid(psf), abs=1e-5)


@torch.no_grad()
def test_long_psf_is_closer_to_the_truth_after_widening(monkeypatch, denoiser, cpu):
    psf = torch.tensor(make_camera_shake_psf(32, seed=2)).float()
    y = torch.tensor(apply_blur(load_photo(240, grey=True), psf.numpy(), 0.005)[0])
    level = PyramidLevel.from_values(y[None, None], Normalization(0, 1))
    monkeypatch.setattr(free_form, "COARSE_REGION_SIZE", 128)
    monkeypatch.setattr(free_form, "_search_pyramid", lambda *_: (level, [psf]))
    monkeypatch.setattr(free_form, "widen_psf", widen := mock.Mock(wraps=widen_psf))
    widened = free_form.estimate_free_form_psf(level, [], denoiser, cpu, lambda _: None).psf
    after, before = (
        compute_psf_distance(psf.numpy(), estimate.numpy())
        for estimate in (widened, widen.call_args.args[0])
    )
    assert after < before
