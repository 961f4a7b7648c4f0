"""Array types, shapes, units and arguments of ``restore``."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import SHAKE_PSF, apply_blur, compute_psnr, load_photo, to_uint8

import unblur


@pytest.mark.parametrize("psf", [SHAKE_PSF, None])
@pytest.mark.parametrize("value", [0, 0.4, 1, -7.5, 3e9])
def test_a_constant_image_is_unchanged(value, psf):
    np.testing.assert_allclose(
        unblur.restore(np.full((40, 40), float(value)), psf).image, value, rtol=1e-6
    )


@pytest.mark.parametrize("psf", ["gaussian:1", None])
def test_a_single_bright_pixel_stays_the_maximum(psf):
    dot = np.zeros((40, 40), np.float32)
    dot[20, 21] = 1
    result = unblur.restore(dot, psf).image
    assert np.isfinite(result).all()
    assert result.argmax() == dot.argmax()


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    st.sampled_from(["u1", "i1", ">u2", "i2", "i4", "u8", "f2", "f4", "f8", "?"]),
)
def test_shape_and_dtype_are_kept(height, width, channels, dtype):
    image = np.random.default_rng(0).uniform(0, 100, (height, width, *channels)).astype(dtype)
    image.flags.writeable = False
    result = unblur.restore(image, "none").image
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert np.isfinite(result).all()
    if channels in ((2,), (4,)):
        np.testing.assert_array_equal(result[..., -1], image[..., -1])


def test_a_twelve_bit_ramp_keeps_its_range_and_levels():
    ramp = np.tile(np.linspace(200, 3000, 400), (48, 1)).astype(np.uint16)
    result = unblur.restore(ramp, "gaussian:1.5").image
    assert result.dtype == np.uint16
    assert len(np.unique(result)) > 256
    assert np.abs(result - ramp.astype(float)).max() < 0.015 * 3000


def test_uint8_and_float_inputs_give_the_same_result():
    y = to_uint8(1.2 * apply_blur(load_photo())[0])
    from_uint8, from_float = unblur.restore(y, SHAKE_PSF), unblur.restore(y / 255, SHAKE_PSF)
    assert compute_psnr(from_float.image, from_uint8.image / 255) > 52
    assert from_uint8.noise == pytest.approx(255 * from_float.noise, rel=1e-3)


def test_the_result_is_invariant_to_float_units():
    y, expected = apply_blur(load_photo())
    reference = compute_psnr(unblur.restore(y, SHAKE_PSF).image, expected)
    for gain, offset in [(1e-9, 0), (4e4, 0), (3, -10), (1, 1e6)]:
        result = unblur.restore(y.astype(float) * gain + offset, SHAKE_PSF)
        psnr = compute_psnr((result.image - offset) / gain, expected)
        assert psnr == pytest.approx(reference, abs=0.3), (gain, offset)
        assert result.noise == pytest.approx(0.01 * gain, rel=0.1)


def test_planes_and_channels_are_restored_independently():
    planes = np.stack(
        [
            apply_blur(load_photo(64, grey=True) * gain, seed=n)[0]
            for n, gain in enumerate((1, 9, 0.2))
        ]
    )
    separate = [
        unblur.restore(plane, psf).image
        for plane, psf in zip(planes, [SHAKE_PSF, SHAKE_PSF, "disk:2"], strict=True)
    ]
    np.testing.assert_array_equal(unblur.restore(planes, SHAKE_PSF).image[:2], separate[:2])
    last = unblur.restore(np.moveaxis(planes, 0, -1), [SHAKE_PSF, SHAKE_PSF, "disk:2"])
    np.testing.assert_array_equal(np.moveaxis(last.image, -1, 0), separate)
    assert last.noise.shape == (3,)


def test_restore_returns_a_tensor_and_keeps_the_global_state():
    y = torch.tensor(apply_blur(load_photo(64))[0]).permute(2, 0, 1).requires_grad_()

    def get_state():
        seeds = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return seeds, torch.get_num_threads(), torch.is_grad_enabled()

    before = get_state()
    first, second = (unblur.restore(y, SHAKE_PSF, channel_axis=0, detail=1).image for _ in range(2))
    assert get_state() == before
    assert first.shape == y.shape
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"noise": -1}, "noise must be"),
        ({"detail": 2}, "detail must be"),
        ({"smooth": float("nan")}, "smooth must be"),
        ({"method": "magic"}, "method must be one of"),
        ({"levels": [0.1]}, "for the methods diffusion and inject"),
        ({"average": 4}, "needs a mask"),
        ({"mask": np.ones((3, 3))}, "mask's shape"),
        ({"channel_axis": 5}, "channel_axis"),
        ({"device": "abacus"}, "not available"),
        ({"prior": "nothing.safetensors"}, "not a file"),
    ],
)
def test_bad_arguments_name_their_cause(keywords, message):
    with pytest.raises(ValueError, match=message):
        unblur.restore(load_photo(32), "none", **keywords)
