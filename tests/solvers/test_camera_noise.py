import numpy as np
from scenes import compress_jpeg, compute_psnr, load_photo, to_uint8
from scipy import ndimage
from skimage import data

import unblur


def test_coarse_colour_noise_is_removed_with_calibrated_uncertainty():
    expected = load_photo(160)
    noise = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=expected.shape), (0.8, 0.8, 0)
    )
    photo = compress_jpeg(expected + 0.07 * noise / noise.std(), 96)
    result = unblur.restore(photo, "none", uncertainty=True)
    white_prior = unblur.restore(photo, "none", prior="bundled").image
    before, other, after = (
        compute_psnr(x / 255, expected) for x in (photo, white_prior, result.image)
    )
    assert after > max(before + 4.5, other - 0.1)
    assert 0.85 < np.mean(abs(result.image - 255 * expected) < 2 * result.uncertainty) < 0.995


def test_clean_photo_with_padding_is_unchanged():
    photo = np.pad(to_uint8(data.coffee()[100:280, 200:400] / 255), ((30, 0), (0, 0), (0, 0)))
    np.testing.assert_array_equal(unblur.restore(photo).image, photo)
