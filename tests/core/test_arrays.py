import numpy as np
import pytest
from scipy import ndimage

import unblur
from unblur.core.arrays import cast_values


@pytest.mark.parametrize("source", ["f4", "f8"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "u4", "i8", "u8"])
def test_cast_values_saturates_without_wrapping(source, dtype):
    low, high = cast_values(np.array([-1e30, 1e30], source), np.dtype(dtype))
    assert low == np.iinfo(dtype).min
    assert high == pytest.approx(np.iinfo(dtype).max, rel=1e-15)


@pytest.fixture
def beads():
    """uint16 counts whose restored peaks exceed 65535, and the beads' total flux."""
    scene = np.zeros((96, 96))
    scene[16::24, 16::24] = np.linspace(1e5, 7e5, 16).reshape(4, 4)
    counts = np.random.default_rng(0).poisson(ndimage.gaussian_filter(scene, 2) + 100)
    return counts.astype(np.uint16), scene.sum()


def test_restore_keeps_the_flux_in_a_requested_float_dtype(beads):
    counts, flux = beads
    result = unblur.restore(counts, "gaussian:2", dtype="float32")
    assert (result.image.dtype, result.clipped_flux) == (np.float32, 0)
    assert (result.image - 100).sum() == pytest.approx(flux, rel=0.01)


def test_restore_reports_the_flux_that_the_dtype_clips(beads):
    counts, _ = beads
    with pytest.warns(UserWarning, match="flux is clipped to uint16; use dtype=float32"):
        result = unblur.restore(counts, "gaussian:2")
    assert result.image.dtype == np.uint16
    assert result.clipped_flux == pytest.approx(1 - result.image.sum() / counts.sum(), abs=0.01)
