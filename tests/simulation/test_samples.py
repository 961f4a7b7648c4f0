import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from unblur.simulation.samples import load_sharp_samples, make_camera_shake_psf, make_shaken_sample


def test_load_sharp_samples_returns_three_rgb_images():
    assert [image.shape for image in load_sharp_samples().values()] == [(256, 256, 3)] * 3


def test_make_camera_shake_psf_is_normalized_and_centred():
    psf = make_camera_shake_psf(15, seed=0)
    assert psf.sum() == pytest.approx(1)
    assert ndimage.center_of_mass(psf) == pytest.approx(np.array(psf.shape) // 2, abs=0.01)


def test_make_shaken_sample_returns_the_psf_that_was_applied():
    measurement, psf = make_shaken_sample()
    noiseless = ndimage.convolve(data.astronaut()[..., 0].astype(float), psf)
    assert np.std(measurement[..., 0] - noiseless) == pytest.approx(2, abs=0.15)
