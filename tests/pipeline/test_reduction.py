import numpy as np
import pytest
from scenes import apply_blur, compute_psnr, load_photo, to_uint8
from scipy import ndimage

import unblur
from unblur.estimation import resolution
from unblur.pipeline import reduction
from unblur.simulation.samples import make_camera_shake_psf

PSF = make_camera_shake_psf(24, seed=2)


@pytest.fixture
def reduced_shapes(monkeypatch):
    """Treats small photographs as large ones, and lists the grids that they are reduced to."""
    for name, value in (
        ("MIN_PIXEL_COUNT", 0),
        ("LOSS_PER_MEGAPIXEL", 4),
        ("STRUCTURE_QUANTILES", (0.5,)),
        ("PROBE_SIZE", 160),
    ):
        monkeypatch.setattr(resolution, name, value)
    shapes, reduce_image = [], reduction.reduce_image
    monkeypatch.setattr(
        reduction, "reduce_image", lambda *args: shapes.append(args[1]) or reduce_image(*args)
    )
    return shapes


def make_oversampled_photo():
    y, expected = apply_blur(ndimage.zoom(load_photo(90), (3, 3, 1)), PSF)
    return to_uint8(y), expected


def test_oversampled_photo_loses_little_on_a_reduced_grid(reduced_shapes):
    photo, expected = make_oversampled_photo()
    full = unblur.restore(photo, PSF, full_resolution=True).image
    assert not reduced_shapes
    reduced = unblur.restore(photo, PSF).image
    assert reduced_shapes[0][0] <= len(photo) / 1.5
    assert compute_psnr(reduced / 255, expected) > compute_psnr(full / 255, expected) - 0.3


def test_holes_are_filled_on_a_reduced_grid(reduced_shapes):
    photo, expected = make_oversampled_photo()
    mask = np.zeros(photo.shape[:2], bool)
    mask[100:107, 90:130] = True
    photo[mask] = 0
    restored = unblur.restore(photo, PSF, mask=mask).image
    assert reduced_shapes
    assert compute_psnr(restored[mask] / 255, expected[mask]) > 22


def test_recoverable_fine_detail_keeps_the_full_resolution(reduced_shapes):
    scene = load_photo(180) * np.random.default_rng(0).uniform(0.6, 1, (180, 180, 1))
    psf = make_camera_shake_psf(5, seed=0)
    unblur.restore(to_uint8(apply_blur(scene, psf, 0.002)[0]), psf)
    assert not reduced_shapes


def test_sharp_scene_loses_at_most_the_stated_limit(reduced_shapes):
    y, expected = apply_blur(load_photo(256), PSF)
    default, full = (
        compute_psnr(unblur.restore(y, PSF, gamma=1, full_resolution=flag).image, expected)
        for flag in (False, True)
    )
    assert default > full - resolution.MAX_LOSS
