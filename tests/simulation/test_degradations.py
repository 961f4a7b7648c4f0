import numpy as np
import pytest
from scipy import ndimage

from unblur.simulation.degradations import simulate_measurement

ASYMMETRIC_PSF = np.array([[0, 1, 0, 0, 0], [2, 4, 3, 1, 1], [0, 0, 0, 4, 0]]) / 16
IDENTITY_PSF = np.ones((1, 1))


@pytest.fixture
def image():
    return np.random.default_rng(0).random((20, 24))


@pytest.mark.parametrize("gamma", [1, 2.2])
@pytest.mark.parametrize(("boundary", "mode"), [("open", "reflect"), ("periodic", "wrap")])
def test_simulate_measurement_convolves_linear_light(image, boundary, mode, gamma):
    expected = ndimage.convolve(image**gamma, ASYMMETRIC_PSF, mode=mode) ** (1 / gamma)
    actual = simulate_measurement(image, ASYMMETRIC_PSF, 0, gamma, boundary)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_simulate_measurement_adds_seeded_noise_in_image_units():
    image = np.full((64, 64), 1000, np.uint16)
    first, repeated, other = (
        simulate_measurement(image, IDENTITY_PSF, 20, seed=seed) for seed in (1, 1, 2)
    )
    assert first.dtype == np.uint16
    assert first.std() == pytest.approx(20, rel=0.05)
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_simulate_measurement_preserves_alpha():
    image = np.random.default_rng(0).integers(0, 256, (20, 24, 4), dtype=np.uint8)
    measurement = simulate_measurement(image, ASYMMETRIC_PSF, 2)
    assert np.array_equal(measurement[..., 3], image[..., 3])
    assert measurement[..., :3].std() < 0.6 * image[..., :3].std()


def test_simulate_measurement_confines_nan_to_its_pixels():
    image = np.full((20, 24), 5.0)
    image[6:15, 8:17] = np.nan
    np.testing.assert_allclose(simulate_measurement(image, ASYMMETRIC_PSF, 0), image)
