import numpy as np
import pytest
from scenes import SHAKE_PSF

from unblur.psf.geometry import pad_psf
from unblur.psf.loading import load_psf
from unblur.psf.origin import has_corner_origin
from unblur.psf.parametric import make_disk_psf, make_gaussian_psf, make_motion_psf, make_shake_psf

GAUSSIAN = pad_psf(make_gaussian_psf(1.5), (32, 32))


@pytest.mark.parametrize(
    "centred",
    [
        GAUSSIAN,
        np.random.default_rng(0).normal(400 + 3000 * GAUSSIAN / GAUSSIAN.max(), 8),
        np.outer([1, 2, 1], [1, 2, 1]),
        1 / (1 + np.hypot(*np.indices((15, 15)) - 7) ** 2 / 9),
        pad_psf(make_disk_psf(4), (21, 30)),
        pad_psf(make_motion_psf(9, 0), (15, 15)),
        pad_psf(make_motion_psf(9, 45), (15, 15)),
        pad_psf(np.ones((1, 5)), (1, 15)),
        pad_psf(SHAKE_PSF, (64, 64)),
    ],
)
def test_load_psf_rejects_corner_origin(centred):
    assert load_psf(centred).shape == centred.shape
    with pytest.raises(ValueError, match="fftshift"):
        load_psf(np.fft.ifftshift(centred))


@pytest.mark.parametrize("size", [2, 3, 4, 9, 31])
def test_corner_origin_is_false_for_psfs_that_fill_their_array(size):
    l_shape = np.zeros((size, size))
    l_shape[0] = l_shape[:, 0] = 1
    box, diagonal, ramp = np.ones((size, size)), np.eye(size), np.linspace(1, 0.2, size)
    psfs = [box, box[:1], l_shape, diagonal, diagonal * ramp, ramp[None]]
    assert not any(has_corner_origin(np.rot90(psf, turns)) for psf in psfs for turns in range(4))


def test_corner_origin_is_false_for_tightly_cropped_shake():
    rng = np.random.default_rng(0)
    for _ in range(300):
        psf = make_shake_psf(rng.uniform(2, 40), rng)
        rows, columns = np.nonzero(psf > 0.05 * psf.max())
        assert not has_corner_origin(
            psf[min(rows) : max(rows) + 1, min(columns) : max(columns) + 1]
        )
