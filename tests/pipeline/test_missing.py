"""Pixels that are not data must not affect the others."""

import dask.array as da
import numpy as np
import pytest
from scenes import SHAKE_PSF, apply_blur, compute_psnr, load_photo, to_uint8
from scipy import ndimage

import unblur


@pytest.mark.parametrize("kind", ["scattered", "block"])
def test_masked_pixels_are_inpainted_and_their_values_ignored(kind):
    y, expected = apply_blur(load_photo(160), noise=0.02)
    missing = np.random.default_rng(1).random(y.shape[:2]) < 0.5 * (kind == "scattered")
    missing[60:76, 70:86] = True
    result = unblur.restore(np.where(missing[..., None], 9, y), SHAKE_PSF, mask=missing)
    from_nan = unblur.restore(np.where(missing[..., None], np.nan, y), SHAKE_PSF)
    np.testing.assert_array_equal(result.image, from_nan.image)
    assert result.noise == pytest.approx(0.02, rel=0.15)
    assert compute_psnr(result.image, expected) > compute_psnr(y, expected) + 3


@pytest.mark.parametrize("psf", [np.ones((1, 1)), SHAKE_PSF])
def test_block_means_improve_on_inpainting(psf):
    y, expected = apply_blur(load_photo(), psf)
    mask = np.zeros(y.shape[:2], bool)
    mask[32:96, 32:96] = True
    means = y[32:96, 32:96].reshape(16, 4, 16, 4, 3).mean((1, 3))
    y[32:96, 32:96] = means.repeat(4, 0).repeat(4, 1)
    averaged, inpainted = (unblur.restore(y, psf, mask=mask, average=n).image for n in (4, None))
    assert compute_psnr(averaged, expected) > max(
        compute_psnr(y, expected), compute_psnr(inpainted, expected) + 3
    )


@pytest.mark.parametrize("convert", [np.asanyarray, lambda x: da.from_array(x, 30, asarray=False)])
def test_a_masked_array_combines_with_the_mask_keyword(convert):
    y = apply_blur(load_photo(64, grey=True))[0]
    own_mask, extra_mask = np.zeros((2, *y.shape), bool)
    own_mask[20:26, 20:26] = extra_mask[40:43, 40:43] = True
    expected = unblur.restore(y, SHAKE_PSF, mask=own_mask | extra_mask).image
    masked = np.ma.array(np.where(own_mask | extra_mask, np.float32(-9999), y), mask=own_mask)
    actual = unblur.restore(convert(masked), SHAKE_PSF, mask=extra_mask).image
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["nodata", "nan", "alpha", "fill"])
def test_invalid_pixels_are_unchanged_and_do_not_ring(kind):
    y, expected = apply_blur(load_photo(110))
    rows, columns = np.indices(y.shape[:2])
    invalid = columns + 0.4 * rows < 45
    reference = unblur.restore(y, SHAKE_PSF).image
    garbage = np.random.default_rng(0).random((invalid.sum(), 3))
    y[invalid] = {"nodata": -9999, "nan": np.nan, "alpha": garbage, "fill": 0}[kind]
    image = np.dstack([y, np.float32(~invalid)]) if kind == "alpha" else y
    nodata = {"nodata": -9999, "nan": np.nan}.get(kind)
    actual = unblur.restore(image, SHAKE_PSF, nodata=nodata).image
    np.testing.assert_array_equal(actual[invalid], image[invalid])
    near = ndimage.binary_dilation(invalid, iterations=12) & ~invalid
    assert (
        compute_psnr(actual[near, :3], expected[near]) > compute_psnr(y[near], expected[near]) + 1
    )
    far = ~near & ~invalid
    assert (
        compute_psnr(actual[far, :3], expected[far])
        > compute_psnr(reference[far], expected[far]) - 0.4
    )


def test_a_valid_pixel_does_not_become_nodata():
    y = np.maximum(to_uint8(2 * apply_blur(load_photo(96, grey=True))[0] - 0.6), 1)
    assert unblur.restore(y, SHAKE_PSF).image.min() == 0
    assert unblur.restore(y, SHAKE_PSF, nodata=0).image.min() == 1


@pytest.mark.parametrize("psf", [SHAKE_PSF, None])
def test_an_all_nan_plane_stays_nan(psf):
    y = apply_blur(load_photo(60, grey=True))[0]
    result = unblur.restore(np.stack([np.full_like(y, np.nan), y]), psf).image
    assert np.isnan(result[0]).all()
    np.testing.assert_array_equal(result[1], unblur.restore(y, psf).image)


def test_a_fully_masked_tile_reveals_nothing(use_small_tiles):
    use_small_tiles()
    y = apply_blur(load_photo(400, grey=True)[:60])[0]
    mask = np.broadcast_to(np.arange(y.shape[1]) > 60, y.shape)
    first, second = (
        unblur.restore(np.where(mask, secret, y), SHAKE_PSF, mask=mask, method="wiener").image
        for secret in (y, 1 - y)
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("count", [1, 20])
def test_hot_pixels_do_not_degrade_other_pixels(count):
    y, expected = apply_blur(load_photo(160, grey=True), noise=0.005)
    counts, is_hot = np.rint(200 * y + 100).astype(np.uint16), np.zeros(y.shape, bool)
    is_hot[tuple(np.random.default_rng(0).integers(0, 140, (2, count)))] = True
    clean, hot = (
        compute_psnr((unblur.restore(x, SHAKE_PSF).image[~is_hot] - 100.0) / 200, expected[~is_hot])
        for x in (counts, np.where(is_hot, np.uint16(65535), counts))
    )
    assert hot > clean - 0.3
