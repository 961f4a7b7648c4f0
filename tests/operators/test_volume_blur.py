import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from unblur.operators.volume import VolumeBlur

SHAPES = st.tuples(*[st.integers(1, 9)] * 3)


@given(SHAPES, SHAPES, st.tuples(*[st.booleans()] * 3))
def test_blur_matches_direct_convolution_and_its_adjoint(shape, psf_shape, periodic):
    rng = np.random.default_rng(0)
    psf = rng.random(psf_shape)
    blur = VolumeBlur(torch.from_numpy(psf), shape, periodic)
    x, y = rng.random(blur.grid_shape), rng.random(shape)
    forward = blur.apply_forward(torch.from_numpy(x)).numpy()
    np.testing.assert_allclose(forward, ndimage.convolve(x, psf, mode="wrap")[blur.window])
    adjoint = blur.apply_adjoint(torch.from_numpy(y)).numpy()
    assert np.vdot(adjoint, x) == pytest.approx(np.vdot(forward, y))


def test_open_borders_pass_no_light_to_the_opposite_face():
    blur = VolumeBlur(torch.ones(21, 21, 21), (16, 16, 16), [False] * 3)
    x = torch.zeros(blur.grid_shape)
    x[0, 0, 0] = 1
    y = blur.apply_forward(x)
    assert y[:11, :11, :11].sum() == pytest.approx(float(y.abs().sum()), rel=1e-4)
