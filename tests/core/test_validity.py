import numpy as np
import pytest
from PIL import Image
from scenes import SHAKE_PSF, apply_blur, compress_jpeg, load_photo
from scipy import ndimage
from skimage import transform

from unblur.core.validity import find_constant_fill, find_outliers
from unblur.psf.parametric import make_disk_psf, make_gaussian_psf, make_motion_psf

ROTATIONS = {
    "scipy": lambda x, angle, fill: ndimage.rotate(x, angle, order=1, cval=fill),
    "skimage": lambda x, angle, fill: transform.rotate(x, angle, True, cval=fill),
    "pillow": lambda x, angle, fill: np.array(
        Image.fromarray(x).rotate(angle, Image.Resampling.BICUBIC, True, fillcolor=fill)
    ),
}


@pytest.mark.parametrize("library", ROTATIONS)
@pytest.mark.parametrize(("angle", "fill"), [(3, 0), (25, 0), (10, 1), (10, -9999)])
def test_find_constant_fill_finds_the_corners_of_a_rotated_image(library, angle, fill):
    rotated = ROTATIONS[library](apply_blur(load_photo(160, grey=True))[0], angle, fill)
    mask, expected = find_constant_fill(rotated[None]), rotated == fill
    assert mask[expected].mean() > 0.995
    assert not mask[~ndimage.binary_dilation(expected, iterations=2)].any()


def test_find_constant_fill_finds_gaps_in_a_mosaic_of_low_counts():
    counts = np.random.default_rng(0).poisson(6, (1, 120, 120)).astype(np.float32)
    expected = np.zeros((120, 120), bool)
    expected[20:50, 20:50] = expected[:, 80:84] = True
    counts[:, expected] = 0
    assert find_constant_fill(counts)[expected].all()


def make_blurred_point(psf, peak=1.0):
    point = np.zeros((96, 96))
    point[48, 48] = peak / psf.max()
    return ndimage.convolve(point, psf)


@pytest.mark.parametrize(
    "make_image",
    [
        lambda: compress_jpeg(apply_blur(load_photo(256, grey=True), noise=0)[0], 40),
        lambda: np.minimum(apply_blur(load_photo(256, grey=True))[0], 0.6),
        lambda: np.maximum(apply_blur(load_photo(256, grey=True))[0], 0.3),
        lambda: np.random.default_rng(0).poisson(0.3, (128, 128)),
        lambda: np.random.default_rng(0).poisson(1.0, (128, 128)),
        lambda: make_blurred_point(make_disk_psf(12)),
        lambda: make_blurred_point(SHAKE_PSF),
        lambda: np.minimum(
            load_photo(96, grey=True) / 3 + make_blurred_point(make_disk_psf(14), 9), 1
        ),
    ],
    ids=["jpeg", "highlights", "shadows", "sparse", "counts", "disk", "shake", "lamp"],
)
def test_find_constant_fill_ignores_constant_parts_of_a_scene(make_image):
    assert not find_constant_fill(make_image().astype(np.float32)[None]).any()


@pytest.mark.parametrize("value", [65535, -9999, 1500])
def test_find_outliers_finds_isolated_pixels_and_pairs(value):
    values = 100 + 200 * apply_blur(load_photo(96, grey=True))[0][None]
    expected = np.zeros(values.shape, bool)
    expected[0, 0, 0] = expected[0, 30, 40] = expected[0, 60, 20:22] = True
    values[expected] = value
    np.testing.assert_array_equal(find_outliers(values), expected)


@pytest.mark.parametrize("psf", [make_gaussian_psf(0.6), make_motion_psf(9), np.ones((2, 2))])
def test_find_outliers_ignores_blurred_point_sources(psf):
    values = np.random.default_rng(0).poisson(100 + make_blurred_point(psf, 6e4))
    assert not find_outliers(values[None].astype(np.float32)).any()
