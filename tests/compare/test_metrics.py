import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from unblur.compare.metrics import MAX_PSNR, compute_lpips, compute_psnr, compute_ssim

REFERENCE = data.astronaut()[40:104, 150:214] / 255
BLURRED_IMAGES = [ndimage.gaussian_filter(REFERENCE, (sigma, sigma, 0)) for sigma in (0, 1, 3)]


@pytest.mark.parametrize(
    ("result", "reference", "expected"), [(0.6, 0.5, 20), (7, 0.99, 40), (0.5, 0.5, MAX_PSNR)]
)
def test_compute_psnr_clips_the_result_and_stays_finite(result, reference, expected):
    actual = compute_psnr(np.full((4, 4, 3), result, np.float32), np.full((4, 4, 3), reference))
    assert actual == pytest.approx(expected, abs=1e-4)


def test_compute_ssim_decreases_from_one_with_blur():
    scores = [compute_ssim(image, REFERENCE) for image in BLURRED_IMAGES]
    assert scores[0] == pytest.approx(1)
    assert 0.99 > scores[1] > scores[2] > 0.3


def test_compute_lpips_increases_from_zero_with_blur():
    scores = [compute_lpips(image, REFERENCE) for image in BLURRED_IMAGES]
    assert scores[0] == pytest.approx(0, abs=1e-6)
    assert 0.05 < scores[1] < scores[2] < 0.8
