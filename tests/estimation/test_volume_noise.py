import numpy as np
import pytest
from scipy import ndimage

from unblur.core.options import RestoreOptions
from unblur.estimation.volume_noise import estimate_noise_model

FIELD = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(16, 80, 80)), 3)
PHOTONS = 40 * np.exp(FIELD / FIELD.std())[None]


@pytest.mark.parametrize(("slope", "offset"), [(1, 0), (2.2, 100), (0.01, -3), (30, 2000)])
def test_noise_model_recovers_gain_and_offset(slope, offset):
    blocks = slope * np.random.default_rng(1).poisson(PHOTONS) + float(offset)
    model = estimate_noise_model(blocks, None, RestoreOptions())
    assert model.slope == pytest.approx(slope, rel=0.1)
    assert -4 < (model.black_level - offset) / slope < 4


def test_white_noise_has_no_slope_despite_missing_slices():
    blocks = np.random.default_rng(1).normal(PHOTONS, 5)
    blocks[:, ::2] = np.nan
    model = estimate_noise_model(blocks, None, RestoreOptions())
    assert model.typical_sigma == pytest.approx(5, rel=0.05)
    assert model.slope * model.mean_signal < 0.1 * model.intercept


def test_given_values_override_the_estimates():
    model = estimate_noise_model(PHOTONS, None, RestoreOptions(gain=2, offset=1, noise=3))
    assert (model.slope, model.black_level, model.intercept) == (0.5, 1, 9)
    model = estimate_noise_model(PHOTONS, 3 * PHOTONS, RestoreOptions())
    assert model.slope == pytest.approx(3, rel=0.05)
